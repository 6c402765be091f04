"""Typos, `similar` and `familiarity`, with no encoder."""

import pickle
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import roc_auc_score

from dvcos_jax import DocClassifier, DvcosError, DvcosWarning, load
from dvcos_jax.data.tables import Labelled

TEXTS = ["cancel my subscription", "cancel the order", "transfer some money", "money transfer"]
LABELS = ["cancel", "cancel", "pay", "pay"]
STRANGERS = [
    "Whisk the eggs with sugar and bake for twenty minutes.",
    "The striker scored twice before the interval.",
    "Der Zug nach Hamburg hat heute eine Stunde Verspätung.",
    "Tomorrow will be cloudy, with showers by the coast.",
]


def first_words(rows):
    return Labelled([" ".join(text.split()[:12]) for text in rows.texts], rows.labels)


@pytest.fixture(scope="module")
def router():
    return DocClassifier(dimensions=8).fit(TEXTS, LABELS)


@pytest.fixture(scope="module")
def short(docstrings):
    """A model of the docstrings' first 12 words, with its training and its test rows."""
    train, test = map(first_words, (docstrings.train, docstrings.test))
    train, test = train.take(range(0, len(train.texts), 2)), test.take(range(0, len(test.texts), 2))
    return DocClassifier(dimensions=32).fit(train.texts, train.labels), train, test


def test_a_typo_leans_towards_its_word_and_a_rare_word_is_not_named(router):
    typed, meant = "tranfer some mnoey", "transfer some money"
    assert router.predict([typed]).tolist() == ["pay"]
    assert [found.known for found in router.predict_top([typed, meant])] == [1 / 6, 0.5]
    assert router.explain(typed).ngrams["tranfer (as a rare word?), mnoey (as a rare word?)"] > 0


@pytest.fixture(scope="module")
def manners():
    words = {"pos": "kind curious charm charmed warm", "neg": "rude harming abused fury cold"}
    people = ["cook", "clerk", "nurse", "pilot", "porter", "tutor", "vet", "judge"]
    rows = [(f"our {p} was {w}", y) for y in words for w in words[y].split() for p in people]
    return DocClassifier(dimensions=16).fit(*zip(*rows, strict=True))


@pytest.mark.parametrize(("typed", "near"), [("charming", "harming"), ("furious", "curious")])
def test_a_mended_word_is_weak_evidence_and_is_shown(manners, typed, near):
    texts = [f"our cook was {word}" for word in (typed, near)]
    guessed, known = manners.predict_proba(texts).max(axis=1)
    assert guessed < 0.85 < 0.99 < known
    found = manners.explain(texts[0])
    assert f"{typed} (as {near}?)" in found.ngrams
    assert found.score == pytest.approx(found.bias + found.vectors + sum(found.ngrams.values()))


@pytest.mark.parametrize(("agrees", "weight"), [(True, 0.7), (False, 0.05)])
def test_held_out_texts_weigh_the_mending(agrees, weight):
    """Each text of the last sixty has a word of its own, one letter away from a common one."""
    common = ["abcdef", "uvwxyz"]
    rows = [(f"{common[i % 2]} {i}", i % 2) for i in range(60)]
    slips = product((0, 1), (2, 3, 4), "ghijklmnop")
    rows += [(f"{common[y][:at]}{c}{common[y][at + 1 :]}", y ^ (not agrees)) for y, at, c in slips]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dvcos_jax.classifier.fit._MOST_WORDS_TO_SPELL", 5)  # so no letters
        model = DocClassifier(features="bag").fit(*zip(*rows, strict=True))
    assert model._predictor.speller.weight == weight


def test_a_new_word_counts_through_its_letters(router, tmp_path):
    router.save(tmp_path)
    with pytest.warns(DvcosWarning, match="2 of 2 texts .* a guess from their letters"):
        assert load(tmp_path).predict(["cancellations", "transferring"]).tolist() == LABELS[1:3]
    found = router.explain("my cancellations")
    assert max(found.ngrams, key=found.ngrams.get) == "cancellations"
    assert found.score == pytest.approx(found.bias + found.vectors + sum(found.ngrams.values()))


def test_a_corpus_too_large_to_spell_still_mends_typos(monkeypatch):
    monkeypatch.setattr("dvcos_jax.classifier.fit._MOST_WORDS_TO_SPELL", 5)
    model = DocClassifier(features="bag").fit(TEXTS, LABELS)
    assert "letters" not in [view.name for view in model._predictor.scorer.views]
    assert model.predict(["cancl", "tranfer"]).tolist() == LABELS[1:3]
    assert np.subtract(*model.familiarity(["cancel the order", "some"])) > 0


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
