"""The `sgd` solver's input: shuffled (document, n-gram) pairs, each with its negatives."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.stats.sampling import DiscreteGuideTable

from dvcos_jax.docvec.backends import AnyArray
from dvcos_jax.docvec.solver import NOISE_EXPONENT

_CHUNK_PAIRS = 1 << 17


class Batch(NamedTuple):
    documents: AnyArray  # `[B]`
    ngrams: AnyArray  # `[B, 1 + K]`: the document's own, and then the negatives
    real: AnyArray  # `[B]`: 1, or 0 for padding


class Pairs:
    """A count of 2.3 gives two pairs an epoch, and a third in three epochs out of ten."""

    def __init__(
        self, counts: sparse.csr_array, negatives: int, batch_size: int, rng: np.random.Generator
    ) -> None:
        self._counts, self._negatives, self._batch_size = counts.data, negatives, batch_size
        self._rng = rng
        documents = np.repeat(np.arange(counts.shape[0], dtype=np.int32), np.diff(counts.indptr))
        # As one number each, pairs shuffle several times faster.
        cells = np.column_stack([documents, counts.indices.astype(np.int32, copy=False)])
        self._cells = cells.view(np.int64)[:, 0]
        totals = np.bincount(counts.indices, counts.data, counts.shape[1])
        self.chances = totals**NOISE_EXPONENT / np.sum(totals**NOISE_EXPONENT)
        lengths = counts.sum(axis=1).astype(np.float64)
        # How often one pair names each document, and each n-gram in either role.
        self.shares = lengths / lengths.sum(), totals / totals.sum() + negatives * self.chances
        self._noise = DiscreteGuideTable(self.chances, random_state=rng)

    def epoch(self) -> Iterator[tuple[Batch, int]]:
        """Chunks of batches, stacked to one shape, each with its number of real pairs."""
        repeats = self._counts.astype(np.int32)
        repeats += self._rng.random(len(repeats), np.float32) < self._counts % 1
        pairs = np.repeat(self._cells, repeats)
        del repeats
        self._rng.shuffle(pairs)
        shape = max(_CHUNK_PAIRS // self._batch_size, 1), self._batch_size
        size = shape[0] * shape[1]
        for start in range(0, len(pairs), size):
            own = pairs[start : start + size].view(np.int32).reshape(-1, 2)
            rows = np.zeros((size, 2 + self._negatives), np.int32)
            rows[: len(own), :2] = own
            rows[: len(own), 2:] = self._noise.rvs((len(own), self._negatives))
            real = np.asarray(np.arange(size) < len(own), np.float32)
            batches = rows.reshape(*shape, -1)
            yield Batch(batches[..., 0], batches[..., 1:], real.reshape(shape)), len(own)
