"""A task's examples as an endless row of batches, each a pure function of its number.

Batches are dealt by length so that all hold about as many tokens, and are packed into rows. So one
shape fits nearly all of them with little padding, and a second takes those with a long text.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dvcos_jax.bert import Sequences
from dvcos_jax.bert.packing import Packed, first_fit, pack

_SAMPLE = 100  # batches on which the shapes are chosen
_USUAL = 0.85  # the share of the batches that the narrow shape must take
_WIDTHS_TRIED = 16
_CALL = 64  # what one more micro-batch costs, in tokens
_FEW_BATCHES = 100  # so few do not repay a second compilation


class TaskBatch(NamedTuple):
    inputs: Packed | np.ndarray  # or a frozen encoder's vectors `[examples, parts, width]`
    targets: np.ndarray
    shares: np.ndarray  # of the whole batch's loss; 0 for a copy that only fills the shape


class Stream:
    """`inputs` are sequences, or a frozen encoder's vectors. A batch has at most `size` examples,
    and a micro-batch at most `tokens` for each of the `devices`, or else one example. The run will
    take `planned` batches."""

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
        self._inputs, self._targets, self._seed = inputs, targets, seed
        self._size, self._batches = min(size, len(targets)), -(-len(targets) // size)
        self._pass: tuple[int, np.ndarray] = (-1, np.zeros(0))
        self._lengths = np.zeros((len(targets), 1), int)
        self.shapes: list[tuple[int, int]] = []  # (rows, width), the narrow one first
        if isinstance(inputs, Sequences):
            self._lengths = inputs.lengths.reshape(len(targets), -1)
            sample = [self._lengths[self.rows(n)] for n in range(min(_SAMPLE, self._batches))]
            self.shapes = _shapes(sample, int(self._lengths.max()), tokens, planned, devices)

    def rows(self, number: int) -> np.ndarray:
        """The batch's examples, longest first."""
        passes, place = divmod(number, self._batches)
        if self._pass[0] != passes:
            rng = np.random.default_rng((*self._seed, passes))
            self._pass = passes, deal(self._lengths.sum(axis=1), self._batches, rng)
        rows = self._pass[1][place]
        rows = rows[rows >= 0]
        return rows[np.argsort(-self._lengths[rows].max(axis=1), kind="stable")]

    def micro_batches(self, number: int) -> Iterator[TaskBatch]:
        left = self.rows(number)
        share = np.float32(1 / len(left))
        while len(left):
            inputs, taken = self._take(left)
            shares = (np.arange(self._size) < taken.sum()) * share
            yield TaskBatch(inputs, self._targets[np.resize(left[taken], self._size)], shares)
            left = left[~taken]

    def count_tokens(self, number: int) -> int:
        """Those that the encoder reads in a batch, padding aside."""
        return int(self._lengths[self.rows(number)].sum())

    def _take(self, rows: np.ndarray) -> tuple[Packed | np.ndarray, np.ndarray]:
        """One micro-batch, and which of the examples fit in it."""
        if not isinstance(self._inputs, Sequences):
            return self._inputs[np.resize(rows, self._size)], np.ones(len(rows), bool)
        lengths, parts = self._lengths[rows], self._lengths.shape[1]
        height, width = next(shape for shape in self.shapes if shape[1] >= lengths.max())
        starts = _starts(lengths, width)
        taken = starts.max(axis=1) < height * width
        numbers = rows[taken, None] * parts + np.arange(parts)
        numbers, starts = (np.resize(x, self._size * parts) for x in (numbers, starts[taken]))
        return pack(self._inputs, numbers, starts, (height, width)), taken


def deal(lengths: np.ndarray, batches: int, rng: np.random.Generator) -> np.ndarray:
    """`[batches, size]` examples, or -1, with about as many tokens in each batch.

    Each round deals the next longest examples, the longest of them to the emptiest batch. Noise on
    the order makes the batches differ between passes.
    """
    order = np.argsort(-(lengths + 1) * rng.lognormal(0, 0.1, len(lengths)))
    dealt, totals = np.full((batches, -(-len(lengths) // batches)), -1), np.zeros(batches, int)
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
    """Attention's cost grows with the width, so a few long texts get a shape of their own."""
    usual = int(np.quantile([batch.max() for batch in sample], _USUAL, method="higher"))
    if planned < _FEW_BATCHES or longest <= usual + _WIDTHS_TRIED:
        return [_cheapest(sample, longest, tokens, devices)]
    narrow = _cheapest([batch for batch in sample if batch.max() <= usual], usual, tokens, devices)
    rest = [batch for batch in sample if batch.max() > narrow[1]]
    return [narrow, _cheapest(rest or sample, longest, tokens, devices)]


def _cheapest(sample: list[np.ndarray], least: int, tokens: int, devices: int) -> tuple[int, int]:
    """The shape, at least that wide, in which the sample takes the least room. The devices get
    equal shares of its rows."""
    parts, costs = sample[0].shape[1], {}
    for width in range(least, least + _WIDTHS_TRIED):
        needed = np.array([_starts(batch, width).max() // width + 1 for batch in sample])
        fewest, most = -(-parts // devices), min(tokens // width, -(-needed.max() // devices))
        for own in range(fewest, max(most, fewest) + 1):
            height = own * devices
            costs[height, width] = (own * width + _CALL) * (-(-needed // height)).sum()
    return min(costs, key=costs.__getitem__)
