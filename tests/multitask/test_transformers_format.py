"""Models in transformers' format, in and out. `parity/` runs them in transformers too."""

import json
import pickle
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from scipy import special

from dvcos_jax import DocClassifier, DvcosError, DvcosWarning, export, load
from dvcos_jax.bert import Bert, BertTokenizer, SentenceEncoder
from dvcos_jax.cli.main import main
from dvcos_jax.multitask import Task, train

pytestmark = pytest.mark.filterwarnings("ignore:.*no `dev`")
TEXTS, PAIRS = ["cats a", "dogs b c"], [("cats", "a b"), ("dogs c", "d")]
WEIGHT = np.float32(np.random.default_rng(0).normal(size=(3, 16)))
STILL = {"frozen": True, "steps": 1, "head_learning_rate": 1e-9}


@pytest.fixture
def theirs(flat_bert, tmp_path):
    """Writes the tiny BERT with a classifier's head, as transformers would."""

    def write(labels=("neg", "neu", "pos"), kind="Sequence", **stated):
        folder = shutil.copytree(flat_bert, tmp_path / "theirs")
        tensors = {f"bert.{k}": x for k, x in load_file(folder / "model.safetensors").items()}
        head = {
            "classifier.weight": WEIGHT[: len(labels)],
            "classifier.bias": WEIGHT[0, : len(labels)],
        }
        save_file(tensors | head, folder / "model.safetensors")
        stated |= {
            "architectures": [f"BertFor{kind}Classification"],
            "id2label": dict(enumerate(labels)),
        }
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | stated))
        return folder

    return write


@pytest.fixture(scope="module")
def logits(flat_bert):
    bert, tokenizer = Bert.from_pretrained(flat_bert), BertTokenizer.from_pretrained(flat_bert)
    tokens = tokenizer(TEXTS), tokenizer(*zip(*PAIRS, strict=True))
    return [np.asarray(bert(*own).pooler_output) @ WEIGHT.T + WEIGHT[0, :3] for own in tokens]


def test_a_classifier_reads_texts_or_pairs_and_its_protocol_is_unknown(theirs, logits, tmp_path):
    model = load(theirs())
    model.save(tmp_path / "ours")
    for opened in (model, load(tmp_path / "ours"), pickle.loads(pickle.dumps(model))):
        for inputs, truth in zip((TEXTS, PAIRS), logits, strict=True):
            np.testing.assert_allclose(
                opened.predict_proba(inputs), special.softmax(truth, 1), atol=1e-5
            )
    scores = model.evaluate(TEXTS, [label.upper() for label in model.predict(TEXTS)])
    assert (scores["accuracy"], scores["protocol"]) == (1, "unknown")


def test_a_cross_encoder_gives_its_logit_for_a_files_pairs(theirs, logits, tmp_path, capsys):
    (tmp_path / "pairs.csv").write_text("\n".join(map(",".join, [("query", "passage"), *PAIRS])))
    assert not main(["predict", str(theirs(["LABEL_0"])), str(tmp_path / "pairs.csv")])
    found = [float(line.rpartition(",")[2]) for line in capsys.readouterr().out.splitlines()[1:]]
    np.testing.assert_allclose(found, logits[1][:, 0], atol=1e-5)


def test_tags_are_known_by_the_problem_type(theirs, logits):
    model = load(theirs(problem_type="multi_label_classification"))
    np.testing.assert_allclose(model.predict_proba(TEXTS), special.expit(logits[0]), atol=1e-5)


def test_a_bare_encoder_and_a_repeated_label_are_refused(flat_bert, theirs):
    with pytest.raises(DvcosError, match="no head for sequences or tokens"):
        load(flat_bert)
    with pytest.raises(DvcosError, match="has 3 outputs, and names 2 labels"):
        load(theirs(["a", "b", "a"]))


def test_a_run_starts_from_the_outputs_for_its_own_labels(theirs, logits):
    folder = theirs()
    model = train([Task("t", "classification", (TEXTS, ["Pos", "Neg"]))], encoder=folder, **STILL)
    truth = special.softmax(logits[0][:, [0, 2]], 1)
    np.testing.assert_allclose(model.predict_proba(TEXTS), truth, atol=1e-5)
    assert model.evaluate(["cats z"], ["Pos"])["protocol"] == "unknown"
    with pytest.warns(DvcosWarning, match="fits no task here.*'neg', 'neu', 'pos'"):
        model = train(
            [Task("t", "classification", (TEXTS, ["pos", "odd"]))], encoder=folder, **STILL
        )
    assert model.settings["pooling"] == "mean"


@pytest.mark.parametrize("problem", [None, "regression"])
def test_a_task_of_scores_starts_from_one_output(theirs, logits, problem):
    task = Task("t", "scored_pairs", (PAIRS, [0, 1]), range=(-90, 110))
    model = train([task], encoder=theirs(["LABEL_0"], problem_type=problem), **STILL)
    truth = logits[1][:, 0] if problem else 200 * special.expit(logits[1][:, 0]) - 90
    np.testing.assert_allclose(model.predict(PAIRS), truth, atol=0.2)


def test_numbers_stand_for_the_labels_that_transformers_made_up(theirs, logits):
    folder, truth = theirs([f"LABEL_{n}" for n in range(3)]), logits[0].argmax(axis=1)
    assert load(folder).evaluate(TEXTS, truth)["accuracy"] == 1
    model = train([Task("t", "classification", (TEXTS, ["2", "1"]))], encoder=folder, **STILL)
    np.testing.assert_allclose(
        model.predict_proba(TEXTS), special.softmax(logits[0][:, 1:], 1), atol=1e-5
    )


def test_an_export_cuts_if_the_model_did_and_as_an_encoder_gives_vectors(flat_bert, tmp_path):
    model = train(
        [Task("t", "classification", (TEXTS, [0, 1]))], encoder=flat_bert, max_length=8, **STILL
    )
    export(model, tmp_path)
    with pytest.warns(DvcosWarning, match="cut to 8 tokens"):
        load(tmp_path).predict(["a " * 9])
    np.testing.assert_allclose(
        SentenceEncoder(tmp_path).encode(TEXTS), model.embed(TEXTS), atol=1e-6
    )


@pytest.mark.slow
@pytest.mark.parametrize("pooling", ["mean", "pooler"])
def test_an_export_opens_as_it_was_and_knows_its_texts(tasks, flat_bert, tmp_path, pooling):
    words = Task("```\n<b>", "token_classification", (TEXTS, [[0, 1], [1, 0, 0]]))
    settings = {"pairs": "joint", "pooling": pooling, "steps": 40, "head_learning_rate": 0.1}
    model = train(
        [*tasks, words], encoder=flat_bert, frozen=True, schedule="interleaved", **settings
    )
    for number, task in enumerate([*tasks, words]):
        export(model, tmp_path / str(number), task=task.name)
        back, (texts, labels) = load(tmp_path / str(number)), task.train
        assert back.classes() == model.classes(task.name)
        read = "predict_proba" if back.classes() else "predict"
        found, truth = (np.vstack(getattr(m, read)(texts, task.name)) for m in (back, model))
        np.testing.assert_allclose(found, truth, atol=1e-4)
        assert back.evaluate(texts, labels)["protocol"] == "training set"
    card = (tmp_path / "3" / "README.md").read_text()
    assert [line[:3] for line in card.splitlines()].count("```") == 4
    assert str(flat_bert.parent) not in card


def test_what_no_format_can_hold_is_refused_and_nothing_is_written(flat_bert, classifier, tmp_path):
    model = train([Task("t", "scored_pairs", (PAIRS, [0, 1]))], encoder=flat_bert, **STILL)
    with pytest.raises(DvcosError, match=r"reads the texts of a pair apart.*`head=False`"):
        export(model, tmp_path / "out")
    with pytest.raises(DvcosError, match="has no encoder"):
        export(classifier, tmp_path / "out")
    assert not list(tmp_path.iterdir())
    export(model, tmp_path / "out", head=False)
    np.testing.assert_allclose(
        SentenceEncoder(tmp_path / "out").encode(TEXTS), model.embed(TEXTS), atol=1e-6
    )
    with pytest.raises(DvcosError, match="not an empty folder"):
        export(model, tmp_path / "out", head=False)


@pytest.mark.slow
def test_a_classifiers_tuned_encoder_goes_out_with_its_steps(flat_bert, pets, tmp_path, capsys):
    rows = pets(20)
    DocClassifier(encoder=flat_bert, fine_tune=True).fit(rows.texts, rows.labels).save(
        tmp_path / "m"
    )
    assert not main(f"export {tmp_path}/m --to transformers --out {tmp_path}/out --json".split())
    assert json.loads(capsys.readouterr().out)["loader"] == "SentenceTransformer"
    found, truth = (SentenceEncoder(tmp_path / name).encode(TEXTS) for name in ("out", "m"))
    np.testing.assert_allclose(found, truth, atol=1e-6)
    assert (tmp_path / "out" / "seen.safetensors").exists()
