"""Builds a matrix of counts from its parts, without ever holding it twice."""

from collections.abc import Iterable

import numpy as np
from scipy import sparse

_MOST_IN_32_BITS = 2**31 - 1


def stacked(parts: Iterable[sparse.csr_array], width: int, room: int) -> sparse.csr_array:
    """`vstack`, for parts with at most `room` non-zeros in all. Unused room takes no memory."""
    data, columns = np.empty(room, np.float32), np.empty(room, np.int32)
    offsets, size = [np.zeros(1, np.int64)], 0
    for part in parts:
        data[size : size + part.nnz], columns[size : size + part.nnz] = part.data, part.indices
        offsets.append(size + part.indptr[1:].astype(np.int64))
        size += part.nnz
    index = np.int32 if size <= _MOST_IN_32_BITS else np.int64  # SciPy has one type for both
    indptr, indices = np.concatenate(offsets).astype(index), np.asarray(columns[:size], index)
    return sparse.csr_array((data[:size], indices, indptr), shape=(len(indptr) - 1, width))
