"""Selects columns of a matrix of counts."""

from itertools import pairwise

import numpy as np
from scipy import sparse

from dvcos_jax.common.compiling import compiled
from dvcos_jax.common.threads import thread_map

_CHUNK = 1 << 20  # non-zeros that one thread takes at a time


class ColumnTaker:
    """Does `take_columns` for one row at a time, from a table that it builds once."""

    def __init__(self, columns: np.ndarray) -> None:
        self._place_of = _places_among(columns, int(columns.max(initial=-1)) + 2)

    def __call__(self, columns: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        places = self._place_of.take(columns, mode="clip")
        is_kept = places >= 0
        return places[is_kept], counts[is_kept]


def take_columns(counts: sparse.csr_array, columns: np.ndarray) -> sparse.csr_array:
    """Returns `counts[:, columns]` for distinct columns. It uses every core, and SciPy only one."""
    place_of = _places_among(columns, counts.shape[1])
    offsets = counts.indptr.astype(np.int64)
    cuts = np.searchsorted(offsets, np.arange(_CHUNK, counts.nnz, _CHUNK))
    spans = list(pairwise([0, *cuts.tolist(), counts.shape[0]]))
    ends = np.zeros_like(offsets)

    def copy(span: tuple[int, int]) -> None:
        _take(*span, offsets, counts.indices, counts.data, place_of, ends, places, data)

    places, data = np.empty(0, counts.indices.dtype), np.empty(0, counts.dtype)
    thread_map(copy, spans)
    np.cumsum(ends, out=ends)
    places, data = np.empty(ends[-1], counts.indices.dtype), np.empty(ends[-1], counts.dtype)
    if len(places):
        thread_map(copy, spans)
    parts = data, places, ends.astype(counts.indptr.dtype)
    return sparse.csr_array(parts, shape=(counts.shape[0], len(columns)))


def _places_among(columns: np.ndarray, width: int) -> np.ndarray:
    """Returns the place of each of `width` columns among these `columns`, or -1 if it has none."""
    place_of = np.full(width, -1, np.int32)
    place_of[columns] = np.arange(len(columns), dtype=np.int32)
    return place_of


@compiled
def _take(
    first: int,
    last: int,
    offsets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    place_of: np.ndarray,
    ends: np.ndarray,
    places: np.ndarray,
    data: np.ndarray,
) -> None:
    """Copies the kept entries of some rows. Given no room, it counts each row's into `ends`."""
    for row in range(first, last):
        if len(places) == 0:
            kept = 0
            for j in range(offsets[row], offsets[row + 1]):
                kept += place_of[columns[j]] >= 0
            ends[row + 1] = kept
            continue
        j, at, end = offsets[row], ends[row], ends[row + 1]
        while at < end:  # An entry that is not kept is overwritten, which needs no branch.
            place = place_of[columns[j]]
            places[at], data[at] = place, values[j]
            at += place >= 0
            j += 1
