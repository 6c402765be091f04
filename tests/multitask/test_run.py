"""What a run gives by default: order, priors, thresholds, far-out numbers and frozen heads."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import MultiLabelBinarizer

from dvcos_jax import DvcosError, DvcosWarning, load
from dvcos_jax.multitask import Task, train
from dvcos_jax.multitask.checks import check_tasks
from dvcos_jax.multitask.evaluate import fit_threshold

LETTERS = list("abcdefghijklmnopqrstuvwxyz")
FROZEN = {"frozen": True, "dropout": 0}


def words(rng, count=4):
    return " ".join(rng.choice(LETTERS, count))


@pytest.mark.slow
def test_the_default_head_reads_a_pairs_order_even_in_a_cycle(flat_bert):
    rng, ring = np.random.default_rng(0), ["cats " * 8, "dogs " * 8, "z " * 8]

    def games(size):
        first, step = rng.integers(3, size=size), rng.choice([1, -1], size)
        sides = ([ring[n % 3] + words(rng, 2) for n in side] for side in (first, first + step))
        return list(zip(*sides, strict=True)), step

    tasks = [
        Task(kind, kind, games(200), games(100)) for kind in ("pair_classification", "scored_pairs")
    ]
    scores = train(tasks, encoder=flat_bert, steps=400, head_learning_rate=0.1, **FROZEN).scores
    assert scores["pair_classification"]["accuracy"] > 0.9
    assert scores["scored_pairs"]["pearson"] > 0.8


@pytest.mark.slow
def test_heads_start_at_the_prior(flat_bert):
    rng = np.random.default_rng(0)
    texts = [words(rng, 1) + " " + words(rng) for _ in range(200)]
    labels = {
        "classification": ["rare"] * 20 + ["usual"] * 180,
        "multilabel": [["rare", "usual"]] * 20 + [["usual"]] * 160 + [[]] * 20,
        "token_classification": ["B-x O O O O"] * 100 + ["O O O O O"] * 100,
        "regression": [100] * 20 + [0] * 180,
    }
    tasks = [
        Task(kind, kind, (texts, y), (texts, y), range=(0, 100) if kind == "regression" else None)
        for kind, y in labels.items()
    ]
    model = train(tasks, encoder=flat_bert, frozen=True, steps=4, epochs=1, head_learning_rate=1e-9)
    for kind in list(labels)[:3]:
        found = np.vstack(model.predict_proba(texts, kind)).mean(axis=0)
        np.testing.assert_allclose(found, [0.1, 0.9], atol=0.03)
    assert model.predict(texts, "regression").mean() == pytest.approx(10, abs=3)


@given(
    arrays(np.float32, (6, 3), elements=st.sampled_from([0, 0.125, 0.25, 0.5, 0.75, 1])),
    arrays(bool, (6, 4)),
)
def test_no_threshold_has_a_higher_micro_f1_than_the_chosen_one(probabilities, truth):
    def f1(threshold):
        chosen = np.pad(probabilities >= threshold, ((0, 0), (0, 1)))
        return 2 * (truth & chosen).sum() / max(truth.sum() + chosen.sum(), 1)

    best, found = max(map(f1, [0.1, 0.2, 0.5, 0.6, 0.9])), fit_threshold(probabilities, truth)
    assert f1(found) == pytest.approx(best)
    assert found == 0.5 or f1(0.5) < best


@pytest.mark.slow
def test_rare_tags_get_a_threshold_whose_score_is_that_of_the_predictions(flat_bert, tmp_path):
    rng = np.random.default_rng(0)

    def tagged(size):
        """Each text names its tag, which it has only one time in three."""
        names = rng.choice(LETTERS[:8], size)
        tags = [[str(name)] if rng.random() < 1 / 3 else [] for name in names]
        return [f"{name} " * 8 + words(rng, 5) for name in names], tags

    dev = tagged(300)
    task = Task("t", "multilabel", tagged(600), dev)
    train([task], encoder=flat_bert, frozen=True, steps=300, head_learning_rate=0.02, out=tmp_path)
    model, binary = load(tmp_path), MultiLabelBinarizer(classes=LETTERS[:8]).fit_transform
    scores, truth = model.scores["t"], binary(dev[1])
    written = metrics.f1_score(truth, binary(model.predict(dev[0])), average="micro")
    at_half = metrics.f1_score(truth, model.predict_proba(dev[0]) >= 0.5, average="micro")
    assert scores["micro_f1"] == pytest.approx(written)
    assert written > at_half + 0.15


@pytest.mark.slow
def test_one_far_price_hardly_moves_the_others_and_the_error_picks_the_epoch(flat_bert):
    rng = np.random.default_rng(0)

    def priced(size):
        cats = rng.integers(5, size=size)
        texts = ["cats cats " * n + "dogs dogs " * (4 - n) + words(rng, 3) for n in cats]
        return texts, (10 + 20 * cats + rng.normal(0, 1, size)).tolist()

    (texts, prices), dev = priced(200), priced(60)
    plain, far = (
        train(
            [Task("t", "regression", rows, dev)],
            encoder=flat_bert,
            steps=300,
            epochs=6,
            head_learning_rate=0.05,
            **FROZEN,
        )
        for rows in ((texts, prices), ([*texts, "x y z"], [*prices, 5000]))
    )
    error = metrics.mean_absolute_error(dev[1], far.predict(dev[0]))
    assert error < 1.2 * plain.scores["t"]["mae"] < 12
    assert far.scores["t"]["mae"] == pytest.approx(error)
    assert min(r["dev"]["t"] for r in far.history if "dev" in r) == pytest.approx(error, rel=1e-4)
    assert far.plot().axes[1].get_ylabel() == "Mean absolute error"


@pytest.mark.slow
def test_a_few_dev_labels_do_not_pick_the_luckiest_of_twenty_epochs(flat_bert):
    rng = np.random.default_rng(0)
    rows, dev = (([words(rng, 6) for _ in range(n)], rng.integers(2, size=n)) for n in (32, 16))
    model = train([Task("t", "classification", rows, dev)], encoder=flat_bert, learning_rate=3e-3)
    scores = [record["dev"]["t"] for record in model.history if "dev" in record]
    assert (model.history[-1]["step"], model.scores["t"]["epoch"]) == (300, 20)
    assert model.scores["t"]["accuracy"] == scores[-1] < max(scores)
    assert model.evaluate(*rows)["accuracy"] > 0.95


@pytest.mark.slow
def test_a_head_of_many_classes_converges_like_a_logistic_regression(flat_bert):
    rng, letters = np.random.default_rng(0), list("abcdefghijklmnopqrst")
    labels = letters * 10
    texts = [" ".join([label] * 4 + rng.choice(letters, 2).tolist()) for label in labels]
    model = train(
        [Task("t", "classification", (texts, labels), (texts, labels))],
        encoder=flat_bert,
        frozen=True,
    )
    vectors = model.embed(texts)
    peer = LogisticRegression(max_iter=1000).fit(vectors, labels)
    assert model.scores["t"]["accuracy"] > peer.score(vectors, labels) - 0.05
    assert (
        model.predict_proba(texts).max(axis=1).mean()
        > peer.predict_proba(vectors).max(axis=1).mean() - 0.1
    )


@pytest.mark.slow
def test_a_wider_frame_gives_only_the_remembered_columns(flat_bert, toy_examples):
    texts, labels = toy_examples(20)["classification"]
    frame = pd.DataFrame({"pet": labels, "says": texts})
    task = Task("t", "classification", (frame[["says"]], frame.pet), (frame, frame.pet))
    model = train([task], encoder=flat_bert, frozen=True, steps=2)
    np.testing.assert_array_equal(model.predict_proba(frame), model.predict_proba(texts))
    np.testing.assert_array_equal(model.embed(frame), model.embed(texts))
    with pytest.raises(DvcosError, match="Select the columns"):
        model.predict(frame.rename(columns={"says": "other"}))


def test_a_tasks_labels_follow_the_classifiers_rules():
    examples = ["a", "b", "c", "d", "e"], ["pos", "Pos", "pos", "neg", "n/a"]
    with pytest.warns(DvcosWarning):
        (task,) = check_tasks([Task("t", "classification", examples)], "joint")
    assert task.train == (["a", "b", "c", "d"], ["pos", "pos", "pos", "neg"])
    (task,) = check_tasks([Task("t", "classification", examples, exact_labels=True)], "joint")
    assert task.spec.classes == ("Pos", "n/a", "neg", "pos")
