from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dvcos_jax import DocClassifier, DvcosWarning, load
from dvcos_jax.classifier.typos import Speller
from dvcos_jax.text.counts import document_frequencies
from dvcos_jax.text.vocabulary import build_vocabulary

TEXTS = ["cancel my subscription", "cancel the order", "transfer some money", "money transfer"]
LABELS = ["cancel", "cancel", "pay", "pay"]


@pytest.fixture(scope="module")
def router():
    return DocClassifier(dimensions=8).fit(TEXTS, LABELS)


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
def test_a_corrected_word_is_weak_evidence_and_is_shown(manners, typed, near):
    texts = [f"our cook was {word}" for word in (typed, near)]
    guessed, known = manners.predict_proba(texts).max(axis=1)
    assert guessed < 0.85 < 0.99 < known
    found = manners.explain(texts[0])
    assert f"{typed} (as {near}?)" in found.ngrams
    assert found.score == pytest.approx(found.bias + found.vectors + sum(found.ngrams.values()))


@pytest.mark.parametrize(("agrees", "weight"), [(True, 0.7), (False, 0.05)])
def test_held_out_texts_weigh_the_corrections(agrees, weight):
    """Each text of the last sixty has a word of its own, one letter away from a common one."""
    common = ["abcdef", "uvwxyz"]
    rows = [(f"{common[i % 2]} {i}", i % 2) for i in range(60)]
    edits = product((0, 1), (2, 3, 4), "ghijklmnop")
    rows += [(f"{common[y][:at]}{c}{common[y][at + 1 :]}", y ^ (not agrees)) for y, at, c in edits]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dvcos_jax.classifier.typos._MOST_WORDS_TO_SPELL", 5)  # so no letters
        model = DocClassifier(features="bag").fit(*zip(*rows, strict=True))
    assert model._model.speller.weight == weight


def test_a_new_word_counts_through_its_letters(router, tmp_path):
    router.save(tmp_path)
    with pytest.warns(DvcosWarning, match="2 of 2 texts .* a guess from their letters"):
        assert load(tmp_path).predict(["cancellations", "transferring"]).tolist() == LABELS[1:3]
    found = router.explain("my cancellations")
    assert max(found.ngrams, key=found.ngrams.get) == "cancellations"
    assert found.score == pytest.approx(found.bias + found.vectors + sum(found.ngrams.values()))


def test_a_corpus_too_large_to_spell_still_corrects_typos(monkeypatch):
    monkeypatch.setattr("dvcos_jax.classifier.typos._MOST_WORDS_TO_SPELL", 5)
    model = DocClassifier(features="bag").fit(TEXTS, LABELS)
    assert "letters" not in [kind.name for kind in model._model.linear.features]
    assert model.predict(["cancl", "tranfer"]).tolist() == LABELS[1:3]
    assert np.subtract(*model.familiarity(["cancel the order", "some"])) > 0


def edits_between(a, b):
    """The Damerau distance, in which a swap of two neighbours is one edit."""
    if not a or not b:
        return len(a + b)
    ways = [edits_between(a[1:], b[1:]) + (a[0] != b[0])]
    ways += [edits_between(a[1:], b) + 1, edits_between(a, b[1:]) + 1]
    if len(a) > 1 and a[:2] == b[1::-1]:
        ways.append(edits_between(a[2:], b[2:]) + 1)
    return min(ways)


def correct(word, known):
    vocabulary, counts = build_vocabulary(known, 1, 1)
    return Speller.fit(vocabulary, document_frequencies(counts)).correct(word, vocabulary)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.text("aé", min_size=5, max_size=7), min_size=1, max_size=8), st.data())
def test_a_long_word_becomes_the_commonest_word_within_one_edit(known, data):
    word = data.draw(st.text("aé", min_size=6, max_size=6))
    near = sorted(other for other in known if edits_between(word, other) == 1)
    expected = max(near, key=known.count, default=word)
    assert correct(word, known) == expected


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("alrm", "alarm"),
        ("alram", "alarm"),
        ("alaarm", "alarm"),
        ("alarn", "alarn"),  # In a short word, another letter too often makes another word.
        ("crd", "crd"),
        ("card7", "card7"),
        ("карта", "картам"),
    ],
)
def test_which_words_are_corrected(typed, meant):
    assert correct(typed, ["alarm card картам"]) == meant
