"""What a task needs to label each word: the words' tokens, and the scores of their labels.

A word is read at one token: its first, after any marks that lead it. A text that is longer than
`max_length` is read in overlapping windows, and each word in the window that it is most central to.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from dvcos_jax.bert import BertTokenizer, Sequences
from dvcos_jax.common.metrics import class_scores
from dvcos_jax.data.records import as_text
from dvcos_jax.data.schemes import scheme_of
from dvcos_jax.data.words import labelled_words, words_of

_LEADING_MARKS = re.compile(r"( ?(?:[^\w\s]|_)+)([^\W_].*)", re.DOTALL)
_STRIDE = 0.75  # the most by which a window moves on, as a share of its width


@dataclass(frozen=True, eq=False)
class WordSequences(Sequences):
    """`Sequences`, one for each window of each text, that know where their words are read."""

    firsts: np.ndarray  # for each labelled word, its place in `ids`; or -1 if it was cut off


def tokenize_words(
    tokenizer: BertTokenizer, texts: Sequence[str], windowed: bool = True
) -> WordSequences:
    """Tokenizes each word on its own, and puts each window between the two special tokens.

    Models from before format 3 are not `windowed`. They cut a long text, and read a word at its
    very first token.
    """
    # Some tokenizers spell a word differently after a space.
    spaced = [[" " * bool(n) + word for n, word in enumerate(words_of(text))] for text in texts]
    parts = {word: _parted(word) if windowed else ("", word) for word in set(chain(*spaced))}
    (opening, closing), pieces = _pieces(tokenizer, set(chain(*parts.values())))

    width = tokenizer.max_length - 2
    ids: list[int] = []
    offsets, firsts, truncated = [0], [], []
    for text, words in zip(texts, spaced, strict=True):
        tokens: list[int] = []
        places = []
        for word in words:
            marks, rest = parts[word]
            tokens += pieces[marks]
            places.append(len(tokens))
            # A blank word, or one of characters that the tokenizer drops, still needs a token.
            tokens += pieces[rest] or [closing]
        starts = _window_starts(len(tokens), width) if windowed else np.zeros(1, int)
        read = np.array([places[number] for number in labelled_words(text)], int)
        window = np.searchsorted((starts[:-1] + starts[1:] + width) // 2, read, "right")
        within = read - starts[window]
        firsts.append(np.where(within < width, len(ids) + window * (width + 2) + 1 + within, -1))
        for start in starts:
            ids += [opening, *tokens[start : start + width], closing]
            offsets.append(len(ids))
            truncated.append(starts[-1] + width < len(tokens))
    return WordSequences(
        ids=np.array(ids, np.int32),
        type_ids=np.zeros(len(ids), np.int8),
        offsets=np.array(offsets),
        truncated=np.array(truncated, bool),
        max_length=tokenizer.max_length,
        pad_id=tokenizer.pad_id,
        firsts=np.concatenate([np.zeros(0, int), *firsts]),
    )


def _parted(word: str) -> tuple[str, str]:
    """Returns a word's leading marks, and the rest as if a space stood between the two.

    So `(Oslo` is read at the token of `Oslo`, though a tokenizer may spell it otherwise there.
    """
    match = _LEADING_MARKS.match(word)
    return (match[1], f" {match[2]}") if match else ("", word)


def _pieces(
    tokenizer: BertTokenizer, words: Iterable[str]
) -> tuple[list[int], dict[str, list[int]]]:
    """Returns the two special tokens, and the tokens of each word."""
    words = ["", *words]
    alone = tokenizer._with_prompt("")._encode(words)
    return alone.ids[:2].tolist(), {
        word: ids[1:-1].tolist()
        for word, ids in zip(words, np.split(alone.ids, alone.offsets[1:-1]), strict=True)
    }


def _window_starts(tokens: int, width: int) -> np.ndarray:
    """Spreads as few windows over the tokens as overlap enough, from the first to the last."""
    beyond = max(tokens - width, 0)
    moves = math.ceil(beyond / int(_STRIDE * width))
    return np.arange(moves + 1) * beyond // max(moves, 1)


def by_text(rows: Any, texts: Sequence[str]) -> list[Any]:
    """Cuts a list or an array with an item for each labelled word into one for each text."""
    ends = np.cumsum([0, *(len(labelled_words(text)) for text in texts)]).tolist()
    return [rows[ends[number] : ends[number + 1]] for number in range(len(texts))]


def entity_scores(
    truth: Sequence[Sequence[Any]], found: Sequence[Sequence[Any]], classes: Sequence[Any] = ()
) -> dict[str, Any]:
    """Scores each text's labels. An entity is right if its type, start and end all are.

    If the `classes`, by default the true labels, follow no scheme, only the words are scored.
    """
    scheme = scheme_of(classes or chain(*truth))

    def units(labels: Sequence[Any]) -> Iterable[tuple[str, int, int]]:
        if scheme:
            return scheme.entities(labels)
        return ((as_text(x), at, at + 1) for at, x in enumerate(labels) if x is not None)

    true, predicted = (
        {(text, *unit) for text, labels in enumerate(side) for unit in units(labels)}
        for side in (truth, found)
    )
    counts = [
        Counter(kind for _, kind, _, _ in side) for side in (true & predicted, true, predicted)
    ]
    overall = class_scores(*(count.total() for count in counts))
    words = list(zip(chain(*truth), chain(*found), strict=True))
    return {
        **{f"entity_{key}": overall[key] for key in ("f1", "precision", "recall") if scheme},
        "word_accuracy": sum(a == b for a, b in words) / max(len(words), 1),
        "documents": len(truth),
        "per_class": {
            kind: class_scores(*(count[kind] for count in counts))
            for kind in sorted(counts[1] | counts[2])
        },
    }
