"""Texts as padded batches of n-gram vectors, in few shapes. No text is cut."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dvcos_jax.docvec.model import Embedding
from dvcos_jax.text.vocabulary import Positions

WINDOW = 4  # tokens that the network averages into one step; it divides every padded length
_SHORTEST, _FINER_FROM = 32, 128
_MOST_TEXTS, _MOST_TOKENS = 32, 1 << 14


class TokenBatch(NamedTuple):
    """Texts of one padded length. Padding follows each text's tokens, and the last text."""

    ngrams: np.ndarray  # `[texts, tokens, orders, D]`: the bfloat16 bits of those that start here
    weights: np.ndarray  # `[texts, tokens, orders]`: zero where there is no vector
    lengths: np.ndarray  # `[texts]`


def padded_length(length: int) -> int:
    """Rounds up to 32, 64, 128, 192, 256, 384 and so on. Each length is one compilation."""
    power = max(_SHORTEST, 1 << (length - 1).bit_length())
    between = power // 4 * 3
    return between if power > _FINER_FROM and length <= between else power


class NgramSequences:
    """Makes batches of the texts of `positions`, as sequences of an embedding's vectors."""

    def __init__(self, positions: Positions, embedding: Embedding) -> None:
        self._positions = positions
        self.embedding = embedding
        # The last place takes every column that is negative or beyond the embedding's.
        self._row_of = np.full(embedding.columns.max() + 2, -1, np.int32)
        self._row_of[embedding.columns] = np.arange(len(embedding.columns))
        self._lengths = np.diff(positions.offsets)
        self._padded = np.array([padded_length(n) for n in self._lengths.tolist()], int)

    def __len__(self) -> int:
        return len(self._lengths)

    def arrays(self) -> tuple[np.ndarray, ...]:
        """Returns all that the batches are made from."""
        return *self._positions, self._row_of, self.embedding.table, self.embedding.weights

    def group(self, texts: np.ndarray) -> Iterator[np.ndarray]:
        """Cuts the numbered texts, in their order, into groups that make one batch each."""
        for length in np.unique(self._padded[texts]).tolist():
            alike = texts[self._padded[texts] == length]
            size = _batch_size(length)
            yield from np.split(alike, range(size, len(alike), size))

    def batch(self, texts: np.ndarray) -> TokenBatch:
        """Returns the batch of one of the groups that `group` gives."""
        found, offsets = self._positions
        length = int(self._padded[texts[0]])
        columns = np.full((_batch_size(length), length, found.shape[1]), -1, np.int32)
        lengths = np.zeros(len(columns), np.int32)
        for place, text in enumerate(texts.tolist()):
            lengths[place] = self._lengths[text]
            columns[place, : lengths[place]] = found[offsets[text] : offsets[text + 1]]
        rows = self._row_of[np.clip(columns, -1, len(self._row_of) - 1)]
        # Label weights in full leave too little of the plain words, which carry the order.
        weights = np.sqrt(self.embedding.weights[rows]) * (rows >= 0)
        return TokenBatch(self.embedding.table.take(rows, axis=0), weights, lengths)


def _batch_size(length: int) -> int:
    return min(_MOST_TEXTS, max(1, _MOST_TOKENS // length))
