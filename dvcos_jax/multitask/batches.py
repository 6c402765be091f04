"""Plans a run's steps, and serves each task's examples as endless batches.

A run has up to two stages. In the first, each task that has `first` examples trains on them alone.
In the main stage, all the tasks train, in the turns that the setting `schedule` gives them.

A batch is a pure function of its number. Batches are balanced by length so that all hold about as
many tokens, and are packed into rows. So one shape fits nearly all of them with little padding, and
a second takes those with a long text.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dvcos_jax.bert import BertConfig, Sequences
from dvcos_jax.bert.inference import repays_a_shape
from dvcos_jax.bert.inputs import Packed, first_fit, pack, whole_tiles
from dvcos_jax.multitask.inputs import WordSequences
from dvcos_jax.runtime.startup import start_jax
from dvcos_jax.settings.multitask import Settings

# A run of no stated length has the usual epochs, or more if its tasks are too small for them.
_USUAL_EPOCHS = 3
_MOST_EPOCHS = 20
_ENOUGH_BATCHES = 300  # for each task
# With fewer, a head of many classes stays well behind a logistic regression on the same vectors.
_FROZEN_BATCHES = 5000

_SAMPLE = 100  # batches on which the shapes are chosen
_USUAL = 0.85  # the share of the batches that the narrow shape must take
_WIDTHS_TRIED = 16
_CALL = 64  # what one more micro-batch costs, in tokens
_FEW_BATCHES = 100  # so few do not repay a second compilation
_SHARE_OF_A_PASS = 0.5  # A step is three forward passes, and takes six times as long to compile.


class ExampleSource(NamedTuple):
    """Names one set of training examples: a task's main ones, or those of its first stage."""

    task: int
    first: bool = False  # whether these are its examples for the first stage


class _Turn(NamedTuple):
    """A step that has no batch numbers and no rate yet."""

    sources: tuple[ExampleSource, ...]
    epoch: int
    ends_epoch: bool


class Step(NamedTuple):
    """One update of the weights."""

    draws: tuple[tuple[ExampleSource, int], ...]  # each source, and the number of its batch
    rate: float  # a share of the peak learning rate
    epoch: int  # from 1, and 0 in the first stage
    ends_epoch: bool


def plan_steps(sizes: Mapping[ExampleSource, int], settings: Settings) -> list[Step]:
    """Lists every step of a run, given the number of examples in each source.

    The whole run follows from the seed, so a resumed run needs only its step's number to find its
    place in the data. Each stage has its own warm-up and decay.
    """
    first_stage = [
        _Turn((source,), epoch=0, ends_epoch=False)
        for source, size in sizes.items()
        if source.first
        for _ in range(settings.first_epochs * math.ceil(size / settings.batch_size))
    ]
    main_sizes = [size for source, size in sizes.items() if not source.first]
    if settings.max_examples:
        main_sizes = [min(size, settings.max_examples) for size in main_sizes]

    taken: Counter[ExampleSource] = Counter()
    steps = []
    for stage in (first_stage, list(_main_stage(main_sizes, settings))):
        for turn, rate in zip(stage, rate_schedule(len(stage), settings), strict=True):
            draws = tuple((source, taken[source]) for source in turn.sources)
            steps.append(Step(draws, float(rate), turn.epoch, turn.ends_epoch))
            taken.update(turn.sources)
    return steps


def lengthen_frozen_run(sizes: Sequence[int], settings: Settings) -> Settings:
    """Lengthens a frozen run whose length was left to us, so that its heads converge.

    The usual length suits fine-tuning, where the encoder does most of the learning.
    """
    if not settings.frozen or settings.epochs or settings.steps:
        return settings
    steps = _FROZEN_BATCHES * (1 if settings.schedule == "interleaved" else len(sizes))
    usual = plan_steps({ExampleSource(task): size for task, size in enumerate(sizes)}, settings)
    return settings if len(usual) >= steps else replace(settings, steps=steps)


def rate_schedule(steps: int, settings: Settings) -> np.ndarray:
    """Returns each step's share of the peak learning rate.

    It rises in a straight line over the warm-up, and with `decay` then falls in one towards zero.
    optax's schedules compute in float32, and would give a resumed run other rates.
    """
    rising = round(settings.warmup * steps)
    number = np.arange(steps)
    falling = (steps - number) / max(steps - rising, 1) if settings.decay else np.ones(steps)
    return np.where(number < rising, (number + 1) / max(rising, 1), falling)


def annealed_shares(sizes: Sequence[int], epoch: int, epochs: int) -> np.ndarray:
    """Returns each task's share of the steps in epoch `e` of `E`, counted from 0.

    A task of `N` examples gets a share in proportion to `N^a`, with `a = 1 - 0.8 e / (E - 1)`
    (Stickland and Murray 2019). So the shares start in proportion to size, and grow more equal.
    """
    weights = np.asarray(sizes, float) ** (1 - 0.8 * epoch / max(epochs - 1, 1))
    return weights / weights.sum()


def _main_stage(sizes: list[int], settings: Settings) -> Iterator[_Turn]:
    """Yields the main stage's turns.

    Under any schedule, an epoch has as many batches as the tasks hold together.
    """
    epochs, sizes = _epochs_and_sizes(sizes, settings)
    batches = np.array([math.ceil(size / settings.batch_size) for size in sizes])
    interleaved = settings.schedule == "interleaved"
    batches_in_a_step = len(sizes) if interleaved else 1
    total = settings.steps or epochs * math.ceil(batches.sum() / batches_in_a_step)
    epochs = min(epochs, total)

    rng = np.random.default_rng(settings.seed)
    for epoch in range(epochs):
        count = total * (epoch + 1) // epochs - total * epoch // epochs
        if interleaved:
            turns = np.tile(np.arange(len(sizes)), (count, 1))
        elif settings.schedule == "sequential":
            turns = _in_proportion(batches / batches.sum(), count)
        else:
            turns = rng.permutation(_in_proportion(annealed_shares(sizes, epoch, epochs), count))
        for number, tasks in enumerate(turns.tolist(), 1):
            yield _Turn(tuple(map(ExampleSource, tasks)), epoch + 1, ends_epoch=number == count)


def _epochs_and_sizes(sizes: list[int], settings: Settings) -> tuple[int, list[int]]:
    """Returns the number of epochs, and how many examples each task adds to one.

    In a run of no stated length, a small task goes round several times in an epoch if it must.
    """
    if settings.epochs or settings.steps:
        return settings.epochs or _USUAL_EPOCHS, sizes
    epochs = math.ceil(_ENOUGH_BATCHES / math.ceil(max(sizes) / settings.batch_size))
    epochs = max(min(epochs, _MOST_EPOCHS), _USUAL_EPOCHS)
    least = math.ceil(_ENOUGH_BATCHES / epochs) * settings.batch_size
    return epochs, [max(size, least) for size in sizes]


def _in_proportion(shares: np.ndarray, count: int) -> np.ndarray:
    """Shares `count` steps among the tasks in order, and returns each step's task as `[count, 1]`.

    Exact counts spare a small task the luck of a draw.
    """
    return np.searchsorted(np.cumsum(shares), (np.arange(count)[:, None] + 0.5) / count)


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
      config: the encoder's shape, which says whether a second shape of batch is worth compiling.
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
    ) -> None:
        self._inputs = inputs
        self._targets = targets
        self._seed = seed
        self._size = min(size, len(targets))
        self._batches = math.ceil(len(targets) / size)  # in one pass over the examples
        self._pass = -1
        self._partition = np.zeros((0, 0), int)
        self._lengths = np.zeros((len(targets), 1), int)
        self.shapes: list[tuple[int, int]] = []  # (rows, width), the narrow one first
        if isinstance(inputs, Sequences):
            self._lengths = inputs.lengths.reshape(len(targets), -1)
            sample = [self._lengths[self.rows(n)] for n in range(min(_SAMPLE, self._batches))]
            longest = int(self._lengths.max())
            self.shapes = _choose_shapes(sample, longest, tokens, planned, devices, config)

    def rows(self, number: int) -> np.ndarray:
        """Returns the numbers of the batch's examples, longest first."""
        this_pass, place = divmod(number, self._batches)
        if self._pass != this_pass:
            rng = np.random.default_rng((*self._seed, this_pass))
            partition = _partition_by_length(self._lengths.sum(axis=1), self._batches, rng)
            order = np.argsort(-self._lengths.max(axis=1)[partition], axis=1, kind="stable")
            self._partition = np.take_along_axis(partition, order, axis=1)
            self._pass = this_pass
        rows = self._partition[place]
        return rows[rows >= 0]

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
    return np.reshape(first_fit(lengths.ravel().tolist(), width), lengths.shape)


def _choose_shapes(
    sample: list[np.ndarray],
    longest: int,
    tokens: int,
    planned: int,
    devices: int,
    config: BertConfig | None,
) -> list[tuple[int, int]]:
    """Chooses one or two shapes `(rows, width)` for the micro-batches, the narrow one first.

    Attention's cost grows with the width, so a few long texts get a shape of their own. `sample`
    has the sequences' lengths `[examples, parts]` for each of some batches.
    """
    usual = int(np.quantile([batch.max() for batch in sample], _USUAL, method="higher"))
    work = _SHARE_OF_A_PASS * planned * float(np.mean([batch.sum() for batch in sample]))
    repays = config is None or repays_a_shape(config, work, longest - usual)
    if planned < _FEW_BATCHES or longest <= usual + _WIDTHS_TRIED or not repays:
        return [_cheapest_shape(sample, longest, tokens, devices)]
    narrow = _cheapest_shape(
        [batch for batch in sample if batch.max() <= usual], usual, tokens, devices
    )
    rest = [batch for batch in sample if batch.max() > narrow[1]]
    return [narrow, _cheapest_shape(rest or sample, longest, tokens, devices)]


def _cheapest_shape(
    sample: list[np.ndarray], least: int, tokens: int, devices: int
) -> tuple[int, int]:
    """Returns the shape, at least `least` wide, in which the sample takes the least room.

    The devices get equal shares of its rows.
    """
    parts = sample[0].shape[1]
    fewest_rows = math.ceil(parts / devices)  # for each device, so that any one example fits
    costs = {}
    widths = range(least, least + _WIDTHS_TRIED)
    for width in widths if start_jax() == "cpu" else sorted(set(map(whole_tiles, widths))):
        rows_needed = np.array([_starts(batch, width).max() // width + 1 for batch in sample])
        most_rows = min(tokens // width, math.ceil(rows_needed.max() / devices))
        for own_rows in range(fewest_rows, max(most_rows, fewest_rows) + 1):
            height = own_rows * devices
            micro_batches = np.ceil(rows_needed / height).sum()
            costs[height, width] = (own_rows * width + _CALL) * micro_batches
    return min(costs, key=costs.__getitem__)
