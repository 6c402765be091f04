import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dvcos_jax.text.vocabulary import build_vocabulary, pruned, united

corpora = st.lists(st.text("abcd", min_size=1, max_size=8).map(" ".join), min_size=1, max_size=4)


def names(vocabulary):
    return [vocabulary.ngram(column) for column in range(len(vocabulary))]


@given(corpora, corpora, st.integers(1, 4))
def test_a_union_is_the_vocabulary_of_both_corpora(some, others, order):
    first, second, both = (build_vocabulary(t, order, 1)[0] for t in (some, others, some + others))
    union, columns = united(first, second)
    assert sorted(names(union)) == sorted(names(both))
    same = [names(union).index(ngram) for ngram in names(both)]
    assert (union.count(some + others)[:, same] != both.count(some + others)).nnz == 0
    assert [union.ngram(column) for column in columns] == names(first)


@given(corpora, st.integers(1, 4), st.integers(0, 99))
def test_a_pruned_vocabulary_counts_its_ngrams_as_before(texts, order, seed):
    whole, counts = build_vocabulary(texts, order, 1)
    wanted = np.random.default_rng(seed).permutation(len(whole))[:3]
    small, columns = pruned(whole, wanted)
    assert (small.count(texts)[:, columns[wanted]] != counts[:, wanted]).nnz == 0
    ngrams = [whole.ngram(column) for column in wanted]
    parts = {g[i:j] for g in ngrams for j in range(len(g) + 1) for i in range(j)}
    assert set(names(small)) == parts
