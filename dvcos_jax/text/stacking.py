"""Builds a matrix of counts from its parts, without ever holding it twice."""

from collections.abc import Iterable

import numpy as np
from scipy import sparse

_MOST_IN_32_BITS = 2**31 - 1


def stacked(parts: Iterable[sparse.csr_array], width: int, room: int) -> sparse.csr_array:
    """Stacks parts that have at most `room` non-zeros in all. Unused room takes no memory."""
    data = np.empty(room, np.float32)
    columns = np.empty(room, np.int32)
    offsets = [np.zeros(1, np.int64)]
    size = 0
    for part in parts:
        data[size : size + part.nnz] = part.data
        columns[size : size + part.nnz] = part.indices
        offsets.append(size + part.indptr[1:].astype(np.int64))
        size += part.nnz
    index = np.int32 if size <= _MOST_IN_32_BITS else np.int64  # SciPy has one type for both
    indptr = np.concatenate(offsets).astype(index)
    indices = np.asarray(columns[:size], index)
    return sparse.csr_array((data[:size], indices, indptr), shape=(len(indptr) - 1, width))
