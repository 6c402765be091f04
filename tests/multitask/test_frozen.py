"""Heads on a frozen encoder, and the rules that a task shares with the classifier."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from dvcos_jax import DvcosError, DvcosWarning
from dvcos_jax.multitask import Task, train
from dvcos_jax.multitask.checks import check_tasks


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
