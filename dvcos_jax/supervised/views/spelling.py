"""A basis through which known words share their weights, by their runs of letters.

Only the guesses behind the label weights use it, since a model reads letters through `LettersView`.
A checkpoint of format 1 is found by a hash of those weights, so these rules must not change.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count

import numpy as np
from scipy import sparse

from dvcos_jax.supervised.views.scaling import divide_rows, row_lengths

_RUNS = (3, 4, 5)
_LONGEST_WORD = 30
_OWN_SHARE = 0.3  # of a word's squared length, where it has runs in common with other words


def spellings(words: Sequence[str]) -> sparse.csr_array:
    """Returns unit rows `[words, words + runs]`: each word, and its runs that other words have."""
    number: dict[str, int] = defaultdict(count().__next__)
    rows = [[number[run] for run in _runs(word)] for word in words]
    offsets = np.cumsum([0, *map(len, rows)])
    indices = np.fromiter((i for row in rows for i in row), np.int32)
    runs = sparse.csr_array(
        (np.ones(len(indices), np.float32), indices, offsets), shape=(len(words), len(number))
    )
    runs = runs[:, np.flatnonzero(np.bincount(indices, minlength=len(number)) > 1)]
    divide_rows(runs, row_lengths(runs) / np.sqrt(1 - _OWN_SHARE))
    own = np.where(np.diff(runs.indptr) > 0, np.sqrt(_OWN_SHARE), 1)
    return sparse.hstack([sparse.diags_array(own), runs], format="csr", dtype=np.float32)


def _runs(word: str) -> list[str]:
    """Returns the word's runs of letters. Spaces mark its two ends."""
    edged = f" {word} " if len(word) <= _LONGEST_WORD else ""
    return sorted({edged[i : i + n] for n in _RUNS for i in range(len(edged) - n + 1)})
