"""Counts the n-grams of a single text, without the fixed costs of `Vocabulary.count`."""

import numpy as np

from dvcos_jax.common.compiling import compiled
from dvcos_jax.text.tokenizer import BREAK, UNKNOWN
from dvcos_jax.text.vocabulary import Vocabulary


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
