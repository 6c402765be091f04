"""Three views of a text, each a row of about unit length.

bag       which n-grams it holds; its regression weighs them by each class's Naive Bayes ratios
words     sublinear TF-IDF of its single words
vectors   its document vector, less the mean
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from dvcos_jax.supervised.views.naive_bayes import presence
from dvcos_jax.text.columns import take_columns


class Views(NamedTuple):
    bag: sparse.csr_array
    words: sparse.csr_array
    vectors: np.ndarray

    def blank(self) -> np.ndarray:
        """The texts that no view sees anything in."""
        entries = np.diff(self.bag.indptr) + np.diff(self.words.indptr)
        return (entries == 0) & ~self.vectors.any(axis=1)


class Viewer(NamedTuple):
    """What the training texts settle about the views. A view that is left out has no columns."""

    bag_columns: np.ndarray  # of the vocabulary
    ratio_squares: np.ndarray  # the mean over the classes, which measures a bag's length; or 0
    word_columns: np.ndarray
    idf: np.ndarray
    centre: np.ndarray
    scale: np.ndarray  # `[1]`: what brings centred vectors to a mean length of 1

    def view(self, counts: sparse.csr_array, vectors: np.ndarray) -> Views:
        bag = presence(take_columns(counts, self.bag_columns))
        divide_rows(bag, np.sqrt(bag @ self.ratio_squares + _LEAST_SQUARED_LENGTH))
        words = take_columns(counts, self.word_columns)
        words.data = (1 + np.log(words.data)) * self.idf[words.indices]
        divide_rows(words, row_lengths(words))
        known = vectors.any(axis=1, keepdims=True)
        return Views(bag, words, known * (vectors - self.centre) * self.scale)


# A bag of n-grams that tell nothing has no length to divide by.
_LEAST_SQUARED_LENGTH = 1.0


def centre_and_scale(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    known = vectors[vectors.any(axis=1)]
    if not len(known):
        return np.zeros(vectors.shape[1], np.float32), np.zeros(1, np.float32)
    centre = known.mean(axis=0, dtype=np.float64).astype(np.float32)
    spread, length = (np.linalg.norm(v, axis=1).mean() for v in (known - centre, known))
    # Vectors that differ only by rounding tell nothing, and must not be magnified.
    return centre, np.array([1 / spread if spread > 1e-4 * length else 0], np.float32)


def row_lengths(rows: sparse.csr_array) -> np.ndarray:
    return np.sqrt(rows.power(2).sum(axis=1))


def divide_rows(rows: sparse.csr_array, divisors: np.ndarray) -> None:
    rows.data /= np.repeat(divisors, np.diff(rows.indptr))
