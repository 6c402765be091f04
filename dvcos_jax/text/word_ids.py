"""Tokenises many texts at once, and numbers their words.

A kernel cuts the folded texts into pieces and numbers them, so that Python's own code runs only on
the distinct ones. The tokens are those of `tokenizer.tokenize`.
"""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, count
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dvcos_jax.common.arrays import Strings
from dvcos_jax.data.tables import COLUMN_BREAK
from dvcos_jax.runtime.jit import compiled
from dvcos_jax.runtime.resources import thread_map
from dvcos_jax.text.tokenizer import BREAK, Folding, Tokenizer, custom_tokens, fold, split_words

_BATCH = 1 << 22  # characters that one thread cuts at a time
_GROUP_CHARACTERS = 1 << 27  # that are in memory together
_MOST_SLOTS = 1 << 17
_PRIME = np.uint64(0x9E3779B97F4A7C15)
_LETTER, _SYMBOL, _SPACE, _COLUMN_BREAK, _NOT_ASCII = range(5)
_KINDS = np.full(256, _NOT_ASCII, np.uint8)
_KINDS[:128] = [
    _LETTER if c.isalnum() or c == "_" else _SPACE if c.isspace() else _SYMBOL
    for c in map(chr, range(128))
]
_KINDS[ord(COLUMN_BREAK)] = _COLUMN_BREAK
_APOSTROPHE, _BLANK = b"' "


class WordIds(NamedTuple):
    """Word ids of many texts, end to end. Text `i` is `ids[offsets[i]:offsets[i + 1]]`."""

    ids: np.ndarray
    offsets: np.ndarray


class _Pieces(NamedTuple):
    """Some texts as `numbers` of the `listed` pieces, with `lengths` of them in each text.

    A piece is a token, or a run between white space that is not all ASCII, or a `COLUMN_BREAK`.
    """

    listed: list[str]
    numbers: np.ndarray
    lengths: np.ndarray


def encode(
    texts: Sequence[str],
    word_id: Callable[[str], int],
    tokenizer: Tokenizer | None = None,
    folding: Folding = Folding.PLAIN_FORMS,
) -> WordIds:
    """Applies `word_id` to each text's tokens. A `BREAK` stands between a text's columns.

    `word_id` may also be asked for a few words that no text has.
    """
    parts: list[WordIds] = []
    for group in _in_groups(texts, _GROUP_CHARACTERS):
        if tokenizer is None:
            parts += _encode_group(group, word_id, folding)
        else:
            parts.append(_encode_custom(group, word_id, tokenizer))
    ids, offsets = zip(*parts, strict=True)
    lengths = np.concatenate(list(map(np.diff, offsets)))
    return WordIds(np.concatenate(ids), np.append(0, np.cumsum(lengths, dtype=np.int64)))


def _in_groups(texts: Iterable[str], characters: int) -> Iterator[list[str]]:
    """Yields the texts in groups of about so many characters. Even no texts make one group."""
    group: list[str] = []
    size = 0
    for text in texts:
        if size > characters:
            yield group
            group, size = [], 0
        group.append(text)
        size += len(text) + 1
    yield group


def _encode_group(
    texts: Sequence[str], word_id: Callable[[str], int], folding: Folding
) -> list[WordIds]:
    batches = thread_map(partial(_cut, folding=folding), list(_in_groups(texts, _BATCH)))
    number: dict[str, int] = defaultdict(count().__next__)
    places = [np.fromiter(map(number.__getitem__, own.listed), np.int32) for own in batches]
    ids, ends = array("i"), array("i", [0])
    for piece in number:
        if piece == COLUMN_BREAK:
            ids.append(BREAK)
        elif piece.isascii():
            ids.append(word_id(piece))
        else:
            ids.extend(map(word_id, split_words(piece)))
        ends.append(len(ids))
    # A sparse matrix serves as a ragged array here, from which SciPy gathers each piece's ids.
    ragged = sparse.csr_array((ids, np.zeros(len(ids), np.int32), ends), shape=(len(number), 1))

    def gather(batch: int) -> WordIds:
        found = ragged[places[batch]][batches[batch].numbers]
        return WordIds(found.data, found.indptr[np.append(0, np.cumsum(batches[batch].lengths))])

    return thread_map(gather, range(len(batches)))


def _cut(texts: Sequence[str], folding: Folding) -> _Pieces:
    folded = Strings.of(f"{fold(text, folding)} " for text in texts)
    size = len(folded.data)
    numbers, lengths = np.empty(size, np.int32), np.empty(len(texts), np.int64)
    known = np.zeros((min(1 << size.bit_length(), _MOST_SLOTS), 4), np.int64)
    listed = np.empty(3 * size, np.uint8)  # Unused room takes no memory.
    used = _number_pieces(folded.data, folded.offsets, known, listed, numbers, lengths)
    pieces = listed[:used].tobytes().decode(errors="surrogatepass").split(" ")[:-1]
    return _Pieces(pieces, numbers[: lengths.sum()].copy(), lengths)


@compiled
def _number_pieces(
    data: np.ndarray,
    offsets: np.ndarray,
    known: np.ndarray,
    listed: np.ndarray,
    numbers: np.ndarray,
    lengths: np.ndarray,
) -> int:
    """Fills in the parts of `_Pieces`, and returns the bytes used of `listed`.

    Each text ends in a space, as does each listed piece. `known` remembers the last piece for each
    hash: its last eight bytes, its length, its place in `listed` and its number. A piece that has
    been forgotten is just listed again.
    """
    at = filled = used = pieces = 0
    for text in range(len(lengths)):
        first = before_run = filled
        run = at
        while at < offsets[text + 1]:
            start, kind = at, _KINDS[data[at]]
            tail = np.int64(data[at])
            at += 1
            if kind == _LETTER:
                while _KINDS[data[at]] == _LETTER or (
                    data[at] == _APOSTROPHE and _KINDS[data[at + 1]] == _LETTER
                ):
                    tail = tail << 8 | data[at]
                    at += 1
            elif kind == _SPACE:
                run, before_run = at, filled
                continue
            elif kind == _COLUMN_BREAK:
                run, before_run = at, filled + 1
            elif kind == _NOT_ASCII:  # The whole run takes the place of its tokens so far.
                start, filled, at, tail = run, before_run, run, np.int64(0)
                while _KINDS[data[at]] != _SPACE and _KINDS[data[at]] != _COLUMN_BREAK:
                    tail = tail << 8 | data[at]
                    at += 1

            length = at - start
            slot = np.int64(np.uint64(tail + length) * _PRIME >> np.uint64(40)) & len(known) - 1
            is_known = known[slot, 0] == tail and known[slot, 1] == length
            for i in range(length - 8):
                is_known = is_known and listed[known[slot, 2] + i] == data[start + i]
            if not is_known:
                known[slot, 0], known[slot, 1] = tail, length
                known[slot, 2], known[slot, 3] = used, pieces
                for i in range(length):
                    listed[used + i] = data[start + i]
                listed[used + length] = _BLANK
                used += length + 1
                pieces += 1
            numbers[filled] = known[slot, 3]
            filled += 1
        lengths[text] = filled - first
    return used


def _encode_custom(
    texts: Sequence[str], word_id: Callable[[str], int], tokenizer: Tokenizer
) -> WordIds:
    def tokens_of(text: str) -> Iterable[str | None]:
        first, *others = (custom_tokens(tokenizer, part) for part in text.split(COLUMN_BREAK))
        return chain(first, *(chain([None], tokens) for tokens in others))

    number: dict[str | None, int] = defaultdict(count().__next__)
    rows = [np.fromiter(map(number.__getitem__, tokens_of(text)), np.int32) for text in texts]
    ids = np.array([BREAK if token is None else word_id(token) for token in number], np.int32)
    numbers = np.concatenate([np.empty(0, np.int32), *rows])
    return WordIds(ids[numbers], np.cumsum([0, *map(len, rows)]))
