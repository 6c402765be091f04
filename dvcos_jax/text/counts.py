"""Selects columns of a matrix of counts."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dvcos_jax.runtime.jit import compiled
from dvcos_jax.runtime.resources import thread_map
from dvcos_jax.text.tokenizer import BREAK, UNKNOWN
from dvcos_jax.text.vocabulary import Vocabulary

# FROM text.columns:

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


# FROM text.ordering: Sorts texts, so that a model does not depend on their order, and finds the
# copies among them.

_HEAD = 64  # characters


class Order(NamedTuple):
    firsts: np.ndarray  # the first row of each distinct text, sorted by text
    places: np.ndarray  # each row's place among those


def order_of(texts: Sequence[str]) -> Order:
    """Sorts the texts by their first characters, and then each group that begins alike in full.

    So a corpus that waits on disk is never all in memory.
    """
    head_of = [text[:_HEAD] for text in texts].__getitem__
    firsts: list[int] = []
    places = [0] * len(texts)
    for _, alike in groupby(sorted(range(len(texts)), key=head_of), head_of):
        copies = defaultdict(list)
        for row in alike:
            copies[texts[row]].append(row)
        for _, rows in sorted(copies.items()):
            for row in rows:
                places[row] = len(firsts)
            firsts.append(rows[0])
    return Order(np.array(firsts, int), np.array(places, int))


# FROM text.one_text: Counts the n-grams of a single text, without the fixed costs of
# `Vocabulary.count`.


def count_one(vocabulary: Vocabulary, by_column: list[list[str]]) -> tuple[np.ndarray, np.ndarray]:
    """Returns a text's row of counts, as its columns and their values, from its columns' words."""
    ids: list[int] = []
    for words in by_column:
        ids += map(vocabulary.word_id, words)
        ids.append(BREAK)
    found = np.empty((vocabulary.order, len(ids)), np.int64)
    found[0] = ids
    _look_up(vocabulary.keys, len(vocabulary.words), found)
    columns = np.sort(found, axis=None)
    counts = np.empty(len(columns), np.float32)
    distinct = _count_runs(columns, counts)
    return columns[:distinct], counts[:distinct]


@compiled
def _look_up(keys: np.ndarray, words: int, found: np.ndarray) -> None:
    """Fills in the column of the n-gram that starts at each token: `[orders, tokens]`.

    All the tokens' binary searches take each step together, so they wait for memory together.
    """
    wanted = np.empty(found.shape[1], np.int64)
    for order in range(1, len(found)):
        places = found[order]
        for i in range(len(places)):
            prefix, last = found[order - 1, i], found[0, min(i + order, len(places) - 1)]
            wanted[i] = (prefix + 1) * words + last if prefix >= 0 and last >= 0 else UNKNOWN
            places[i] = 0
        left = len(keys)
        while left > 1:
            half = left // 2
            for i in range(len(places)):
                places[i] += half * (keys[places[i] + half] <= wanted[i])
            left -= half
        for i in range(len(places)):
            if keys[places[i]] != wanted[i]:
                places[i] = UNKNOWN


@compiled
def _count_runs(columns: np.ndarray, counts: np.ndarray) -> int:
    """Moves each known one of the sorted `columns` to the front, once, and says how many."""
    distinct = 0
    for column in columns:
        if distinct and column == columns[distinct - 1]:
            counts[distinct - 1] += 1
        elif column >= 0:
            columns[distinct], counts[distinct] = column, 1
            distinct += 1
    return distinct
