"""The matrix that a solver trains on: each distinct text, by the n-grams that get a vector."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from dvcos_jax.docvec.embedding import weigh
from dvcos_jax.text.columns import take_columns
from dvcos_jax.text.ordering import Order
from dvcos_jax.text.stacking import stacked

_GROUP = 1 << 23  # non-zeros that are copied at a time


class TrainingSet(NamedTuple):
    counts: sparse.csr_array  # weighted
    columns: np.ndarray  # of the vocabulary
    weights: np.ndarray  # of those columns
    places: np.ndarray  # each text's row

    @classmethod
    def of(
        cls,
        counts: sparse.csr_array,
        order: Order,
        columns: np.ndarray,
        weights: np.ndarray,
        solver: str,
    ) -> "TrainingSet":
        """Many copies of a text would draw the n-grams to it, so each text has one row."""
        ends = np.cumsum(np.diff(counts.indptr)[order.firsts], dtype=np.int64)
        groups = np.split(order.firsts, np.searchsorted(ends, range(_GROUP, ends[-1], _GROUP)))
        parts = (weigh(take_columns(counts[rows], columns), weights, solver) for rows in groups)
        return cls(stacked(parts, len(columns), int(ends[-1])), columns, weights, order.places)
