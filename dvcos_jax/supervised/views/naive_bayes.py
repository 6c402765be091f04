"""Naive Bayes log-count ratios (Wang and Manning 2012), which weight the bag and the vectors."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse

from dvcos_jax.common.threads import cores, thread_map
from dvcos_jax.supervised.targets import Targets, class_blocks
from dvcos_jax.text.vocabulary import document_frequencies


def presence(counts: sparse.csr_array) -> sparse.csr_array:
    """Returns the matrix with ones in place of the counts."""
    return sparse.csr_array(
        (np.ones_like(counts.data), counts.indices, counts.indptr), shape=counts.shape
    )


class Ratios:
    """`r = log(p / s + a) - log(q / (1 - s) + a)` for each n-gram and class, against the rest.

    `p` and `q` count the texts inside and outside the class that hold the n-gram, and `s` is the
    class's share of all such counts. For two equal classes, `a = 2` is the usual add-one
    smoothing. Adding one to the counts of a small class would drown them.

    All classes at once could take gigabytes, so the ratios come a block of classes at a time.
    """

    def __init__(self, counts: sparse.csr_array, targets: Targets, a: float) -> None:
        holders = presence(counts)
        if targets.weights is None:
            everywhere = document_frequencies(counts)
        else:
            holders.data *= np.repeat(targets.weights, np.diff(holders.indptr))
            everywhere = holders.T @ np.ones(len(targets.weights), np.float32)
        self._holders = holders
        self._everywhere = everywhere.astype(np.float32)[:, None]
        self._members = targets.members.tocsc()
        self._a = a

    def of(self, block: slice) -> np.ndarray:
        """Returns the ratios `[n-grams, the block's classes]`."""
        p = (self._members[:, block].T @ self._holders).T.toarray(order="C")
        q = self._everywhere - p
        inside = p.sum(axis=0, dtype=np.float64)
        total = self._everywhere.sum(dtype=np.float64)
        share = np.asarray((inside + 1) / (total + 2), np.float32)
        share = np.minimum(share, np.float32(1 - 1e-6))
        return np.log((p / share + self._a) / (q / (1 - share) + self._a))

    def summaries(self, summarise: Callable[[np.ndarray], np.ndarray]) -> Iterator[np.ndarray]:
        """Yields the function of each block's ratios in turn. Each core takes one block."""
        blocks = class_blocks(self._members.shape[1])
        for first in range(0, len(blocks), cores()):
            some = blocks[first : first + cores()]
            yield from thread_map(lambda block: summarise(self.of(block)), some)


def largest_ratios(counts: sparse.csr_array, targets: Targets) -> np.ndarray:
    """Returns each n-gram's largest `|r|` over the classes."""
    largest = np.zeros(counts.shape[1], np.float32)
    for own in Ratios(counts, targets, a=2).summaries(lambda ratios: np.abs(ratios).max(axis=1)):
        np.maximum(largest, own, out=largest)
    return largest
