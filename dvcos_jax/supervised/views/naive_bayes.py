"""Naive Bayes log-count ratios (Wang and Manning 2012), which weight the bag and the vectors."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from dvcos_jax.supervised.linear.logistic import LANES
from dvcos_jax.text.vocabulary import document_frequencies


def presence(counts: sparse.csr_array) -> sparse.csr_array:
    """Ones in place of the counts."""
    return sparse.csr_array(
        (np.ones_like(counts.data), counts.indices, counts.indptr), shape=counts.shape
    )


class Ratios:
    """`r = log(p / s + a) - log(q / (1 - s) + a)` for each n-gram and class, against the rest.

    `p` and `q` count the texts inside and outside the class that hold the n-gram, and `s` is the
    class's share of all such counts. For two equal classes, `a = 2` is the usual add-one
    smoothing. Adding one to the counts of a small class would drown them.
    """

    def __init__(
        self,
        counts: sparse.csr_array,
        members: sparse.csr_array,
        a: float,
        text_weights: np.ndarray | None = None,
    ) -> None:
        holders, everywhere = presence(counts), document_frequencies(counts)
        if text_weights is not None:
            holders.data *= np.repeat(text_weights, np.diff(holders.indptr))
            everywhere = holders.T @ np.ones(len(text_weights), np.float32)
        self._holders, self._members, self._a = holders.T, members.tocsc(), a
        self._everywhere = everywhere.astype(np.float32)[:, None]
        self.blocks = [slice(c, c + LANES) for c in range(0, members.shape[1], LANES)]

    def of(self, block: slice) -> np.ndarray:
        """`[n-grams, the block's classes]`. All classes at once could take gigabytes."""
        p = self._holders @ self._members[:, block].toarray()
        inside, total = p.sum(axis=0, dtype=np.float64), self._everywhere.sum(dtype=np.float64)
        share = np.asarray((inside + 1) / (total + 2), np.float32)
        share = np.minimum(share, np.float32(1 - 1e-6))
        return np.log((p / share + self._a) / ((self._everywhere - p) / (1 - share) + self._a))

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.of, self.blocks)


def largest_ratios(
    counts: sparse.csr_array, members: sparse.csr_array, text_weights: np.ndarray | None = None
) -> np.ndarray:
    """Each n-gram's largest `|r|` over the classes."""
    largest = np.zeros(counts.shape[1], np.float32)
    for ratios in Ratios(counts, members, 2, text_weights):
        np.maximum(largest, np.abs(ratios).max(axis=1), out=largest)
    return largest
