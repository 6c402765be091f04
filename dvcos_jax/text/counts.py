"""Operations on sparse matrices of counts, which have a row for each text."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy import sparse

from dvcos_jax.runtime.jit import compiled
from dvcos_jax.runtime.resources import thread_stream

_CHUNK = 1 << 20  # non-zeros that one thread takes at a time
_MOST_IN_32_BITS = 2**31 - 1


def document_frequencies(counts: sparse.csr_array, rows: np.ndarray | None = None) -> np.ndarray:
    """Counts the rows that hold each column, among all of them or among some."""
    rows = np.arange(counts.shape[0]) if rows is None else rows
    return sum_holders(counts, rows, np.ones(len(rows), np.int32)).astype(np.int64)


def sum_holders(counts: sparse.csr_array, rows: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """Adds up, for each column, the `amounts` of those of the `rows` that hold it."""
    totals = np.zeros(counts.shape[1], amounts.dtype)
    _tally(counts.indptr, counts.indices, np.asarray(rows, np.int64), amounts, totals)
    return totals


@compiled
def _tally(
    offsets: np.ndarray,
    columns: np.ndarray,
    rows: np.ndarray,
    amounts: np.ndarray,
    totals: np.ndarray,
) -> None:
    for i in range(len(rows)):
        for j in range(np.uint64(offsets[rows[i]]), np.uint64(offsets[rows[i] + 1])):
            totals[np.uint32(columns[j])] += amounts[i]


def count_texts(ids: np.ndarray, offsets: np.ndarray, texts: np.ndarray, words: int) -> np.ndarray:
    """Counts the distinct texts that hold each id from 0 to under `words`.

    Row `i` is `ids[offsets[i]:offsets[i + 1]]`, and `texts` has one number for a text's copies.
    """
    totals = np.zeros(words, np.int64)
    offsets, texts = np.asarray(offsets, np.int64), np.asarray(texts, np.int64)  # for one kernel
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


def row_sums(counts: sparse.csr_array) -> np.ndarray:
    """Returns float64 sums. SciPy would widen all of a matrix's whole numbers at once."""
    blocks = row_blocks(counts, np.arange(counts.shape[0]))
    sums = thread_stream(lambda rows: counts[rows].sum(axis=1), blocks)
    return np.concatenate(list(sums), dtype=np.float64)


def row_norms(rows: sparse.csr_array) -> np.ndarray:
    return np.sqrt(rows.power(2).sum(axis=1))


def divide_rows(rows: sparse.csr_array, divisors: np.ndarray) -> None:
    """Divides each row by its number, in place."""
    rows.data /= np.repeat(divisors, np.diff(rows.indptr))


def stack_rows(
    parts: Iterable[sparse.csr_array], width: int, room: int, dtype: type = np.float32
) -> sparse.csr_array:
    """Stacks parts, best if their non-zeros fit in the `room`. Unused room takes no memory."""
    data: np.ndarray = np.empty(room, dtype)
    columns = np.empty(room, np.int32)
    offsets = [np.zeros(1, np.int64)]
    size = 0
    for part in parts:
        if size + part.nnz > len(data):
            data, columns = (np.resize(full, 2 * (size + part.nnz)) for full in (data, columns))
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
    take, blocks, room = plan_taking(counts, columns, np.arange(counts.shape[0]))
    return stack_rows(thread_stream(take, blocks), len(columns), room)


def row_blocks(counts: sparse.csr_array, rows: np.ndarray) -> list[np.ndarray]:
    """Splits the rows into blocks, each for one thread, whose copies need no fresh memory."""
    totals = np.cumsum(np.diff(counts.indptr)[rows], dtype=np.int64)
    cuts = np.unique(totals.searchsorted(range(_CHUNK, int(totals.max(initial=0)), _CHUNK)))
    return np.split(rows, cuts[cuts > 0])


def plan_taking(
    counts: sparse.csr_array, columns: np.ndarray, rows: np.ndarray
) -> tuple[Callable[[np.ndarray], sparse.csr_array], list[np.ndarray], int]:
    """Returns a function that takes the columns of a block of rows, the blocks, and their room."""
    place_of = np.full(counts.shape[1], -1, np.int32)
    place_of[columns] = np.arange(len(columns), dtype=np.int32)
    offsets = counts.indptr.astype(np.int64)
    entries = np.asarray(counts.indices, np.int32), np.asarray(counts.data, np.float32)
    lengths = np.diff(offsets)

    def take(block: np.ndarray) -> sparse.csr_array:
        ends, room = np.zeros(len(block) + 1, np.int32), lengths[block].sum()
        places, data = np.empty(room, np.int32), np.empty(room, np.float32)
        _take(block, offsets, *entries, place_of, ends, places, data)
        return sparse.csr_array((data, places, ends), shape=(len(block), len(columns)))

    rows = np.asarray(rows, np.int64)
    return take, row_blocks(counts, rows), int(lengths[rows].sum())


@compiled
def _take(
    rows: np.ndarray,
    offsets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    place_of: np.ndarray,
    ends: np.ndarray,
    places: np.ndarray,
    data: np.ndarray,
) -> None:
    """Copies the kept entries. One that is not kept is overwritten, which needs no branch."""
    at = np.uint64(0)
    for i in range(len(rows)):
        first, stop = at, at + np.uint64(offsets[rows[i] + 1] - offsets[rows[i]])
        start = np.uint64(offsets[rows[i]]) - first
        for j in range(first, stop):  # A loop of its own lets many reads wait for memory at once.
            places[j] = place_of[np.uint32(columns[start + j])]
        for j in range(first, stop):
            place = places[j]
            places[at], data[at] = place, values[start + j]
            at += np.uint64(place >= 0)
        ends[i + 1] = at
