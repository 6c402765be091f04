"""A few texts take a quicker way, and must get what they get in a batch."""

import pickle
import string
import warnings
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from dvcos_jax import DocClassifier, DocRegressor, DvcosWarning, load
from dvcos_jax.classifier.model import Model
from dvcos_jax.common import model_folder
from dvcos_jax.estimators.supervised import model_of
from dvcos_jax.migrations.docvec import upgrade_vector_fields
from dvcos_jax.migrations.features import upgrade_fields
from dvcos_jax.predictor.decoders import decoder_from_stored, mix_scores
from dvcos_jax.predictor.model import Predictor, open_predictor

SAVED = Path(__file__).parents[1] / "saved"
ODD_TEXTS = ["", "zzzz qqqq", "Retrun the STRING's lenght!", "the", "naïve 文件 file\x1ethe socket"]
SETTINGS = {
    "letters": {},
    "words": {},
    "tags": {"max_ngram": 4},
    "two classes": {"max_ngram": 1},
    "numbers": {},
    "shrunk": {},
    "bag": {"features": "bag"},
    "vectors": {"features": "vectors"},
    "sgd": {"solver": "sgd", "alpha": 6.0},
    "own tokenizer": {"tokenizer": str.split},
}


@pytest.fixture(scope="module")
def trained(docstrings, tmp_path_factory):
    """Gives the estimator of each kind, and the predictor that its folder alone gives."""
    train = docstrings.train.take(range(0, len(docstrings.train.texts), 6))
    pairs = list(zip(train.texts, train.labels, strict=True))
    labels = {
        "tags": [[label, f"ends in {len(text) % 2}"] for text, label in pairs],
        "two classes": [label == train.labels[0] for label in train.labels],
        "numbers": [len(label) + len(text) % 2 for text, label in pairs],
    }

    @cache
    def fit(kind):
        estimator = DocRegressor if kind == "numbers" else DocClassifier
        model = estimator(dimensions=16, epochs=4, **SETTINGS[kind])
        with pytest.MonkeyPatch.context() as patch:
            if kind == "words":
                patch.setattr("dvcos_jax.classifier.typos._MOST_WORDS_TO_SPELL", 0)
            model.fit(train.texts, labels.get(kind, train.labels))
        model = model.shrink(0.1) if kind == "shrunk" else model
        model.save(folder := tmp_path_factory.mktemp("model"))
        return model, open_predictor(model_folder.load(folder))

    return fit


def assert_same(found, expected):
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4)
    np.testing.assert_allclose(found.known, expected.known, atol=1e-6)
    np.testing.assert_allclose(found.familiarity, expected.familiarity, atol=1e-4)
    assert (found.blank, found.by_letters) == (expected.blank, expected.by_letters)
    assert found.scores.dtype == expected.scores.dtype


@pytest.mark.parametrize("kind", SETTINGS)
def test_a_text_alone_gets_the_predictions_of_a_batch(docstrings, trained, kind):
    model, _ = trained(kind)
    texts = list(docstrings.test.texts[::20]) + ODD_TEXTS
    predict = model.predict if kind == "numbers" else model.predict_proba
    with warnings.catch_warnings(action="ignore", category=DvcosWarning):
        with mock.patch.object(Predictor, "score", side_effect=AssertionError):
            together, labels = predict(texts), model.predict(texts)
            tops = [] if kind == "numbers" else model.predict_top(texts)
        with mock.patch.object(Model, "infer", side_effect=AssertionError):
            alone = np.concatenate([predict([text]) for text in texts])
            np.testing.assert_allclose(alone, together, atol=1e-5)
            for text, label, expected in zip(texts, labels.tolist(), tops, strict=False):
                (found,) = model.predict_top([text])
                assert model.predict([text]).tolist() == [label]
                assert found.labels == expected.labels
                assert found.known == pytest.approx(expected.known)


@st.composite
def typed_texts(draw, texts):
    """Joins pieces of real texts, with typos, and any other characters."""

    def piece():
        words = draw(st.sampled_from(texts)).split()
        start = draw(st.integers(0, len(words)))
        text = " ".join(words[start : start + draw(st.integers(0, 30))])
        at = draw(st.integers(0, len(text)))
        typo = draw(st.text(string.ascii_lowercase, max_size=1))
        return text[:at] + typo + text[at + draw(st.integers(0, 1)) :]

    between = st.sampled_from([" ", "\x1e", "<br />", "'", "\x1f"]) | st.text(max_size=4)
    return "".join(piece() + draw(between) for _ in range(draw(st.integers(0, 3))))


@pytest.mark.parametrize("kind", SETTINGS)
@given(data=st.data())
def test_the_predictor_scores_any_texts_as_a_batch_does(docstrings, trained, kind, data):
    estimator, from_folder = trained(kind)
    texts = data.draw(st.lists(typed_texts(docstrings.test.texts), max_size=4))
    expected = model_of(estimator).score_batch(texts, "cpu", False, in_detail=True)
    assert_same(model_of(estimator).score(texts, "cpu", False, in_detail=True), expected)
    assert (from_folder is None) == (kind == "own tokenizer")
    if from_folder is not None:
        assert_same(from_folder.score(texts, in_detail=True), expected)


@pytest.mark.parametrize("block", [2, 7, 32])
def test_a_search_by_blocks_finds_the_same_ngrams(docstrings, trained, monkeypatch, block):
    model = model_of(trained("tags")[0])
    vocabulary = model.vector_model.vocabulary
    texts = [*docstrings.test.texts[::20], " ".join(vocabulary.ngram(len(vocabulary) - 1))]
    monkeypatch.setattr("dvcos_jax.predictor.model._MANY_KEYS", 0)
    monkeypatch.setattr("dvcos_jax.predictor.model._BLOCK", block)
    predictor = Predictor(*model.to_stored(), model.labels)
    assert_same(predictor.score(texts, True), model.score_batch(texts, "cpu", False, True))


@pytest.mark.parametrize(
    "name",
    [f"format-{n}/{kind}" for n in (1, 2, 3) for kind in ("classifier", "tagger", "spellings")]
    + [f"format-{n}/{kind}" for n in (2, 3) for kind in ("letters", "regressor", "shrunk")]
    + ["format-3/hidden"],
)
def test_the_predictor_reads_every_format(name):
    texts = ["Good story!<br />好", "a goodly flim", "bad stroy", "iyi KIRIK Straße", ""]
    _, fields, arrays = contents = model_folder.load(SAVED / name)
    predictor = open_predictor(contents)
    if name.startswith("format-1"):
        assert predictor is None  # It has no checksum, so it is opened whole to be checked.
        fields = upgrade_vector_fields(upgrade_fields(fields))
        predictor = Predictor(fields, arrays, decoder_from_stored(fields, arrays))
    whole = model_of(load(SAVED / name))
    found, expected = predictor.score(texts, True), whole.score_batch(texts, "cpu", False, True)
    assert_same(found, expected)
    answers = predictor.decoder.predict(expected.scores), whole.labels.predict(expected.scores)
    np.testing.assert_array_equal(*answers, strict=True)


@pytest.mark.parametrize("kind", ["sequence", "encoder", "vectorizer", "own-objective"])
def test_other_saved_models_have_no_predictor(kind):
    assert open_predictor(model_folder.load(SAVED / "format-3" / kind)) is None


def test_vectors_that_need_jax_go_the_way_of_a_batch(topics):
    train = topics(40)
    model = DocClassifier(dimensions=16, epochs=2, objective="dot").fit(train.texts, train.labels)
    with mock.patch.object(Predictor, "score", side_effect=AssertionError):
        assert model.predict(["catsx1 catsx2"]).tolist() == ["cats"]


@pytest.mark.parametrize("softmax", [True, False])
def test_mixed_scores_give_the_mixed_probabilities(softmax):
    def chances(scores):
        return special.softmax(scores, axis=1) if softmax else special.expit(scores)

    typed, corrected = np.random.default_rng(0).normal(0, 5, (2, 6, 3))
    mixed = mix_scores(typed, corrected, 0.3, softmax)
    np.testing.assert_allclose(chances(mixed), 0.7 * chances(typed) + 0.3 * chances(corrected))


def test_a_strange_text_alone_still_gets_its_warning(classifier):
    with pytest.warns(DvcosWarning, match="1 of 1 texts have no known n-gram"):
        classifier.predict([""])


def test_the_predictor_stays_out_of_a_pickle(classifier):
    expected = classifier.predict_proba(["catsx1 w2"])
    pickled = pickle.dumps(classifier)
    assert b"predictor" not in pickled
    np.testing.assert_array_equal(pickle.loads(pickled).predict_proba(["catsx1 w2"]), expected)
