"""Makes more texts from some, for a teacher to label: words are swapped, dropped and cut out.

A variant need not keep its text's meaning, since the teacher reads it anew.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice

import numpy as np

from dvcos_jax.data.tables import COLUMN_BREAK
from dvcos_jax.text.categories import CategoryColumns

_FOR_A_TEXT, _MOST_TEXTS, _MOST_WORDS = 8, 100_000, 700_000
_NEAR, _CANDIDATES, _MOST_SWAPPED = 10, 16_000, 20_000
_COMMON = 0.0025  # of all the words; such a word is swapped less often
_SWAPPED, _COMMON_SWAPPED, _DROPPED = 0.5, 0.1, 0.3
_WORD_STARTS = "\N{LATIN CAPITAL LETTER G WITH DOT ABOVE}\N{LOWER ONE EIGHTH BLOCK}"

WordTable = tuple[Mapping[str, int], np.ndarray]  # an encoder's tokens, and their vectors


def make_variants(
    texts: Sequence[str],
    columns: CategoryColumns,
    table: WordTable | None,
    rng: np.random.Generator,
) -> tuple[list[str], list[int]]:
    """Returns the variants, and the row of the text that each was made from."""
    counts = Counter(word for text in texts for word in text.casefold().split())
    common = [word for word, _ in counts.most_common(_MOST_SWAPPED)]
    near, often = {} if table is None else near_words(common, *table), _COMMON * counts.total()

    def swapped(word: str) -> str:
        others = near.get(plain := word.casefold())
        if others and rng.random() < (_COMMON_SWAPPED if counts[plain] > often else _SWAPPED):
            return others[rng.integers(len(others))]
        return word

    def varied(cell: str, kind: int) -> str:
        if len(words := cell.split()) > 1 and kind == 1:
            kept = rng.random(len(words)) > _DROPPED
            kept[rng.integers(len(words))] = True
            words = [word for word, stays in zip(words, kept, strict=True) if stays]
        elif kind == 2:
            size = max(int(rng.integers(2, 5)), len(words) // 4)
            start = rng.integers(max(len(words) - size, 0) + 1)
            words = words[start : start + size]
        return " ".join(map(swapped, words))

    found: dict[str, int] = {}
    known, words = set(texts), 0
    for turn in range(_FOR_A_TEXT):
        for row in rng.permutation(len(texts)).tolist():
            cells = enumerate(texts[row].split(COLUMN_BREAK))
            kind = (turn + row) % 3
            text = COLUMN_BREAK.join(
                x if at in columns.places else varied(x, kind) for at, x in cells
            )
            if text not in known and text not in found:
                found[text], words = row, words + len(text.split())
            if len(found) >= _MOST_TEXTS or words >= _MOST_WORDS:
                return list(found), list(found.values())
    return list(found), list(found.values())


def near_words(
    words: Sequence[str], ids: Mapping[str, int], vectors: np.ndarray
) -> dict[str, list[str]]:
    """Returns, for each word that is one token, the common whole words whose vectors are nearest.

    These teach a student words that its texts lack. Some tokenizers mark a word's start.
    """
    marks = tuple(m for m in _WORD_STARTS if 10 * sum(x[:1] == m for x in ids) > len(ids)) or ("",)
    whole: dict[str, int] = {}
    for token in sorted(ids, key=ids.__getitem__):
        word = token[len(marks[0]) :].casefold()
        if token.startswith(marks) and word.isalpha() and len(word) > 2:
            whole.setdefault(word, ids[token])
    candidates, wanted = list(islice(whole, _CANDIDATES)), [x for x in words if x in whole]
    if len(candidates) <= _NEAR or not wanted:
        return {}
    table = np.asarray(vectors, np.float32)
    mean = (others := table[[whole[word] for word in candidates]]).mean(axis=0)
    others = (others - mean) / np.maximum(np.linalg.norm(others - mean, axis=1), 1e-12)[:, None]
    near = {}
    for start in range(0, len(wanted), 1000):
        some = wanted[start : start + 1000]
        products = (table[[whole[word] for word in some]] - mean) @ others.T
        best = np.sort(np.argpartition(-products, _NEAR, axis=1)[:, : _NEAR + 1], axis=1)
        for word, row in zip(some, best.tolist(), strict=True):
            near[word] = [candidates[at] for at in row if candidates[at] != word]
    return near
