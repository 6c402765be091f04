"""`similar` and `familiarity`, with no encoder."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import roc_auc_score

from dvcos_jax import DocClassifier, DvcosError, load
from dvcos_jax.data.tables import Labelled

TEXTS = ["cancel my subscription", "cancel the order", "transfer some money", "money transfer"]
STRANGERS = [
    "Whisk the eggs with sugar and bake for twenty minutes.",
    "The striker scored twice before the interval.",
    "Der Zug nach Hamburg hat heute eine Stunde Verspätung.",
    "Tomorrow will be cloudy, with showers by the coast.",
]


def first_words(rows):
    return Labelled([" ".join(text.split()[:12]) for text in rows.texts], rows.labels)


@pytest.fixture(scope="module")
def short(docstrings):
    """A model of the docstrings' first 12 words, with its training and its test rows."""
    train, test = map(first_words, (docstrings.train, docstrings.test))
    train, test = train.take(range(0, len(train.texts), 2)), test.take(range(0, len(test.texts), 2))
    return DocClassifier(dimensions=32).fit(train.texts, train.labels), train, test


@pytest.mark.slow
def test_similar_agrees_on_labels_as_often_as_character_tfidf(docstrings):
    train, test = map(first_words, (docstrings.train, docstrings.test))
    model = DocClassifier().fit(train.texts, train.labels)
    peer = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    known = peer.fit_transform(train.texts)
    theirs = np.array(train.labels)[(peer.transform(test.texts) @ known.T).toarray().argmax(axis=1)]
    ours = np.array([model.similar(text, 1)[0].label for text in test.texts])
    assert np.mean(ours == test.labels) >= np.mean(theirs == test.labels)


def test_familiarity_is_a_share_of_like_texts_and_low_for_strangers(short, tmp_path):
    model, _, test = short
    like, unlike = model.familiarity(test.texts), model.familiarity(STRANGERS)
    for share in (0.1, 0.5, 0.9):
        assert np.mean(like < share) == pytest.approx(share, abs=0.07)
    assert roc_auc_score([1] * len(like) + [0] * len(unlike), [*like, *unlike]) > 0.85
    assert model.familiarity(["", "猫"]).tolist() == [0, 0]
    assert model.familiarity([]).shape == (0,)
    np.testing.assert_allclose(model.familiarity(test.texts[:1]), like[:1], atol=1e-6)
    model.save(tmp_path)
    np.testing.assert_array_equal(load(tmp_path).familiarity(test.texts), like)


@pytest.mark.filterwarnings("ignore::dvcos_jax.DvcosWarning")
@pytest.mark.parametrize("features", ["both", "bag", "vectors"])
@pytest.mark.parametrize("labels", [list("abcd"), [["a"], ["a", "b"], [], []]], ids=["one", "tags"])
def test_every_kind_of_model_has_a_familiarity(features, labels):
    texts = [
        f"{text} {when}" for when in ["now", "today", "please", "soon", "later"] for text in TEXTS
    ]
    model = DocClassifier(features=features, dimensions=8).fit(texts, labels * 5)
    seen, strange = model.familiarity([texts[2], "zebra"])
    assert 0 <= strange < seen <= 1
    assert model.predict_top([texts[2]])[0].familiarity == pytest.approx(seen, abs=1e-4)


def test_a_released_model_says_that_familiarity_needs_a_new_fit():
    saved = Path(__file__).parents[1] / "saved"
    opened = load(saved / "format-1" / "classifier")
    for model in (opened, pickle.loads(pickle.dumps(opened))):
        with pytest.raises(DvcosError, match="needs a new fit"):
            model.familiarity(["a good film"])
