"""Makes one vocabulary of two, or a smaller one of one."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress

import numpy as np

from dvcos_jax.text.vocabulary import Vocabulary


def united(first: Vocabulary, second: Vocabulary) -> tuple[Vocabulary, np.ndarray]:
    """Returns the n-grams of both under the first's rules, and the new columns of the first's.

    The first's words keep their ids. One that is hidden there is spelt out if the second has it.
    """
    words, ids = list(first.words), []
    for word in second.words:
        ids.append(len(words) if (known := first.word_id(word)) < 0 else known)
        words[ids[-1] : ids[-1] + 1] = [word]
    both = first, second
    columns = [np.empty(len(vocabulary), np.int64) for vocabulary in both]
    columns[0][: len(first.words)] = range(len(first.words))
    columns[1][: len(second.words)] = ids
    keys = np.arange(len(words), dtype=np.int64)
    for spans in zip(*map(_longer, both), strict=True):
        renumbered = [
            _renumbered(vocabulary.keys[span], len(vocabulary.words), own, len(words))
            for vocabulary, span, own in zip(both, spans, columns, strict=True)
        ]
        merged = np.sort(np.concatenate(renumbered), kind="stable")
        merged = merged[np.diff(merged, prepend=-1) > 0]
        for span, own, new_keys in zip(spans, columns, renumbered, strict=True):
            own[span] = len(keys) + np.searchsorted(merged, new_keys)
        keys = np.concatenate([keys, merged])
    return replace(first, words=words, keys=keys), columns[0]


def pruned(vocabulary: Vocabulary, wanted: np.ndarray) -> tuple[Vocabulary, np.ndarray]:
    """Keeps the `wanted` columns, and the shorter n-grams within them, which lead to them.

    It also returns each old column's new one, which means nothing for a column that is gone.
    """
    width = len(vocabulary.words)
    prefixes, lasts = np.divmod(vocabulary.keys, width)
    prefixes -= 1
    spans = list(_longer(vocabulary))
    suffixes = lasts.copy()  # each n-gram without its first word
    for span in spans[1:]:
        keys = (1 + suffixes[prefixes[span]]) * width + lasts[span]
        suffixes[span] = np.searchsorted(vocabulary.keys, keys)
    kept = np.zeros(len(vocabulary), bool)
    kept[wanted] = True
    for span in reversed(spans):
        kept[prefixes[span][kept[span]]] = True
        kept[suffixes[span][kept[span]]] = True
    columns = np.cumsum(kept) - 1
    words = list(compress(vocabulary.words, kept))
    longer = _renumbered(vocabulary.keys[width:][kept[width:]], width, columns, len(words))
    keys = np.concatenate([np.arange(len(words), dtype=np.int64), longer])
    return replace(vocabulary, words=words, keys=keys), columns


def _longer(vocabulary: Vocabulary) -> Iterator[slice]:
    """Yields the columns of the n-grams of two words, then of three, and so on."""
    start = width = len(vocabulary.words)
    for _ in range(1, vocabulary.order):
        stop = int(np.searchsorted(vocabulary.keys, (1 + start) * width))
        yield slice(start, stop)
        start = stop


def _renumbered(keys: np.ndarray, width: int, columns: np.ndarray, new_width: int) -> np.ndarray:
    """Rewrites longer n-grams' keys, given the new `columns` of their prefixes and words."""
    prefixes, lasts = np.divmod(keys, width)
    return (1 + columns[prefixes - 1]) * new_width + columns[lasts]
