import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dvcos_jax.data.tables import COLUMN_BREAK
from dvcos_jax.text.counts import count_one
from dvcos_jax.text.tokenizer import words_by_column
from dvcos_jax.text.vocabulary import build_vocabulary

TEXTS = st.text(alphabet=f"abc é'.  \n{COLUMN_BREAK}", max_size=40)


@given(st.lists(TEXTS, max_size=5), TEXTS, st.integers(1, 4))
def test_one_texts_counts_are_its_row_in_a_batch(corpus, other, order):
    vocabulary, _ = build_vocabulary([*corpus, "a b a b"], order, 1)
    texts = [*corpus, other]
    for text, expected in zip(texts, vocabulary.count(texts).toarray(), strict=True):
        columns, counts = count_one(vocabulary, words_by_column(text, None, vocabulary.folding))
        np.testing.assert_array_equal(columns, np.flatnonzero(expected))
        np.testing.assert_array_equal(counts, expected[columns])
