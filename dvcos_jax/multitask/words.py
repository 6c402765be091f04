"""What a task needs to label each word: the words' tokens, and the scores of its entities.

A text's words are the pieces between its white space. A word is read at its first token.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from dvcos_jax.bert import BertTokenizer, Sequences
from dvcos_jax.common.metrics import class_scores

_OUTSIDE = "O"
_PREFIXES = ("B-", "I-", "E-", "S-")


@dataclass(frozen=True, eq=False)
class WordSequences(Sequences):
    """`Sequences` that know where their words start."""

    firsts: np.ndarray  # for each word of each text, its place in `ids`; or -1 if it was cut off


def tokenize_words(tokenizer: BertTokenizer, texts: Sequence[str]) -> WordSequences:
    """Tokenizes each word on its own, and joins a text's words between the two special tokens."""
    # Some tokenizers spell a word differently after a space.
    spaced = [[" " * bool(n) + word for n, word in enumerate(text.split())] for text in texts]
    distinct = ["", *dict.fromkeys(chain.from_iterable(spaced))]
    alone = tokenizer._encode(distinct)
    opening, closing = alone.ids[:2].tolist()
    # A word of characters that the tokenizer drops still needs a token to be read at.
    pieces = {
        word: ids[1:-1].tolist() or [closing]
        for word, ids in zip(distinct, np.split(alone.ids, alone.offsets[1:-1]), strict=True)
    }

    ids: list[int] = []
    offsets, firsts, truncated = [0], [], []
    for words in spaced:
        end = len(ids) + tokenizer.max_length - 1
        ids.append(opening)
        for word in words:
            firsts.append(len(ids) if len(ids) < end else -1)
            ids += pieces[word]
        truncated.append(len(ids) > end)
        ids[end:] = [closing]
        offsets.append(len(ids))
    return WordSequences(
        ids=np.array(ids, np.int32),
        type_ids=np.zeros(len(ids), np.int8),
        offsets=np.array(offsets),
        truncated=np.array(truncated, bool),
        max_length=tokenizer.max_length,
        pad_id=tokenizer.pad_id,
        firsts=np.array(firsts, int),
    )


def by_text(rows: Any, texts: Sequence[str]) -> list[Any]:
    """Cuts a list or an array with an item for each word into one for each text."""
    ends = np.cumsum([0, *(len(text.split()) for text in texts)]).tolist()
    return [rows[ends[number] : ends[number + 1]] for number in range(len(texts))]


def entities(labels: Sequence[Any]) -> Iterator[tuple[str, int, int]]:
    """Yields the type, start and end of each entity, by the rules of CoNLL's scorer.

    An entity starts at B- or S-, or at an I- or E- that continues nothing. A label with no such
    prefix, other than O, is an entity of one word.

    >>> list(entities(["B-city", "I-city", "O", "I-day", "B-day"]))
    [('city', 0, 2), ('day', 3, 4), ('day', 4, 5)]
    """
    current, start, may_go_on = None, 0, False
    for place, label in enumerate([*labels, None]):
        label = _OUTSIDE if label is None else str(label)
        prefix, kind = (label[:2], label[2:]) if label.startswith(_PREFIXES) else ("S-", label)
        if not (may_go_on and kind == current and prefix in ("I-", "E-")):
            if current is not None:
                yield current, start, place
            current, start = None if label == _OUTSIDE else kind, place
        may_go_on = prefix in ("B-", "I-")


def entity_scores(truth: Sequence[Sequence[Any]], found: Sequence[Sequence[Any]]) -> dict[str, Any]:
    """Scores each text's labels. An entity is right if its type, start and end all are."""
    true, predicted = (
        {(text, *entity) for text, labels in enumerate(side) for entity in entities(labels)}
        for side in (truth, found)
    )
    counts = [
        Counter(kind for _, kind, _, _ in side) for side in (true & predicted, true, predicted)
    ]
    overall = class_scores(*(count.total() for count in counts))
    words = list(zip(chain(*truth), chain(*found), strict=True))
    return {
        "entity_f1": overall["f1"],
        "entity_precision": overall["precision"],
        "entity_recall": overall["recall"],
        "word_accuracy": sum(a == b for a, b in words) / max(len(words), 1),
        "documents": len(truth),
        "per_class": {
            kind: class_scores(*(count[kind] for count in counts))
            for kind in sorted(counts[1] | counts[2])
        },
    }
