"""Operations on sparse matrices of counts, which have a row for each text."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
from scipy import sparse

from dvcos_jax.runtime.jit import compiled
from dvcos_jax.runtime.resources import thread_map

_CHUNK = 1 << 20  # non-zeros that one thread takes at a time
_MOST_IN_32_BITS = 2**31 - 1


def document_frequencies(counts: sparse.csr_array) -> np.ndarray:
    """Counts the rows that hold each column."""
    frequencies = np.zeros(counts.shape[1], np.int64)
    np.add.at(frequencies, counts.indices, 1)  # bincount would copy the indices to 64 bits
    return frequencies


def count_texts(ids: np.ndarray, offsets: np.ndarray, texts: np.ndarray, words: int) -> np.ndarray:
    """Counts the distinct texts that hold each id from 0 to under `words`.

    Row `i` is `ids[offsets[i]:offsets[i + 1]]`, and `texts` has one number for a text's copies.
    """
    totals = np.zeros(words, np.int64)
    _add_texts(ids, offsets, np.argsort(texts), texts, totals, np.full(words, -1))
    return totals


@compiled
def _add_texts(
    ids: np.ndarray,
    offsets: np.ndarray,
    rows: np.ndarray,
    texts: np.ndarray,
    totals: np.ndarray,
    last_text: np.ndarray,
) -> None:
    for row in rows:
        for word in ids[offsets[row] : offsets[row + 1]]:
            if 0 <= word < len(totals) and last_text[word] != texts[row]:
                totals[word] += 1
                last_text[word] = texts[row]


def binarize(counts: sparse.csr_array) -> sparse.csr_array:
    """Returns the matrix with ones in place of the counts."""
    return sparse.csr_array(
        (np.ones_like(counts.data), counts.indices, counts.indptr), shape=counts.shape
    )


def row_norms(rows: sparse.csr_array) -> np.ndarray:
    return np.sqrt(rows.power(2).sum(axis=1))


def divide_rows(rows: sparse.csr_array, divisors: np.ndarray) -> None:
    """Divides each row by its number, in place."""
    rows.data /= np.repeat(divisors, np.diff(rows.indptr))


def stack_rows(parts: Iterable[sparse.csr_array], width: int, room: int) -> sparse.csr_array:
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


def take_columns(counts: sparse.csr_array, columns: np.ndarray) -> sparse.csr_array:
    """Returns `counts[:, columns]` for distinct columns, on every core."""
    # For 400,000 of the million n-grams of 25,000 IMDB reviews, this takes 256 ms of CPU time,
    # which the cores share, and SciPy 172 ms on one core. For 32 reviews, it is 2.6 ms against 10.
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
