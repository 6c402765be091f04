"""Splits texts into words and numbers them.

Saved models depend on these rules: changing one needs a new format version.
"""

import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, count
from typing import NamedTuple

import numpy as np
import regex
from scipy import sparse

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.strings import Strings
from dvcos_jax.data.records import COLUMN_BREAK
from dvcos_jax.text.folding import Folding, fold
from dvcos_jax.text.spans import Spans, number_spans

Tokenizer = Callable[[str], Iterable[str]]
UNKNOWN, BREAK = -1, -2

# Scripts written without spaces give a token a character, so their n-grams stand in for words.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTER = rf"[\w--[{_UNSPACED}]]"
_TOKEN = regex.compile(rf"{_LETTER}+(?:'{_LETTER}+)*|\X", regex.VERSION1)
_ASCII_TOKEN = re.compile(r"\w+(?:'\w+)*|\S")  # the same rule, for ASCII alone
_BATCH = 4096  # texts that one thread cuts at a time
_GROUP_CHARACTERS = 1 << 27  # that are in memory together


class WordIds(NamedTuple):
    """Word ids of many texts, end to end. Text `i` is `ids[offsets[i]:offsets[i + 1]]`."""

    ids: np.ndarray
    offsets: np.ndarray


def tokenize(text: str, folding: Folding = Folding.PLAIN_FORMS) -> list[str]:
    """Splits a text into plain words, with their inner apostrophes, and single other symbols.

    >>> tokenize("Isn't it GREAT?<br />10/10")
    ["isn't", 'it', 'great', '?', '10', '/', '10']
    """
    return _words(fold(text, folding))


def words_by_column(text: str, tokenizer: Tokenizer | None, folding: Folding) -> list[list[str]]:
    """Returns the tokens that `encode` finds in each column of one text."""
    if tokenizer is None:
        return list(map(_words, fold(text, folding).split(COLUMN_BREAK)))
    return [list(_users_tokens(tokenizer, column)) for column in text.split(COLUMN_BREAK)]


def encode(
    texts: Sequence[str],
    word_id: Callable[[str], int],
    tokenizer: Tokenizer | None = None,
    folding: Folding = Folding.PLAIN_FORMS,
) -> WordIds:
    """Applies `word_id` to each text's tokens. A `BREAK` stands between a text's columns."""
    ids, offsets = zip(
        *(_encode(group, word_id, tokenizer, folding) for group in _groups(texts)), strict=True
    )
    lengths = np.concatenate(list(map(np.diff, offsets)))
    return WordIds(np.concatenate(ids), np.append(0, np.cumsum(lengths, dtype=np.int64)))


def _groups(texts: Iterable[str]) -> Iterator[list[str]]:
    """Yields the texts in groups that fit in memory. Even no texts make one group."""
    group: list[str] = []
    size = 0
    for text in texts:
        if size > _GROUP_CHARACTERS:
            yield group
            group, size = [], 0
        group.append(text)
        size += len(text) + 1
    yield group


def _encode(
    texts: Sequence[str],
    word_id: Callable[[str], int],
    tokenizer: Tokenizer | None,
    folding: Folding,
) -> WordIds:
    # The spans are numbered first, so that Python's own code runs only on the distinct ones.
    spans = _our_spans(texts, folding) if tokenizer is None else _users_spans(texts, tokenizer)
    ids = array("i")
    ends = array("q", [0])
    for span in spans.distinct:
        if span is None:
            ids.append(BREAK)
        elif tokenizer is not None or (span.isascii() and span.isalnum()):
            ids.append(word_id(span))
        else:
            ids.extend(map(word_id, _words(span)))
        ends.append(len(ids))
    # A sparse matrix serves as a ragged array here, from which SciPy gathers each span's ids.
    ragged = sparse.csr_array((ids, np.zeros(len(ids), np.int32), ends), shape=(len(ends) - 1, 1))
    found = ragged[spans.numbers]
    return WordIds(found.data, found.indptr[spans.offsets].astype(np.int64))


def _our_spans(texts: Sequence[str], folding: Folding) -> Spans:
    spans = number_spans(
        Strings.of(
            fold(text, folding).replace(COLUMN_BREAK, f" {COLUMN_BREAK} ")
            for text in texts[start : start + _BATCH]
        )
        for start in range(0, max(len(texts), 1), _BATCH)
    )
    return spans._replace(distinct=[None if s == COLUMN_BREAK else s for s in spans.distinct])


def _users_spans(texts: Sequence[str], tokenizer: Tokenizer) -> Spans:
    """Makes a span of each of the user's tokens, and one of `None` between two columns."""

    def tokens_of(text: str) -> Iterable[str | None]:
        first, *others = (_users_tokens(tokenizer, part) for part in text.split(COLUMN_BREAK))
        return chain(first, *(chain([None], tokens) for tokens in others))

    number: dict[str | None, int] = defaultdict(count().__next__)
    rows = [np.fromiter(map(number.__getitem__, tokens_of(text)), np.int32) for text in texts]
    numbers = np.concatenate([np.empty(0, np.int32), *rows])
    return Spans(list(number), numbers, np.cumsum([0, *map(len, rows)]))


def _users_tokens(tokenizer: Tokenizer, text: str) -> Iterator[str]:
    tokens = tokenizer(text)
    listed = isinstance(tokens, Iterable) and not isinstance(tokens, str)
    for token in tokens if listed else [None]:
        if not isinstance(token, str):
            raise DvcosError(
                f"`tokenizer` must give a list of strings, not {tokens!r:.60} for {text!r:.40}."
            )
        yield token


def _words(plain: str) -> list[str]:
    if plain.isascii():
        return _ASCII_TOKEN.findall(plain)
    return [token for span in plain.split() for token in _TOKEN.findall(span)]
