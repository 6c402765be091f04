"""The paper's 97.42% came from test labels that reached the features. Ours cannot."""

from dataclasses import replace

import numpy as np
import pytest

from dvcos_jax import DocClassifier
from dvcos_jax.data.tables import Corpus, Labelled
from dvcos_jax.evaluation import protocols as evaluation

both_protocols = pytest.mark.parametrize("transductive", [False, True])


def small():
    return DocClassifier(dimensions=16, epochs=8, label_weights=True)  # the likeliest way to leak


def fit(corpus, transductive):
    return evaluation.fit_corpus(small(), corpus, transductive)


def shuffled(values):
    return np.random.default_rng(0).permutation(values).tolist()


def by_class(rows):
    return rows.take(np.argsort(rows.labels, kind="stable"))


@both_protocols
def test_changing_the_test_labels_changes_no_prediction(docstrings, transductive):
    test = docstrings.test
    altered = replace(docstrings, test=Labelled(test.texts, shuffled(test.labels)))
    first, second = (fit(c, transductive).predict_proba(test.texts) for c in (docstrings, altered))
    np.testing.assert_array_equal(first, second)


@both_protocols
def test_random_training_labels_score_chance(docstrings, transductive):
    train, test = by_class(docstrings.train), by_class(docstrings.test)
    model = fit(Corpus(Labelled(train.texts, shuffled(train.labels)), test), transductive)
    predicted, truth = model.predict(test.texts), np.array(test.labels)
    chance = sum((predicted == c).mean() * (truth == c).mean() for c in model.classes_)
    assert abs((predicted == truth).mean() - chance) < 0.05  # three standard errors


@both_protocols
def test_sorting_by_class_changes_nothing(docstrings, transductive):
    parts = docstrings.train, docstrings.test
    mixed = Corpus(*(rows.take(shuffled(range(len(rows.texts)))) for rows in parts))
    ordered = Corpus(*map(by_class, parts))
    first, second = (evaluation.score(fit(c, transductive), c.test) for c in (mixed, ordered))
    assert first.pop("calibration_error") == pytest.approx(second.pop("calibration_error"))
    assert first == second
    assert first["accuracy"] > 0.75


@both_protocols
def test_test_words_enter_the_vocabulary_only_when_transductive(topics, transductive):
    test = topics(20, 1)
    test = Labelled([f"{text} zebra" for text in test.texts], test.labels)
    model = fit(Corpus(topics(60), test), transductive)
    assert ("zebra" in model._vector_model.vocabulary.words) == transductive
    assert evaluation.score(model, test)["protocol"] == ("inductive", "transductive")[transductive]


@both_protocols
def test_no_fold_sees_its_own_labels(topics, transductive):
    rows = topics(300)
    corpus = Corpus(Labelled(rows.texts, shuffled(rows.labels)), folds=[0, 1, 2] * 100)
    scores = evaluation.cross_validate(small(), corpus, transductive)
    assert (scores["documents"], scores["folds"], scores["seen_with_label"]) == (300, 3, 0)
    assert scores["seen_without_label"] == 300 * transductive
    assert abs(scores["accuracy"] - 0.5) < 0.09  # three standard errors


def test_validation_holds_out_copies_and_groups_whole(topics):
    """The labels are random, so only a copy or a group's mark in training could tell them."""
    rows, model = topics(100), DocClassifier(features="bag")
    labels = shuffled(rows.labels) * 3
    marked = [
        f"{f'mark{chr(0x430 + i % 10)}{chr(0x430 + i % 100 // 10)} ' * 9} {text}"
        for i, text in enumerate(topics(300).texts)
    ]
    groups = [str(i % 100) for i in range(300)]

    def accuracy(train):
        return evaluation.validate(model, Corpus(train))["accuracy"]

    copies = [form.format(text) for form in ("{}", "{}.", " {} !") for text in rows.texts]
    assert accuracy(Labelled(copies, labels)) < 0.65
    assert accuracy(Labelled(marked, labels, groups=groups)) < 0.65
    assert accuracy(Labelled(marked, labels)) > 0.8  # as a leak does


@pytest.mark.parametrize("label_weights", [False, True])
def test_random_labels_get_no_confidence(topics, label_weights):
    rows = topics(400)
    model = small().set_params(label_weights=label_weights).fit(rows.texts, shuffled(rows.labels))
    assert model.predict_proba(topics(200, 1).texts).max(axis=1).mean() < 0.6
