"""Serves each task's examples as endless batches.

A batch is a pure function of its number. Batches are balanced by length so that all hold about as
many tokens, and are packed into rows. So one shape fits nearly all of them with little padding, and
a second takes those with a long text.
"""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from dvcos_jax.bert import BertConfig, Sequences
from dvcos_jax.bert.inference import repays_a_shape
from dvcos_jax.bert.inputs import Packed, first_fit, fixed_length, pack, spans, whole_tiles
from dvcos_jax.multitask.inputs import WordSequences
from dvcos_jax.multitask.masking import SHARE_MASKED, Masker
from dvcos_jax.runtime.startup import start_jax

_SAMPLE = 100  # batches on which the shapes are chosen
_USUAL = 0.85  # the share of the batches that the narrow shape must take
_WIDTHS_TRIED = 16
_CALL = 64  # what one more micro-batch costs, in tokens
_AGAIN = 4 / 3  # what a step costs if its forward pass is run again
_FEW_BATCHES = 100  # so few do not repay a second compilation
_SHARE_OF_A_PASS = 0.5  # It assumes a step of three forward passes, and six times the compiling.


@jax.tree_util.register_static
@dataclass(frozen=True)
class Passes:
    """In how many equal parts the encoder reads a micro-batch. Each count is a compilation."""

    count: int = 1


class TaskBatch(NamedTuple):
    """A micro-batch: as much of one task's batch as goes through the encoder at once.

    It takes several `passes` only if it cannot be divided: its loss needs a whole batch, or it has
    a text of very many windows.
    """

    inputs: Packed | np.ndarray  # or a frozen encoder's vectors `[examples, parts, width]`
    targets: np.ndarray
    shares: np.ndarray  # of the whole batch's loss; 0 for a copy that only fills the shape
    windows: np.ndarray | None = None  # `[texts, sequences]`: each one's share of a text's vector
    masked: np.ndarray | None = None  # the places of the tokens that have the targets
    passes: Passes = Passes()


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
      config: the encoder's shape, which says whether a second shape of batch is worth compiling.
      whole: whether each batch must be one micro-batch with no copies. All then have one size, so
        a pass leaves out a few examples, at random.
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
        config: BertConfig | None = None,
        whole: bool = False,
    ) -> None:
        self._inputs = inputs
        self._targets = targets
        self._seed = seed
        self._whole = whole
        self._batches = math.ceil(len(targets) / size)  # in one pass over the examples
        self._size = min(size, len(targets))
        if whole:
            self._batches = len(targets) // self._size
        self._pass = -1
        self._partition = np.zeros((0, 0), int)
        self._totals = self._longest = np.zeros(len(targets), int)  # of each example's sequences
        self.shapes: list[tuple[int, int]] = []  # (rows, width), the narrow one first
        if not isinstance(inputs, Sequences):
            return
        self._parts = (len(inputs.text_offsets) - 1) // len(targets)
        self._bounds = inputs.text_offsets[:: self._parts]  # of each example's sequences
        self._lengths, self._shares = inputs.lengths, inputs.window_shares()
        self._totals = np.add.reduceat(self._lengths, self._bounds[:-1])
        self._longest = np.maximum.reduceat(self._lengths, self._bounds[:-1])
        self._narrowest_window = self._lengths[self._shares < 1].min(initial=inputs.max_length)
        batches = (self.rows(number) for number in range(min(_SAMPLE, self._batches)))
        sample = [self._lengths[spans(self._bounds, rows)[0]] for rows in batches]
        room = _Room(tokens, devices, self._parts, whole)
        self.shapes = _choose_shapes(sample, int(self._longest.max()), planned, room, config)

    def rows(self, number: int) -> np.ndarray:
        """Returns the numbers of the batch's examples, longest first."""
        this_pass, place = divmod(number, self._batches)
        if self._pass != this_pass:
            rng = np.random.default_rng((*self._seed, this_pass))
            kept = np.arange(len(self._targets))
            if self._whole:
                kept = rng.permutation(kept)[: self._batches * self._size]
            places = _partition_by_length(self._totals[kept], self._batches, rng)
            partition = np.where(places < 0, -1, kept[places])
            order = np.argsort(-self._longest[partition], axis=1, kind="stable")
            self._partition = np.take_along_axis(partition, order, axis=1)
            self._pass = this_pass
        rows = self._partition[place]
        return rows[rows >= 0]

    def micro_batches(self, number: int) -> Iterator[TaskBatch]:
        """Yields the batch in as many micro-batches as its examples need."""
        left = self.rows(number)
        share = np.float32(1 / len(left))
        while len(left):
            taken, inputs, extras = self._take(left)
            shares = (np.arange(self._size) < taken.sum()) * share
            targets = self._targets[np.resize(left[taken], self._size)]
            yield TaskBatch(inputs, targets, shares, **extras)
            left = left[~taken]

    def count_tokens(self, number: int) -> int:
        """Counts the tokens that the encoder reads in a batch, padding aside."""
        return int(self._totals[self.rows(number)].sum())

    def _take(self, rows: np.ndarray) -> tuple[np.ndarray, Packed | np.ndarray, dict[str, Any]]:
        """Returns a mask of the examples that fit in one micro-batch, and what that holds."""
        inputs = self._inputs
        if not isinstance(inputs, Sequences):
            return np.ones(len(rows), bool), inputs[np.resize(rows, self._size)], {}
        numbers, bounds = spans(self._bounds, rows)
        lengths = self._lengths[numbers]
        height, width = next(shape for shape in self.shapes if shape[1] >= lengths.max())
        starts = _starts(lengths, width)
        needed = np.maximum.reduceat(starts, bounds[:-1]) // width + 1  # rows, up to each example
        passes = _few_counts((needed.max() if self._whole else needed[0]) / height)
        taken = needed <= passes * height
        numbers, starts = (x[taken.repeat(np.diff(bounds))] for x in (numbers, starts))

        # Copies fill the fixed numbers of texts and of sequences.
        slots = texts = self._size * self._parts
        extras: dict[str, Any] = {"passes": Passes(passes)}
        if inputs.first_windows is not None:
            slots += passes * height * width // self._narrowest_window
            owners = np.searchsorted(inputs.first_windows, numbers, "right")
            places = np.cumsum(np.diff(owners, prepend=-1) != 0) - 1
            windows = np.zeros((places[-1] + 1, slots), np.float32)
            windows[places, np.arange(len(places))] = self._shares[numbers]
            extras["windows"] = np.resize(windows, (texts, slots))
        packed = pack(inputs, numbers, starts, (passes * height, width))
        return taken, packed._replace(starts=np.resize(packed.starts, slots)), extras


class WordStream(Stream):
    """A `Stream` for a task that labels words. `targets` has a class number for each word.

    Its batches have a target and a share for each token. Only a word's first token has a share.
    """

    def __init__(
        self, inputs: WordSequences, targets: np.ndarray, *limits: Any, **options: Any
    ) -> None:
        super().__init__(inputs, np.arange(len(inputs)), *limits, **options)
        by_token = np.full(len(inputs.ids), -1, np.int32)
        is_read = inputs.firsts >= 0
        by_token[inputs.firsts[is_read]] = targets[is_read]
        self._labels = replace(inputs, ids=by_token, pad_id=-1)
        self._words = np.add.reduceat(by_token >= 0, inputs.offsets[:-1], dtype=int)

    def micro_batches(self, number: int) -> Iterator[TaskBatch]:
        words = max(self._words[self.rows(number)].sum(), 1)
        for batch in super().micro_batches(number):
            packed = batch.inputs
            assert isinstance(packed, Packed)
            targets = pack(self._labels, batch.targets, packed.starts, packed.ids.shape).ids.ravel()
            shares = (targets >= 0) * np.float32(1 / words)
            yield batch._replace(targets=np.maximum(targets, 0), shares=shares)


class MaskedStream(Stream):
    """A `Stream` for masked language modelling. Each batch hides other tokens, its targets."""

    def __init__(self, inputs: Sequences, masker: Masker, *limits: Any, **options: Any) -> None:
        super().__init__(inputs, np.arange(len(inputs)), *limits, **options)
        self._masker = masker
        self._counts = masker.counts(inputs)

    def micro_batches(self, number: int) -> Iterator[TaskBatch]:
        share = 1 / max(self._counts[self.rows(number)].sum(), 1)
        for batch in super().micro_batches(number):
            packed = batch.inputs
            assert isinstance(packed, Packed)
            ids, chosen = packed.ids.flatten(), []
            for row, start in zip(batch.targets[batch.shares > 0], packed.starts, strict=False):
                own = ids[start : start + self._lengths[row]]
                places, own[places] = self._masker.draw(own, (*self._seed, number, row))
                chosen += (start + places).tolist()
            masked = np.zeros(math.ceil(SHARE_MASKED * ids.size) + self._size, np.int32)
            masked[: len(chosen)] = chosen
            yield batch._replace(
                inputs=packed._replace(ids=ids.reshape(packed.ids.shape)),
                targets=packed.ids.ravel()[masked],
                shares=(np.arange(len(masked)) < len(chosen)) * np.float32(share),
                masked=masked,
            )


def _partition_by_length(lengths: np.ndarray, batches: int, rng: np.random.Generator) -> np.ndarray:
    """Partitions the examples into batches that each hold about as many tokens.

    The result is `[batches, size]` numbers of examples, with -1 for an empty place. Each round
    takes the next longest examples, and gives the longest to the emptiest batch. Noise on the
    order makes the batches differ between passes.
    """
    order = np.argsort(-(lengths + 1) * rng.lognormal(0, 0.1, len(lengths)))
    partition = np.full((batches, math.ceil(len(lengths) / batches)), -1)
    totals = np.zeros(batches, int)
    for number, chunk in enumerate(np.split(order, range(batches, len(order), batches))):
        chunk = chunk[np.argsort(-lengths[chunk], kind="stable")]
        emptiest = np.lexsort((rng.random(batches), totals))[: len(chunk)]
        partition[emptiest, number] = chunk
        totals[emptiest] += lengths[chunk]
    return rng.permutation(partition)


def _starts(lengths: np.ndarray, width: int) -> np.ndarray:
    return np.array(first_fit(lengths.tolist(), width))


def _few_counts(least: float) -> int:
    """Rounds up to 1, 2, 3, 4, 6, 8, 12 and so on."""
    return fixed_length(8 * math.ceil(least), sys.maxsize) // 8


class _Room(NamedTuple):
    """What a micro-batch must hold, and may. See `Stream`."""

    tokens: int
    devices: int
    parts: int
    whole: bool


def _choose_shapes(
    sample: list[np.ndarray], longest: int, planned: int, room: _Room, config: BertConfig | None
) -> list[tuple[int, int]]:
    """Chooses one or two shapes `(rows, width)` for the micro-batches, the narrow one first.

    Attention's cost grows with the width, so a few long texts get a shape of their own. `sample`
    has the sequences' lengths for each of some batches.
    """
    usual = int(np.quantile([batch.max() for batch in sample], _USUAL, method="higher"))
    work = _SHARE_OF_A_PASS * planned * float(np.mean([batch.sum() for batch in sample]))
    repays = config is None or repays_a_shape(config, work, longest - usual)
    if planned < _FEW_BATCHES or longest <= usual + _WIDTHS_TRIED or not repays:
        return [_cheapest_shape(sample, longest, room)]
    narrow = _cheapest_shape([batch for batch in sample if batch.max() <= usual], usual, room)
    rest = [batch for batch in sample if batch.max() > narrow[1]]
    return [narrow, _cheapest_shape(rest or sample, longest, room)]


def _cheapest_shape(sample: list[np.ndarray], least: int, room: _Room) -> tuple[int, int]:
    """Returns the shape, at least `least` wide, in which the sample takes the least room.

    The devices get equal shares of its rows.
    """
    tokens, devices, parts, whole = room
    fewest_rows = math.ceil(parts / devices)  # for each device, so that any one example fits
    costs = {}
    widths = range(least, least + _WIDTHS_TRIED)
    for width in widths if start_jax() == "cpu" else sorted(set(map(whole_tiles, widths))):
        rows_needed = np.array([_starts(batch, width).max() // width + 1 for batch in sample])
        most_rows = min(tokens // width, math.ceil(rows_needed.max() / devices))
        for own_rows in range(fewest_rows, max(most_rows, fewest_rows) + 1):
            height = own_rows * devices
            calls = np.ceil(rows_needed / height)
            if whole:
                calls = np.where(calls > 1, _AGAIN * np.array(list(map(_few_counts, calls))), 1)
            costs[height, width] = (own_rows * width + _CALL) * calls.sum()
    return min(costs, key=costs.__getitem__)
