"""Which batches each step takes, and at what share of the learning rate."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dvcos_jax.settings.multitask import Settings

_USUAL_EPOCHS, _MOST_EPOCHS, _ENOUGH_STEPS = 3, 20, 300
# With fewer, a head of many classes stays well behind a logistic regression on the same vectors.
_FROZEN_BATCHES = 5000


class ExampleSource(NamedTuple):
    task: int
    first: bool = False  # whether these are its examples for the first stage


class Step(NamedTuple):
    draws: tuple[tuple[ExampleSource, int], ...]  # the numbers of its batches
    rate: float  # a share of the peak learning rate
    epoch: int  # from 1, and 0 in the first stage
    ends_epoch: bool


def plan(sizes: Mapping[ExampleSource, int], settings: Settings) -> list[Step]:
    """The whole run follows from the seed, so a step's number is all of its data position."""
    early = [
        (source,)
        for source, size in sizes.items()
        if source.first
        for _ in range(settings.first_epochs * -(-size // settings.batch_size))
    ]
    counted = [min(n, settings.max_examples or n) for s, n in sizes.items() if not s.first]
    first: list[Any] = [(sources, 0, False) for sources in early]
    taken: Counter[ExampleSource] = Counter()
    steps = []
    for stage in (first, list(_main_stage(counted, settings))):
        for (sources, *place), rate in zip(stage, rates(len(stage), settings), strict=True):
            steps.append(Step(tuple((s, taken[s]) for s in sources), float(rate), *place))
            taken.update(sources)
    return steps


def long_enough_for_heads(sizes: Sequence[int], settings: Settings) -> Settings:
    """Lengthens a frozen run whose length was left to us, so that its heads converge.

    The usual length suits fine-tuning, where the encoder does most of the learning.
    """
    if not settings.frozen or settings.epochs or settings.steps:
        return settings
    steps = _FROZEN_BATCHES * (1 if settings.schedule == "interleaved" else len(sizes))
    usual = plan({ExampleSource(task): size for task, size in enumerate(sizes)}, settings)
    return settings if len(usual) >= steps else replace(settings, steps=steps)


def rates(steps: int, settings: Settings) -> np.ndarray:
    """A straight rise over the warm-up, and then with `decay` a straight fall towards zero."""
    rising, number = round(settings.warmup * steps), np.arange(steps)
    falling = (steps - number) / max(steps - rising, 1) if settings.decay else np.ones(steps)
    return np.where(number < rising, (number + 1) / max(rising, 1), falling)


def annealed_shares(sizes: Sequence[int], epoch: int, epochs: int) -> np.ndarray:
    """In proportion to `N^a`, with `a = 1 - 0.8 e / (E - 1)` (Stickland and Murray 2019)."""
    weights = np.asarray(sizes, float) ** (1 - 0.8 * epoch / max(epochs - 1, 1))
    return weights / weights.sum()


def _main_stage(
    sizes: list[int], settings: Settings
) -> Iterator[tuple[tuple[ExampleSource, ...], int, bool]]:
    """Under any schedule, an epoch has as many batches as the tasks hold together."""
    batches = np.array([-(-size // settings.batch_size) for size in sizes])
    together = settings.schedule == "interleaved"
    length = -(-int(batches.sum()) // (len(sizes) if together else 1))
    enough = min(-(-_ENOUGH_STEPS // int(batches.sum())), _MOST_EPOCHS)
    epochs = settings.epochs or (_USUAL_EPOCHS if settings.steps else max(enough, _USUAL_EPOCHS))
    total = settings.steps or epochs * length
    epochs = min(epochs, total)
    rng = np.random.default_rng(settings.seed)
    for epoch in range(epochs):
        count = total * (epoch + 1) // epochs - total * epoch // epochs
        if together:
            turns = np.tile(np.arange(len(sizes)), (count, 1))
        elif settings.schedule == "sequential":
            turns = _in_proportion(batches / batches.sum(), count)
        else:
            turns = rng.permutation(_in_proportion(annealed_shares(sizes, epoch, epochs), count))
        for number, tasks in enumerate(turns.tolist(), 1):
            yield tuple(map(ExampleSource, tasks)), epoch + 1, number == count


def _in_proportion(shares: np.ndarray, count: int) -> np.ndarray:
    """`[count, 1]` tasks in order. Exact counts spare a small task the luck of a draw."""
    return np.searchsorted(np.cumsum(shares), (np.arange(count)[:, None] + 0.5) / count)
