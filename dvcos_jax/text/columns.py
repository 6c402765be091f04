"""Selects columns of a matrix of counts."""

import numpy as np
from scipy import sparse

from dvcos_jax.common.threads import thread_map

_CHUNK = 1 << 18  # non-zeros; their temporaries stay in the cache


def take_columns(counts: sparse.csr_array, columns: np.ndarray) -> sparse.csr_array:
    """Returns `counts[:, columns]` for distinct columns. It uses every core, and SciPy only one."""
    place_of = np.full(counts.shape[1], -1, counts.indices.dtype)
    place_of[columns] = np.arange(len(columns))

    def take(start: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        places = place_of.take(counts.indices[start : start + _CHUNK])
        kept = np.flatnonzero(places >= 0)
        first, last = np.searchsorted(counts.indptr, [start, start + _CHUNK])
        offsets = np.searchsorted(kept, counts.indptr[first:last] - start)
        return counts.data[start:].take(kept), places.take(kept), offsets

    data, places, offsets = zip(*thread_map(take, range(0, counts.nnz + 1, _CHUNK)), strict=True)
    before = np.repeat(np.cumsum([0, *map(len, data[:-1])]), list(map(len, offsets)))
    indptr = (np.concatenate(offsets) + before).astype(counts.indptr.dtype)
    parts = np.concatenate(data), np.concatenate(places), indptr
    return sparse.csr_array(parts, shape=(counts.shape[0], len(columns)))
