from collections import Counter
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer

from dvcos_jax.classifier.typos import TokenizedTexts
from dvcos_jax.data.tables import COLUMN_BREAK
from dvcos_jax.text import vocabulary as module
from dvcos_jax.text import word_ids
from dvcos_jax.text.tokenizer import tokenize
from dvcos_jax.text.vocabulary import (
    Vocabulary,
    build_vocabulary,
    merge_vocabularies,
    prune_vocabulary,
)


def corpora(letters):
    return st.lists(st.lists(st.sampled_from(letters), max_size=12).map(" ".join), max_size=12)


def plain_count(text, order):
    words = text.split()
    starts = [(i, n) for n in range(1, order + 1) for i in range(len(words) - n + 1)]
    return Counter(tuple(words[i : i + n]) for i, n in starts)


def by_name(vocabulary, counts):
    return [{vocabulary.ngram(c): row[c] for c in row.nonzero()[0]} for row in counts.toarray()]


@pytest.mark.parametrize("bits", [63, 0], ids=["packed", "too wide to pack"])
@given(corpora("abc"), corpora("abcd"), st.integers(1, 5), st.integers(1, 3), st.integers(1, 40))
def test_counts_equal_a_plain_count(bits, texts, new, order, threshold, chunk):
    documents = Counter(ngram for text in texts for ngram in plain_count(text, order))
    kept = {ngram for ngram, n in documents.items() if n >= threshold}

    def expected(texts):
        return [{g: n for g, n in plain_count(t, order).items() if g in kept} for t in texts]

    with mock.patch.multiple(module, _CHUNK_TOKENS=chunk, _PACKED_BITS=bits, _STRIDE=2):
        vocabulary, counts = build_vocabulary(texts, order, threshold)
        assert len(vocabulary) == len(kept)
        assert by_name(vocabulary, counts) == expected(texts)
        assert by_name(vocabulary, vocabulary.count(new)) == expected(new)


@given(
    corpora("abcdef"), st.integers(1, 4), st.integers(1, 3), st.integers(1, 30), st.integers(1, 40)
)
def test_a_bounded_vocabulary_is_that_of_the_lowest_threshold_that_fits(
    texts, order, least, most, size
):
    documents = Counter(ngram for text in texts for ngram in plain_count(text, order))
    passing = {g: n for g, n in documents.items() if len(g) == 1 or n >= least}
    needed = next(t for t in range(1, 20) if sum(n >= t for n in passing.values()) <= most)
    expected = [
        {g: n for g, n in plain_count(text, order).items() if passing.get(g, 0) >= needed}
        for text in texts
    ]
    with (
        mock.patch.object(word_ids, "_GROUP_CHARACTERS", size),
        mock.patch.multiple(module, _CHUNK_TOKENS=size, _CHUNKS_BETWEEN_TRIMS=2),
    ):
        vocabulary, counts = build_vocabulary(texts, order, least, 1, most=most)
        assert by_name(vocabulary, counts) == expected
        assert by_name(vocabulary, vocabulary.count(texts)) == expected
    assert vocabulary.raised_threshold == (needed if needed > 1 else 0)


@given(st.lists(corpora("abcd").filter(len), max_size=5), st.integers(1, 4))
def test_no_ngram_crosses_columns_and_coverage_is_the_known_share(rows, order):
    vocabulary, _ = build_vocabulary(["a b c a a b b"], order, 1)
    texts = list(map(COLUMN_BREAK.join, rows))
    counts, shares = vocabulary.count(texts), TokenizedTexts.of(texts, vocabulary).known_shares
    known = plain_count("a b c a a b b", order)
    for columns, found, share in zip(rows, by_name(vocabulary, counts), shares, strict=True):
        every = sum((plain_count(column, order) for column in columns), Counter())
        assert found == {ngram: n for ngram, n in every.items() if ngram in known}
        assert np.isclose(share * every.total(), sum(found.values()))


@given(corpora("abcd"), st.integers(1, 4), st.integers(1, 40))
def test_positions_name_the_known_ngrams_that_start_at_each_token(texts, order, chunk):
    vocabulary, _ = build_vocabulary(["a b c a a b b"], order, 1)
    known = plain_count("a b c a a b b", order)
    with mock.patch.object(module, "_CHUNK_TOKENS", chunk):
        columns, offsets = vocabulary.positions(texts)
    assert np.diff(offsets).tolist() == [len(text.split()) for text in texts]
    for words, start in zip(map(str.split, texts), offsets, strict=False):
        for i, n in np.ndindex(len(words), order):
            ngram, column = tuple(words[i : i + n + 1]), columns[start + i, n]
            expected = ngram if ngram in known and len(ngram) > n else None
            assert (vocabulary.ngram(column) if column >= 0 else None) == expected


def test_counts_equal_scikit_learns_on_real_text(docstrings):
    vocabulary, counts = build_vocabulary(docstrings.train.texts, 3, 2)
    peer = CountVectorizer(
        tokenizer=tokenize, token_pattern=None, lowercase=False, ngram_range=(1, 3), min_df=2
    )
    theirs = peer.fit_transform(docstrings.train.texts)
    columns = [peer.vocabulary_[" ".join(vocabulary.ngram(c))] for c in range(len(vocabulary))]
    assert len(columns) == theirs.shape[1]
    assert (theirs[:, columns] != counts).nnz == 0
    new = docstrings.test.texts
    assert (peer.transform(new)[:, columns] != vocabulary.count(new)).nnz == 0


def test_the_end_of_a_long_text_counts():
    vocabulary, _ = build_vocabulary(["a b"], 2, 1)
    counts = vocabulary.count(["a " * 300_000 + "b"])
    assert by_name(vocabulary, counts) == [{("a",): 300_000, ("b",): 1, ("a", "b"): 1}]


def test_keys_hold_past_32_bits():
    words = [f"w{i:06}" for i in range(100_000)]
    bigram = (99_999 + 1) * 100_000 + 99_998
    vocabulary = Vocabulary(words, np.append(np.arange(100_000), bigram), order=2)
    assert vocabulary.count(["w099999 w099998"]).indices.tolist() == [99_998, 99_999, 100_000]
    assert vocabulary.ngram(100_000) == ("w099999", "w099998")


CORPORA = st.lists(st.text("abcd", min_size=1, max_size=8).map(" ".join), min_size=1, max_size=4)


def names(vocabulary):
    return [vocabulary.ngram(column) for column in range(len(vocabulary))]


@given(CORPORA, CORPORA, st.integers(1, 4))
def test_a_union_is_the_vocabulary_of_both_corpora(some, others, order):
    first, second, both = (build_vocabulary(t, order, 1)[0] for t in (some, others, some + others))
    union, columns = merge_vocabularies(first, second)
    assert sorted(names(union)) == sorted(names(both))
    same = [names(union).index(ngram) for ngram in names(both)]
    assert (union.count(some + others)[:, same] != both.count(some + others)).nnz == 0
    assert [union.ngram(column) for column in columns] == names(first)


@given(CORPORA, st.integers(1, 4), st.integers(0, 99))
def test_a_pruned_vocabulary_counts_its_ngrams_as_before(texts, order, seed):
    whole, counts = build_vocabulary(texts, order, 1)
    wanted = np.random.default_rng(seed).permutation(len(whole))[:3]
    small, columns = prune_vocabulary(whole, wanted)
    assert (small.count(texts)[:, columns[wanted]] != counts[:, wanted]).nnz == 0
    ngrams = [whole.ngram(column) for column in wanted]
    parts = {g[i:j] for g in ngrams for j in range(len(g) + 1) for i in range(j)}
    assert set(names(small)) == parts
