"""Serves a task's examples as endless batches, each a pure function of its number.

Batches are dealt by length so that all hold about as many tokens, and are packed into rows. So one
shape fits nearly all of them with little padding, and a second takes those with a long text.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from dvcos_jax.bert import Sequences
from dvcos_jax.bert.packing import Packed, first_fit, pack
from dvcos_jax.multitask.words import WordSequences
from dvcos_jax.settings.multitask import Settings

_SAMPLE = 100  # batches on which the shapes are chosen
_USUAL = 0.85  # the share of the batches that the narrow shape must take
_WIDTHS_TRIED = 16
_CALL = 64  # what one more micro-batch costs, in tokens
_FEW_BATCHES = 100  # so few do not repay a second compilation


class TaskBatch(NamedTuple):
    """A micro-batch: as much of one task's batch as goes through the encoder at once."""

    inputs: Packed | np.ndarray  # or a frozen encoder's vectors `[examples, parts, width]`
    targets: np.ndarray
    shares: np.ndarray  # of the whole batch's loss; 0 for a copy that only fills the shape


class Stream:
    """Gives any batch of one task by its number, shuffling the examples anew for each pass.

    Args:
      inputs: the examples' sequences, or a frozen encoder's vectors `[examples, parts, width]`.
      targets: their class numbers or scores.
      size: the most examples in a batch.
      tokens: the most tokens in a micro-batch for each device, unless one example has more.
      planned: how many batches the run will take.
      seed: the seed of the shuffling.
      devices: how many devices share the rows of a micro-batch.
    """

    def __init__(
        self,
        inputs: Sequences | np.ndarray,
        targets: np.ndarray,
        size: int,
        tokens: int,
        planned: int,
        seed: tuple[int, ...],
        devices: int = 1,
    ) -> None:
        self._inputs = inputs
        self._targets = targets
        self._seed = seed
        self._size = min(size, len(targets))
        self._batches = math.ceil(len(targets) / size)  # in one pass over the examples
        self._dealt_pass = -1
        self._dealt = np.zeros((0, 0), int)
        self._lengths = np.zeros((len(targets), 1), int)
        self.shapes: list[tuple[int, int]] = []  # (rows, width), the narrow one first
        if isinstance(inputs, Sequences):
            self._lengths = inputs.lengths.reshape(len(targets), -1)
            sample = [self._lengths[self.rows(n)] for n in range(min(_SAMPLE, self._batches))]
            self.shapes = _shapes(sample, int(self._lengths.max()), tokens, planned, devices)

    def rows(self, number: int) -> np.ndarray:
        """Returns the numbers of the batch's examples, longest first."""
        this_pass, place = divmod(number, self._batches)
        if self._dealt_pass != this_pass:
            rng = np.random.default_rng((*self._seed, this_pass))
            self._dealt = deal(self._lengths.sum(axis=1), self._batches, rng)
            self._dealt_pass = this_pass
        rows = self._dealt[place]
        rows = rows[rows >= 0]
        return rows[np.argsort(-self._lengths[rows].max(axis=1), kind="stable")]

    def micro_batches(self, number: int) -> Iterator[TaskBatch]:
        """Yields the batch in as many micro-batches as its examples need."""
        left = self.rows(number)
        share = np.float32(1 / len(left))
        while len(left):
            inputs, taken = self._take(left)
            shares = (np.arange(self._size) < taken.sum()) * share
            yield TaskBatch(inputs, self._targets[np.resize(left[taken], self._size)], shares)
            left = left[~taken]

    def count_tokens(self, number: int) -> int:
        """Counts the tokens that the encoder reads in a batch, padding aside."""
        return int(self._lengths[self.rows(number)].sum())

    def _take(self, rows: np.ndarray) -> tuple[Packed | np.ndarray, np.ndarray]:
        """Returns one micro-batch's inputs, and a mask of the examples that fit in it."""
        if not isinstance(self._inputs, Sequences):
            return self._inputs[np.resize(rows, self._size)], np.ones(len(rows), bool)
        lengths = self._lengths[rows]
        parts = self._lengths.shape[1]
        height, width = next(shape for shape in self.shapes if shape[1] >= lengths.max())
        starts = _starts(lengths, width)
        taken = starts.max(axis=1) < height * width
        numbers = rows[taken, None] * parts + np.arange(parts)
        # Copies fill the fixed number of sequences.
        numbers = np.resize(numbers, self._size * parts)
        starts = np.resize(starts[taken], self._size * parts)
        return pack(self._inputs, numbers, starts, (height, width)), taken


class WordStream(Stream):
    """A `Stream` for a task that labels words. `targets` has a class number for each word.

    Its batches have a target and a share for each token. Only a word's first token has a share.
    """

    def __init__(self, inputs: WordSequences, targets: np.ndarray, *options: Any) -> None:
        super().__init__(inputs, np.arange(len(inputs)), *options)
        by_token = np.full(len(inputs.ids), -1, np.int32)
        is_read = inputs.firsts >= 0
        by_token[inputs.firsts[is_read]] = targets[is_read]
        self._labels = replace(inputs, ids=by_token, pad_id=-1)
        self._words = np.add.reduceat(by_token >= 0, inputs.offsets[:-1], dtype=int)

    def micro_batches(self, number: int) -> Iterator[TaskBatch]:
        words = max(self._words[self.rows(number)].sum(), 1)
        for packed, texts, _ in super().micro_batches(number):
            assert isinstance(packed, Packed)
            targets = pack(self._labels, texts, packed.starts, packed.ids.shape).ids.ravel()
            yield TaskBatch(packed, np.maximum(targets, 0), (targets >= 0) * np.float32(1 / words))


def micro_batch_tokens(settings: Settings) -> int:
    return settings.micro_batch_tokens or (2048 if jax.default_backend() == "cpu" else 8192)


def deal(lengths: np.ndarray, batches: int, rng: np.random.Generator) -> np.ndarray:
    """Deals the examples into batches that each hold about as many tokens.

    The result is `[batches, size]` numbers of examples, with -1 for an empty place. Each round
    deals the next longest examples, the longest of them to the emptiest batch. Noise on the order
    makes the batches differ between passes.
    """
    order = np.argsort(-(lengths + 1) * rng.lognormal(0, 0.1, len(lengths)))
    dealt = np.full((batches, math.ceil(len(lengths) / batches)), -1)
    totals = np.zeros(batches, int)
    for number, hand in enumerate(np.split(order, range(batches, len(order), batches))):
        hand = hand[np.argsort(-lengths[hand], kind="stable")]
        takers = np.lexsort((rng.random(batches), totals))[: len(hand)]
        dealt[takers, number] = hand
        totals[takers] += lengths[hand]
    return rng.permutation(dealt)


def _starts(lengths: np.ndarray, width: int) -> np.ndarray:
    return np.reshape(first_fit(lengths.ravel().tolist(), width), lengths.shape)


def _shapes(
    sample: list[np.ndarray], longest: int, tokens: int, planned: int, devices: int
) -> list[tuple[int, int]]:
    """Chooses one or two shapes `(rows, width)` for the micro-batches, the narrow one first.

    Attention's cost grows with the width, so a few long texts get a shape of their own. `sample`
    has the sequences' lengths `[examples, parts]` for each of some batches.
    """
    usual = int(np.quantile([batch.max() for batch in sample], _USUAL, method="higher"))
    if planned < _FEW_BATCHES or longest <= usual + _WIDTHS_TRIED:
        return [_cheapest(sample, longest, tokens, devices)]
    narrow = _cheapest([batch for batch in sample if batch.max() <= usual], usual, tokens, devices)
    rest = [batch for batch in sample if batch.max() > narrow[1]]
    return [narrow, _cheapest(rest or sample, longest, tokens, devices)]


def _cheapest(sample: list[np.ndarray], least: int, tokens: int, devices: int) -> tuple[int, int]:
    """Returns the shape, at least `least` wide, in which the sample takes the least room.

    The devices get equal shares of its rows.
    """
    parts = sample[0].shape[1]
    fewest_rows = math.ceil(parts / devices)  # for each device, so that any one example fits
    costs = {}
    for width in range(least, least + _WIDTHS_TRIED):
        rows_needed = np.array([_starts(batch, width).max() // width + 1 for batch in sample])
        most_rows = min(tokens // width, math.ceil(rows_needed.max() / devices))
        for own_rows in range(fewest_rows, max(most_rows, fewest_rows) + 1):
            height = own_rows * devices
            micro_batches = np.ceil(rows_needed / height).sum()
            costs[height, width] = (own_rows * width + _CALL) * micro_batches
    return min(costs, key=costs.__getitem__)
