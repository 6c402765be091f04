import json
import shutil
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax import nnx
from scipy import stats
from sklearn import metrics

from dvcos_jax import DvcosError, DvcosWarning, load
from dvcos_jax.bert import SentenceEncoder
from dvcos_jax.multitask import evaluate, run, train, trainer
from dvcos_jax.runtime.checkpoints import Checkpointer
from dvcos_jax.surgery import from_rule

pytestmark = pytest.mark.slow

QUICK = {"learning_rate": 3e-3, "head_learning_rate": 2e-2, "encoder_dropout": 0.0}


@pytest.fixture(scope="module")
def trained(tasks, flat_bert, tmp_path_factory):
    out = tmp_path_factory.mktemp("trained")
    return train(tasks, out=out, encoder=flat_bert, steps=60, **QUICK), out


def test_it_learns_every_kind_of_task_and_scores_as_peers_do(trained, tasks, toy_examples):
    model, new = trained[0], toy_examples(60, 2)
    for task in tasks:
        unseen = [row for row in zip(*new[task.kind], strict=True) if row[0] not in task.train[0]]
        texts, truth = map(list, zip(*unseen, strict=True))
        labels = truth[:45] + truth[:44:-1]  # some errors, so that the scores say something
        found, scores = model.predict(texts, task.name), model.evaluate(texts, labels, task.name)
        if task.kind == "scored_pairs":
            assert np.abs(found - truth).mean() < 15
            assert scores["pearson"] == pytest.approx(stats.pearsonr(found, labels)[0], abs=1e-5)
            assert scores["mae"] == pytest.approx(metrics.mean_absolute_error(labels, found))
            assert scores["spearman"] == pytest.approx(stats.spearmanr(found, labels)[0])
        else:
            assert metrics.accuracy_score(truth, found) > 0.95
            assert scores["accuracy"] == metrics.accuracy_score(labels, found) < 1
            f1 = metrics.f1_score(labels, found, average="macro")
            assert scores["macro_f1"] == pytest.approx(f1)
    assert model.evaluate(*tasks[0].train, "pet")["protocol"] == "training set"


def test_the_folder_holds_the_model_its_log_and_its_plot(trained, tasks):
    model, out = trained
    loaded, pairs = load(out), tasks[1].dev[0]
    assert (loaded.classes("same"), loaded.scores) == ([False, True], model.scores)
    found = loaded.predict_proba(pd.DataFrame(pairs), "same")
    np.testing.assert_array_equal(found, model.predict_proba(pairs, "same"))
    assert loaded.evaluate(*tasks[2].dev, "near")["pearson"] == model.scores["near"]["pearson"]
    records = list(map(json.loads, (out / "metrics.jsonl").read_text().splitlines()))
    assert records == loaded.history
    assert [record["step"] for record in records if "dev" in record] == [20, 40, 60]
    assert set(records[-1]["cosines"]["pet"]) == {"same", "near"}
    assert {path.suffix for path in out.iterdir()} == {".json", ".safetensors", ".jsonl", ".png"}
    assert len(loaded.plot().axes) == 4


def test_the_encoder_exports_and_gives_the_same_vectors(trained, tmp_path):
    model, texts = trained[0], ["cats a b", "dogs", ""]
    model.bert.save_pretrained(tmp_path)
    model.tokenizer.save_pretrained(tmp_path)
    vectors = SentenceEncoder(tmp_path, pooling="mean").encode(texts)
    np.testing.assert_allclose(model.embed(texts), vectors, atol=1e-6)
    assert model.predict([], "near").shape == (0,)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.predict(["a"]), "several tasks.*'pet', 'same', 'near'"),
        (lambda m: m.predict(["a"], "dog"), "no task 'dog'"),
        (lambda m: m.predict("a cat", "pet"), "one string"),
        (lambda m: m.predict(["ab"], "same"), "takes pairs"),
        (lambda m: m.predict_proba([("a", "b")], "near"), "scores, not probabilities"),
    ],
)
def test_a_wrong_call_is_named(trained, call, message):
    with pytest.raises(DvcosError, match=message):
        call(trained[0])


def test_a_frozen_encoder_embeds_once_and_the_best_epoch_is_kept(tasks, flat_bert, monkeypatch):
    embedded, embed = [], run.embed_examples
    for module in (run, evaluate):
        spy = lambda *a: embedded.append(len(a[2])) or embed(*a)  # noqa: E731
        monkeypatch.setattr(module, "embed_examples", spy)
    texts, labels = tasks[0].dev
    contrary = (texts, ["cat" if label == "dog" else "dog" for label in labels])
    task = replace(tasks[0], dev=contrary, first=tasks[0].train)
    changes = {"first_epochs": 1, "epochs": 30, "head_learning_rate": 0.05}
    model = train([task], "report", encoder=flat_bert, frozen=True, **changes)
    dev = sum(text not in task.train[0] for text in texts)
    assert embedded == [96, 96, dev, dev]  # The last is by the model as it loads.
    scores = [record["dev"]["pet"] for record in model.history if "dev" in record]
    assert model.scores["pet"]["accuracy"] == max(scores) > scores[-1]
    untouched = SentenceEncoder(flat_bert, pooling="pooler").encode(texts)
    np.testing.assert_allclose(model.embed(texts), untouched, atol=1e-6)


class Scaled(nnx.Module):
    def __init__(self, width, outputs, rngs):
        self.linear, self.scale = nnx.Linear(width, outputs, rngs=rngs), nnx.Param(jnp.float32(1))

    def __call__(self, vectors, key):
        return self.scale[...] * self.linear(vectors[0])


def test_a_users_head_and_loss_after_a_first_stage_in_bfloat16(tasks, flat_bert, tmp_path):
    own = [
        replace(tasks[0], head=Scaled, first=tasks[0].dev),
        replace(tasks[2], pairs="joint", loss=lambda score, truth: 1000 + jnp.abs(score - truth)),
    ]
    changes = {"surgery": "pcgrad", "steps": 3, "first_epochs": 1, "dtype": "bfloat16"}
    model = train(own, out=tmp_path, encoder=flat_bert, **changes)
    last = model.history[-1]
    assert last["losses"]["near"] > 1000
    assert last["norms"]["near"] > 0
    with pytest.raises(DvcosError, match=r"head of your own are: 'pet'.*heads="):
        load(tmp_path)
    with pytest.raises(DvcosError, match="does not fit its saved weights"):
        load(tmp_path, heads={"pet": lambda *a: nnx.Sequential(Scaled(*a))})
    found = load(tmp_path, heads={"pet": Scaled}).predict_proba(["cats"], "pet")
    np.testing.assert_array_equal(found, model.predict_proba(["cats"], "pet"))
    assert jax.tree.leaves(model.heads["pet"].scale) != [1]


def test_a_users_rule_sets_the_encoders_update(tasks, flat_bert):
    nothing = partial(from_rule, lambda gram, key, state: (jnp.zeros(len(gram)), state))
    two = [tasks[0], replace(tasks[0], name="again")]
    model = train(two, encoder=flat_bert, surgery=nothing, steps=2, weight_decay=0, **QUICK)
    untouched = SentenceEncoder(flat_bert, pooling="mean").encode(["cats a"])
    np.testing.assert_allclose(model.embed(["cats a"]), untouched, atol=1e-6)


def test_divergence_is_named_and_saves_nothing(tasks, flat_bert, tmp_path):
    task = replace(tasks[0], loss=lambda logits, label: jnp.sqrt(-1 - logits[0] ** 2))
    with pytest.raises(DvcosError, match=r"diverged by step 3.*`learning_rate`"):
        train([task], out=tmp_path, encoder=flat_bert, frozen=True, epochs=3)
    with pytest.raises(DvcosError, match="unfinished run"):
        load(tmp_path)


def test_cut_texts_are_counted(tasks, flat_bert):
    task = replace(tasks[0], train=(["cats a b c d", "dogs"], [0, 1]), dev=(["cats"], [0]))
    with pytest.warns(DvcosWarning, match="1 of 2 training texts of 'pet' were cut to 5 tokens"):
        train([task], encoder=flat_bert, frozen=True, max_length=5, epochs=1)


def weights(model):
    return jax.tree.leaves((model.bert, model.heads))


def test_a_cut_run_with_a_torn_checkpoint_resumes_to_the_same_weights(
    tasks, flat_bert, tmp_path, monkeypatch, capsys
):
    """With dropout, and PCGrad's random order over three tasks."""
    options = {"encoder": flat_bert, "surgery": "pcgrad", "steps": 20, "epochs": 4}
    options |= {"checkpoint_minutes": 1e-9, "learning_rate": 3e-3, "head_learning_rate": 0.02}
    # The last epoch must win, or the weights compared could be from before the cut.
    monkeypatch.setattr(trainer, "_mean_score", lambda _, scores: scores["pet"]["epoch"])
    cut, save = tmp_path / "cut", Checkpointer.save_if_due

    def copy_at_15(self, step, state, history):
        save(self, step, state, history)
        if step == 15:  # all that a kill would leave
            shutil.copytree(self.folder.parent, cut)

    with monkeypatch.context() as patch:
        patch.setattr(Checkpointer, "save_if_due", copy_at_15)
        whole = train(tasks, out=tmp_path / "whole", **options)
    assert whole.scores["pet"]["epoch"] == 4
    assert sorted(path.name for path in cut.glob("*/step-*")) == ["step-10", "step-15"]
    assert load(cut / "unfinished-run/best").tasks == whole.tasks
    with pytest.raises(DvcosError, match=r"differs in its seed\. Repeat.*`restart`"):
        train(tasks, out=cut, **options, seed=1)

    largest = max(cut.glob("*/step-15/**/d/*"), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:100])
    with pytest.warns(DvcosWarning, match="step-15 is not whole"):
        resumed = train(tasks, out=cut, **options, verbose=True)
    assert "Resuming after step 10 of 20" in capsys.readouterr().err
    jax.tree.map(np.testing.assert_array_equal, weights(resumed), weights(whole))
    timeless = [[r | {"seconds": 0} for r in model.history] for model in (resumed, whole)]
    assert timeless[0] == timeless[1]
    assert not (cut / "unfinished-run").exists()
