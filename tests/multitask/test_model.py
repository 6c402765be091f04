"""Tasks with several tags, a number for one text, or a label for each word."""

import json

import numpy as np
import pytest
from scipy import special

from dvcos_jax import DvcosError, load
from dvcos_jax.cli.main import main
from dvcos_jax.data.examples import Examples
from dvcos_jax.multitask import Task, train
from dvcos_jax.multitask.checks import check_tasks
from dvcos_jax.multitask.evaluate import fit_temperature
from dvcos_jax.multitask.tasks import TaskSpec

SLOTS = {"cats": "B-cat", "dogs": "B-dog", "xyz": "B-other", "a": "O", "b": "O"}
KINDS = {"tags": "multilabel", "cats": "regression", "slots": "token_classification"}


def rows_of(size, seed):
    rng = np.random.default_rng(seed)
    for _ in range(size):
        words = rng.choice(list(SLOTS), rng.integers(2, 6)).tolist()
        yield {
            "text": " ".join(words),
            "tags": sorted({"cats", "dogs"}.intersection(words)),
            "cats": words.count("cats") / len(words),
            "slots": [SLOTS[word] for word in words],
        }


@pytest.fixture(scope="module")
def folder(tmp_path_factory, flat_bert):
    """Holds the files of three tasks, and a model that the command has trained on them."""
    folder = tmp_path_factory.mktemp("kinds")
    for name, rows in (("train", rows_of(200, 0)), ("dev", rows_of(60, 1))):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    files = 'train = "train.jsonl"\ndev = "dev.jsonl"\ntext = "text"'
    tasks = (f'[tasks.{n}]\nkind = "{k}"\nlabel = "{n}"\n{files}\n' for n, k in KINDS.items())
    (folder / "tasks.toml").write_text("".join(tasks))
    flags = "--steps 450 --epochs 1 --learning-rate 1e-2 --head-learning-rate 1e-2 --max-length 17"
    command = f"multitask {folder}/tasks.toml --out {folder}/model --encoder {flat_bert} {flags}"
    assert main(command.split()) == 0
    return folder


@pytest.mark.slow
def test_each_kind_learns_and_predicts_in_its_own_form(folder):
    model = load(folder / "model")
    assert model.scores["tags"]["micro_f1"] > 0.9
    assert model.scores["cats"]["pearson"] > 0.8
    assert model.scores["slots"]["entity_f1"] > 0.95
    assert model.predict(["cats dogs", "a b"], "tags").tolist() == [["cats", "dogs"], []]
    found = model.predict([["xyz", "a", "dogs"], "cats", ""], "slots")
    assert found.tolist() == [["B-other", "O", "B-dog"], ["B-cat"], []]
    assert [p.shape for p in model.predict_proba(["a b", "b a"], "slots")] == [(2, 4)] * 2
    assert model.predict(["xyz " * 6], "slots")[0] == ["B-other"] * 6


@pytest.mark.slow
@pytest.mark.parametrize("task", KINDS)
def test_the_command_scores_and_predicts_as_python_does(folder, task, capsys):
    model, rows = load(folder / "model"), list(rows_of(60, 1))
    arguments = [str(folder / "model"), str(folder / "dev.jsonl"), "--task", task]
    assert main(["evaluate", *arguments]) == 0
    assert {"tags": "micro F1", "cats": "Pearson", "slots": "entity F1"}[
        task
    ] in capsys.readouterr().out
    assert main(["evaluate", *arguments, "--json"]) == 0
    assert json.loads(capsys.readouterr().out) | {"epoch": 1} == model.scores[task]
    assert main(["predict", *arguments]) == 0
    found = [json.loads(line)["prediction"] for line in capsys.readouterr().out.splitlines()]
    truth = model.predict([row["text"] for row in rows], task).tolist()
    if task == "tags":
        found = list(map(sorted, found))
    assert found == (pytest.approx(truth, abs=1e-6) if task == "cats" else truth)


@pytest.mark.slow
def test_a_frozen_encoder_labels_words_too(flat_bert):
    texts, slots = zip(*((row["text"], row["slots"]) for row in rows_of(200, 0)), strict=True)
    task = Task("slots", "token_classification", (texts, slots), (texts, slots))
    model = train(
        [task], encoder=flat_bert, frozen=True, steps=300, head_learning_rate=0.1, max_length=9
    )
    assert model.scores["slots"]["word_accuracy"] > 0.8


@pytest.mark.parametrize("kind", ["classification", "multilabel"])
def test_calibration_undoes_a_known_overconfidence(kind):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (4000, 3))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1).tolist()
    if kind == "multilabel":
        tagged = rng.random(logits.shape) < special.expit(logits)
        labels = [tuple(np.flatnonzero(row).tolist()) for row in tagged]
    spec = TaskSpec("a", kind, None, (0, 1, 2), None, False, False, {})
    found = fit_temperature(spec, 2.5 * logits, Examples([""] * 4000, labels))
    assert found == pytest.approx(2.5, rel=0.05)


@pytest.mark.parametrize(
    ("kind", "texts", "labels", "message"),
    [
        ("multilabel", ["a", "b"], ["x", "y"], r"labels\[0\] is 'x'.*takes a list"),
        ("multilabel", ["a", "b"], [[1, 0, 0], [0, 1, 1]], "not a row of zeros and ones"),
        ("multilabel", ["a", "b"], [["x"], [None]], r"An item of train labels\[1\] is None"),
        ("regression", ["a", "b"], [1, "two"], "not a finite number"),
        ("multilabel", ["a", "b"], [[0.1, 0.9], [0.8, 0.3]], "look like probabilities"),
        ("multilabel", ["a", "b"], [["0.1", "0.9"], ["0.8", "0.3"]], "look like probabilities"),
        ("multilabel", ["a", "b"], [[0, 1], [1, 0]], "every training example has the tags 0, 1"),
        ("token_classification", ["a b"], [["O"]], "the text has 2 words, and 1 labels"),
    ],
)
def test_wrong_labels_are_named(kind, texts, labels, message):
    with pytest.raises(DvcosError, match=message):
        check_tasks([Task("a", kind, (texts, labels))], "joint")
