"""Plans a run's steps.

A run has up to two stages. In the first, each task that has `first` examples trains on them alone.
In the main stage, all the tasks train, in the turns that the setting `schedule` gives them.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dvcos_jax.settings.multitask import Settings

# A run of no stated length has the usual epochs, or more if its tasks are too small for them.
_USUAL_EPOCHS = 3
_MOST_EPOCHS = 20
_ENOUGH_BATCHES = 300  # for each task
# With fewer, a head of many classes stays well behind a logistic regression on the same vectors.
_FROZEN_BATCHES = 5000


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
