"""A text that is predicted alone takes a quicker way, and must get what it gets in a batch."""

import pickle
import warnings

import numpy as np
import pytest

from dvcos_jax import DocClassifier, DvcosWarning

ODD_TEXTS = ["", "zzzz qqqq", "Retrun the STRING's lenght!", "the", "naïve 文件 file\x1ethe socket"]
SETTINGS = {
    "letters": {},
    "words": {},
    "tags": {"max_ngram": 4},
    "two classes": {"max_ngram": 1},
    "bag": {"features": "bag"},
    "vectors": {"features": "vectors"},
    "own tokenizer": {"tokenizer": str.split},
}


@pytest.mark.parametrize("kind", SETTINGS)
def test_a_text_alone_gets_the_predictions_of_a_batch(docstrings, monkeypatch, kind):
    train = docstrings.train.take(range(0, len(docstrings.train.texts), 6))
    labels = train.labels
    if kind == "words":
        monkeypatch.setattr("dvcos_jax.classifier.typos._MOST_WORDS_TO_SPELL", 0)
    if kind == "tags":
        labels = [
            [label, f"ends in {len(text) % 2}"]
            for text, label in zip(train.texts, labels, strict=True)
        ]
    if kind == "two classes":
        labels = [label == labels[0] for label in labels]
    model = DocClassifier(dimensions=16, epochs=4, **SETTINGS[kind]).fit(train.texts, labels)
    usual = list(docstrings.test.texts[::20])
    texts = usual + ODD_TEXTS
    with warnings.catch_warnings(action="ignore", category=DvcosWarning):
        alone = np.vstack([model.predict_proba([text]) for text in texts])
        np.testing.assert_allclose(alone, model.predict_proba(texts), atol=1e-5)
        tops = [model.predict_top([text])[0] for text in texts]
    for found, expected in zip(tops, model.predict_top(texts), strict=True):
        assert (found.labels, found.known) == (expected.labels, pytest.approx(expected.known))


def test_a_strange_text_alone_still_gets_its_warning(classifier):
    with pytest.warns(DvcosWarning, match="1 of 1 texts have no known n-gram"):
        classifier.predict([""])


def test_the_tables_for_one_text_stay_out_of_a_pickle(classifier):
    expected = classifier.predict_proba(["catsx1 w2"])
    pickled = pickle.dumps(classifier)
    assert b"one_text" not in pickled
    np.testing.assert_array_equal(pickle.loads(pickled).predict_proba(["catsx1 w2"]), expected)
