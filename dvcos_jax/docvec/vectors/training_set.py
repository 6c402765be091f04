"""The matrix that a solver trains on: each distinct text, by the n-grams that get a vector."""

import zlib
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dvcos_jax.docvec.vectors.embedding import weigh
from dvcos_jax.text.columns import take_columns
from dvcos_jax.text.folding import Folding
from dvcos_jax.text.ordering import Order
from dvcos_jax.text.stacking import stacked

_GROUP = 1 << 23  # non-zeros that are copied at a time


class TrainingSet(NamedTuple):
    counts: sparse.csr_array  # weighted
    columns: np.ndarray  # of the vocabulary
    weights: np.ndarray  # of those columns
    places: np.ndarray  # each text's row
    # A resumed run must match these three. They are exact, where the weights depend on the CPU.
    folding: Folding
    counts_checksum: int  # before the weights
    labels_checksum: int | None = None  # of what the weights were worked out from

    @classmethod
    def of(
        cls,
        counts: sparse.csr_array,
        order: Order,
        columns: np.ndarray,
        weights: np.ndarray,
        solver: str,
        folding: Folding,
    ) -> "TrainingSet":
        """Takes the `columns` of each distinct text's counts, and weights them.

        Many copies of a text would draw the n-grams to it, so each text has one row.
        """
        ends = np.cumsum(np.diff(counts.indptr)[order.firsts], dtype=np.int64)
        groups = np.split(order.firsts, np.searchsorted(ends, range(_GROUP, ends[-1], _GROUP)))
        sums = [0, 0, 0]

        def weighted(rows: np.ndarray) -> sparse.csr_array:
            part = take_columns(counts[rows], columns)
            lengths = np.diff(part.indptr)
            arrays = part.data, np.asarray(part.indices, np.int32), np.asarray(lengths, np.int32)
            sums[:] = [zlib.crc32(a.data, total) for a, total in zip(arrays, sums, strict=True)]
            return weigh(part, weights, solver)

        matrix = stacked(map(weighted, groups), len(columns), int(ends[-1]))
        checksum = zlib.crc32(repr(sums).encode())
        return cls(matrix, columns, weights, order.places, folding, checksum)
