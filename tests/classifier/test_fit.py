import numpy as np
import pytest
from scipy import sparse

from dvcos_jax import DocClassifier
from dvcos_jax.classifier.features.base import FeatureOptions
from dvcos_jax.classifier.fit import label_weights, unlabelled_rows
from dvcos_jax.classifier.targets import Targets
from dvcos_jax.data.copies import fingerprints, order_of
from dvcos_jax.data.labels import label_matrix
from dvcos_jax.data.tables import Corpus, Labelled
from dvcos_jax.estimators.supervised import fit_corpus

WORDS = ["good", "bad", "fine", "poor", "film"]
LABELLED = [[1, 0, 0, 0, 1]] * 3 + [[0, 1, 0, 0, 1]] * 3
UNLABELLED = [[1, 0, 1, 0, 0]] * 2 + [[1, 0, 0, 0, 1]] + [[0, 1, 0, 1, 0]] * 2 + [[0, 1, 0, 0, 1]]


@pytest.mark.parametrize(
    ("unlabelled", "joined", "expected"),
    [
        (6, True, np.array([4, 4, 3, 3, 1]) / 8),  # the ratios are (3 + 1) / 1, (2 + 1) / 1 and 1
        (5, True, np.sqrt([4, 4, 1, 1, 1]) / 3),
        (6, False, np.sqrt([4, 4, 1, 1, 1]) / 3),
    ],
)
def test_enough_unlabelled_texts_set_the_weights(unlabelled, joined, expected):
    counts = sparse.csr_array(LABELLED + UNLABELLED, dtype=np.float32)
    targets = Targets(label_matrix([[1]] * 3 + [[0]] * 3, [0, 1]), exclusive=True)
    recipe = FeatureOptions(len(WORDS), False, joined, 1)
    found = label_weights(counts, np.arange(6), targets, 6 + np.arange(unlabelled), recipe)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_unlabelled_texts_count_once_and_never_as_copies_of_labelled_ones():
    texts = ["a film", "c", "A film!", "b", "c"]
    rows = unlabelled_rows(order_of(texts), fingerprints(texts), np.array([0]))
    assert [texts[row] for row in rows] == ["b", "c"]


def test_the_models_own_labels_give_random_ones_no_confidence(topics, monkeypatch):
    monkeypatch.setattr("dvcos_jax.classifier.dataset._MANY_LABELS", 400)
    rows, model = topics(400), DocClassifier(dimensions=16)
    labels = np.random.default_rng(0).permutation(rows.labels)
    model.fit(rows.texts, labels, unlabeled=topics(400, 2).texts)
    assert model._vector_model.embedding.weights.min() == pytest.approx(1 / 8, rel=0.01)
    assert model.predict_proba(topics(200, 1).texts).max(axis=1).mean() < 0.6


def test_a_fit_keeps_the_settings_that_it_began_with(topics):
    rows, model = topics(60), DocClassifier(dimensions=8, epochs=2)
    expected = model.fit(rows.texts, rows.labels).predict_proba(rows.texts)
    model.fit(rows.texts, rows.labels, callback=lambda _: model.set_params(keep_texts=True))
    np.testing.assert_array_equal(model.predict_proba(rows.texts), expected)
    assert model.similar(rows.texts[0])[0].text is None


def test_the_labels_of_a_corpus_are_not_read_by_the_rules_again(topics):
    train = Labelled(topics(60).texts, ["cats", "dogs", "n/a"] * 20)
    fit_corpus(model := DocClassifier(features="bag"), Corpus(train))
    assert model.classes_.tolist() == ["cats", "dogs", "n/a"]
