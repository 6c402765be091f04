"""Heads on a frozen encoder, and the rules that a task shares with the classifier."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from dvcos_jax import DvcosError, DvcosWarning
from dvcos_jax.multitask import Task, train
from dvcos_jax.multitask.checking import check_tasks
from dvcos_jax.multitask.task_file import read_task_file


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


def test_a_placeholder_is_named_and_the_key_marks_it(tmp_path):
    rows = [f"{label}\ta {n}\tb\tyes" for n, label in enumerate(["yes", "no", "-"])]
    (tmp_path / "a.tsv").write_text("\n".join(["gold_label\tsentence1\tsentence2\tlabel1", *rows]))
    task = '[tasks.nli]\nkind = "pair_classification"\ntrain = "a.tsv"\n'
    (path := tmp_path / "tasks.toml").write_text(task)
    with pytest.warns(DvcosWarning, match="'-' is read as a class.*missing_label = '-'"):
        read_task_file(path)
    path.write_text(task + "missing_label = '-'\n")
    with pytest.warns(DvcosWarning, match="1 of 3 rows have no label"):
        assert read_task_file(path).tasks[0].train[1] == ["yes", "no"]


@pytest.mark.parametrize("labels", [[0, 1, -1], ["pos", "Pos", "neg"]])
def test_doubtful_labels_in_python_are_named(labels):
    examples = ["a", "b", "c"], labels
    with pytest.warns(DvcosWarning, match="Task 't': .*class"):
        check_tasks([Task("t", "classification", examples, examples)], "joint")
