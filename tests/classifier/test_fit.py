import numpy as np
import pytest
from scipy import sparse

from dvcos_jax import DocClassifier, load
from dvcos_jax.classifier.features.base import FeatureOptions
from dvcos_jax.classifier.label_weights import label_weights, unlabelled_rows
from dvcos_jax.classifier.targets import Targets
from dvcos_jax.common import model_folder
from dvcos_jax.data.copies import fingerprints, order_of
from dvcos_jax.data.labels import label_matrix
from dvcos_jax.data.tables import Corpus, Labelled
from dvcos_jax.estimators.base import vector_model_of
from dvcos_jax.estimators.supervised import fit_corpus
from dvcos_jax.predictor.model import open_predictor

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
    others = 6 + np.arange(unlabelled)
    found = label_weights(counts, np.arange(6), targets, others, recipe, is_earlier_run=True)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_the_most_doubtful_guesses_set_no_weights():
    sure, doubtful = [[1, 0, 1, 0, 0], [0, 1, 0, 1, 0]] * 3, [[3, 1, 0, 0, 1], [1, 3, 0, 0, 1]]
    counts = sparse.csr_array(LABELLED + sure + doubtful, dtype=np.float32)
    targets = Targets(label_matrix([[1]] * 3 + [[0]] * 3, [0, 1]), exclusive=True)
    recipe = FeatureOptions(len(WORDS), False, True, 1)
    found = label_weights(counts, np.arange(6), targets, 6 + np.arange(8), recipe)
    np.testing.assert_allclose(found, np.array([2.5] * 4 + [1]) / 10, rtol=1e-5)  # (3 + 2) / 2


def test_unlabelled_texts_count_once_and_never_as_copies_of_labelled_ones():
    texts = ["a film", "c", "A film!", "b", "c"]
    rows = unlabelled_rows(order_of(texts), fingerprints(texts), np.array([0]))
    assert [texts[row] for row in rows] == ["b", "c"]


def test_the_models_own_labels_give_random_ones_no_confidence(topics, monkeypatch):
    monkeypatch.setattr("dvcos_jax.classifier.plan.MANY_LABELS", 400)
    rows, model = topics(400), DocClassifier(dimensions=16)
    labels = np.random.default_rng(0).permutation(rows.labels)
    model.fit(rows.texts, labels, unlabeled=topics(400, 2).texts)
    assert model._vector_model.embedding.weights.min() == pytest.approx(1 / 10, rel=0.01)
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


@pytest.fixture
def fit_with_many_labels(topics, monkeypatch):
    """Fits 120 texts by the rules for 10,000."""
    monkeypatch.setattr("dvcos_jax.classifier.plan.MANY_LABELS", 100)
    monkeypatch.setattr("dvcos_jax.classifier.fit._COMPACT_NGRAMS", 300)
    monkeypatch.setattr("dvcos_jax.classifier.fit._MANY_NUMBERS", 1000)
    train = topics(120)
    return lambda **settings: DocClassifier(label_weights=True, **settings).fit(
        train.texts, train.labels, topics(200, 5).texts
    )


def test_many_labels_make_compact_vectors_unless_the_user_has_chosen(fit_with_many_labels):
    model = fit_with_many_labels()
    names, vectors = model.ngram_vectors()
    assert (vectors.shape, len(model.loss_curve_)) == ((300, 64), 8)
    assert {f"catsx{i}" for i in range(15)} <= set(names)
    chosen = fit_with_many_labels(dimensions=16, epochs=3, min_documents=2)
    names, vectors = chosen.ngram_vectors()
    assert (len(names) > 2000, vectors.shape[1], len(chosen.loss_curve_)) == (True, 16, 3)


def test_forgetting_the_unused_ngrams_changes_no_score(fit_with_many_labels, topics, monkeypatch):
    small = fit_with_many_labels()
    monkeypatch.setattr("dvcos_jax.classifier.fit._drop_unused", lambda *parts: parts)
    whole, texts = fit_with_many_labels(), topics(30, 1).texts
    assert len(vector_model_of(small).vocabulary) < 0.7 * len(vector_model_of(whole).vocabulary)
    np.testing.assert_allclose(small.predict_proba(texts), whole.predict_proba(texts), atol=1e-6)


@pytest.mark.parametrize("backend", ["cpu", "xla"])
def test_counts_in_fixed_point_give_the_same_vectors(fit_with_many_labels, monkeypatch, backend):
    exact = fit_with_many_labels(backend=backend)
    monkeypatch.setattr("dvcos_jax.docvec.training_set._MANY_PAIRS", 100)
    rounded = fit_with_many_labels(backend=backend)
    assert rounded.loss_curve_ != exact.loss_curve_
    np.testing.assert_allclose(rounded.loss_curve_, exact.loss_curve_, rtol=1e-3)
    found, expected = (vector_model_of(model).documents.vectors for model in (rounded, exact))
    assert (found * expected).sum(axis=1, dtype=np.float32).min() > 0.995


def test_vectors_that_are_stored_as_bytes_serve_every_path(
    fit_with_many_labels, topics, monkeypatch, tmp_path
):
    exact, texts = fit_with_many_labels(), topics(30, 1).texts
    monkeypatch.setattr("dvcos_jax.docvec.training._MANY_NUMBERS", 1000)
    model = fit_with_many_labels()
    model.save(tmp_path)
    contents = model_folder.load(tmp_path)
    assert contents.arrays["ngrams"].dtype == np.int8
    expected = np.clip(exact.ngram_vectors()[1], -127 / 256, 127 / 256)
    np.testing.assert_allclose(model.ngram_vectors()[1], expected, atol=1 / 512)
    assert (model.transform(texts) * exact.transform(texts)).sum(axis=1).min() > 0.999

    scores = model.decision_function(texts)
    np.testing.assert_array_equal(load(tmp_path).decision_function(texts), scores)
    np.testing.assert_allclose(
        open_predictor(contents).score(texts).scores[:, 0], scores, atol=1e-3
    )
    on_xla = load(tmp_path).set_params(backend="xla")
    np.testing.assert_allclose(on_xla.transform(texts), model.transform(texts), atol=1e-3)
    (nearest,) = model.similar(topics(120).texts[7], k=1)
    assert (nearest.id, nearest.similarity) == (7, pytest.approx(1, abs=1e-3))
