from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dvcos_jax import DvcosError, DvcosWarning
from dvcos_jax.bert import BertTokenizer, SentenceEncoder

CLS, SEP = 2, 3
LETTERS = st.lists(st.sampled_from("abcdefgh"), max_size=40).map(" ".join)


@pytest.fixture(scope="module")
def tokenizer(flat_bert):
    return replace(BertTokenizer.from_pretrained(flat_bert), windowed=True)


def windows_of(sequences, text):
    own = sequences.take_texts(np.array([text]))
    return [x.tolist() for x in np.split(own.ids, own.offsets[1:-1])]


@given(
    st.lists(LETTERS, min_size=1, max_size=4), st.integers(5, 20), st.sampled_from(["", "cats "])
)
def test_even_windows_hold_each_token_once_behind_the_prompt(tokenizer, texts, limit, prompt):
    sequences = replace(tokenizer, max_length=limit, prompt=prompt).tokenize(texts)
    opening = tokenizer.tokenize([prompt]).ids[:-1].tolist()
    assert sequences.lengths.max() <= limit
    assert not sequences.truncated.any()
    for number, text in enumerate(texts):
        windows, whole = (
            windows_of(sequences, number),
            tokenizer.tokenize([text]).ids[1:-1].tolist(),
        )
        assert all(w[: len(opening)] == opening and w[-1] == SEP for w in windows)
        assert [x for w in windows for x in w[len(opening) : -1]] == whole
        assert np.ptp(list(map(len, windows))) <= 1
        assert len(windows) == max(-(-len(whole) // (limit - len(opening) - 1)), 1)


@given(LETTERS, LETTERS, st.integers(5, 30))
def test_a_pairs_windows_hold_both_texts_in_their_segments(tokenizer, first, second, limit):
    sequences = replace(tokenizer, max_length=limit).tokenize([first], [second])
    assert sequences.lengths.max() <= limit
    sides = [], []
    for ids, types in zip(
        windows_of(sequences, 0), np.split(sequences.type_ids, sequences.offsets[1:-1]), strict=True
    ):
        middle = ids.index(SEP)
        assert (ids[0], ids[-1], ids.count(SEP)) == (CLS, SEP, 2)
        assert types.tolist() == [0] * (middle + 1) + [1] * (len(ids) - middle - 1)
        sides[0].append(ids[1:middle])
        sides[1].append(ids[middle + 1 : -1])
    for text, pieces in zip((first, second), sides, strict=True):
        whole, read = tokenizer.tokenize([text]).ids[1:-1].tolist(), iter(np.concatenate(pieces))
        assert all(token in read for token in whole)  # in order
        if len(whole) <= (limit - 3) // 2:
            assert all(piece == whole for piece in pieces)


def test_a_window_that_the_prompt_fills_is_refused(tokenizer):
    with pytest.raises(DvcosError, match="no room for text"):
        replace(tokenizer, max_length=5, prompt="a b c ").tokenize(["d e"])


def test_a_long_texts_vector_is_the_mean_of_its_windows_unless_a_length_is_set(flat_bert):
    halves = ["cats " * 91, "dogs " * 90]
    encoder = SentenceEncoder(flat_bert, pooling="cls")
    found = encoder.encode(["a", "".join(halves), "b"])
    truth = np.average(encoder.encode(halves), axis=0, weights=[93, 92])
    np.testing.assert_allclose(
        found, [*encoder.encode(["a"]), truth, *encoder.encode(["b"])], atol=1e-5
    )
    unit = encoder.set_params(normalize=True).encode(["".join(halves)])
    np.testing.assert_allclose(unit[0], truth / np.linalg.norm(truth), atol=1e-5)
    with pytest.warns(DvcosWarning, match="1 of 1 texts were cut to 93"):
        cut = encoder.set_params(max_length=93).encode(["".join(halves)])
    np.testing.assert_allclose(cut, encoder.encode(halves[:1]), atol=1e-5)
