import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dvcos_jax.classifier.typos import WordsRead
from dvcos_jax.text.characters import RunWeights, Speller
from dvcos_jax.text.vocabulary import build_vocabulary, document_frequencies

quick = settings(max_examples=40, deadline=None, derandomize=True)
texts = st.lists(st.text("abé", min_size=1, max_size=6), max_size=5).map(" ".join)
VOCABULARY, _ = build_vocabulary(["a"], 1, 1)


def letters_of(texts):
    return WordsRead.of(texts, VOCABULARY).letters()


def amounts(text):
    """The documented rule, on strings."""
    found = Counter()
    for word, count in Counter(text.split()).items():
        edged = f" {word} "
        runs = {edged} | {edged[i : i + n] for n in (2, 3, 4) for i in range(len(edged) - n + 1)}
        found.update(dict.fromkeys(runs, (1 + math.log(count)) * len(runs) ** -0.25))
    return found


@quick
@given(st.lists(texts, min_size=1, max_size=4), texts)
def test_products_of_rows_are_the_cosines_of_the_tfidf_of_runs(known, new):
    holders = Counter(run for text in known for run in amounts(text))

    def unit(text):
        idf = {run: 1 + math.log((1 + len(known)) / (1 + holders[run])) for run in amounts(text)}
        row = {run: amount * idf[run] for run, amount in amounts(text).items()}
        return {run: value / math.hypot(*row.values()) for run, value in row.items()}

    expected = [sum(v * unit(text).get(run, 0) for run, v in unit(new).items()) for text in known]
    weights = RunWeights.fit(letters_of(known))
    rows, row = weights.rows(letters_of(known)), weights.rows(letters_of([new]))
    np.testing.assert_allclose((row @ rows.T).toarray()[0], expected, atol=1e-5)
    parts = weights.parts_by_word(letters_of([new]), rows[[0]].toarray()[0])
    assert parts.keys() <= set(new.split())
    assert sum(parts.values()) == pytest.approx(expected[0], abs=1e-5)


def slips_between(a, b):
    """The Damerau distance, in which a swap of two neighbours is one slip."""
    if not a or not b:
        return len(a + b)
    ways = [slips_between(a[1:], b[1:]) + (a[0] != b[0])]
    ways += [slips_between(a[1:], b) + 1, slips_between(a, b[1:]) + 1]
    if len(a) > 1 and a[:2] == b[1::-1]:
        ways.append(slips_between(a[2:], b[2:]) + 1)
    return min(ways)


def mend(word, known):
    vocabulary, counts = build_vocabulary(known, 1, 1)
    return Speller.fit(vocabulary, document_frequencies(counts)).mended(word, vocabulary)


@quick
@given(st.lists(st.text("aé", min_size=5, max_size=7), min_size=1, max_size=8), st.data())
def test_a_long_word_becomes_the_commonest_word_within_one_slip(known, data):
    word = data.draw(st.text("aé", min_size=6, max_size=6))
    near = sorted(other for other in known if slips_between(word, other) == 1)
    expected = max(near, key=known.count, default=word)
    assert mend(word, known) == expected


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
def test_which_words_are_mended(typed, meant):
    assert mend(typed, ["alarm card картам"]) == meant
