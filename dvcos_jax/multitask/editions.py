"""Lets a run that an earlier release began end as it would have there.

A checkpoint holds only the weights and the step's number, and the rest follows from the rules of
its release. `Settings.edition` names those rules:

0. The first.
1. A frozen run is lengthened.
2. Probabilities are calibrated.
3. Today's: pairs are read in order, small data gets more steps, idle heads stand still, far-out
   numbers are clipped, and seen rows are neither held out nor scored.
"""

from collections.abc import Mapping
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from dvcos_jax.data.copies import Hashes
from dvcos_jax.data.seen import Seen
from dvcos_jax.multitask.checks import CheckedTask, learnt_by, take
from dvcos_jax.settings.multitask import Settings


def in_edition(edition: int, settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """Returns the settings as that edition made them from the same preset and `changes`."""
    if edition == settings.edition:
        return settings
    earlier = type("EarlierSettings", (Settings,), {"edition": edition})
    left_to_us = settings.pairs == "ordered" and "pairs" not in changes
    return earlier(**vars(settings) | ({"pairs": "towers"} if left_to_us else {}))


def with_earlier_dev_sets(
    tasks: list[CheckedTask], inherited: Seen
) -> tuple[list[CheckedTask], Seen]:
    """Stands for `with_dev_sets` before edition 3, where every dev example counted."""
    tasks = [task if task.dev else _split_by_hash(task) for task in tasks]
    seen = reduce(or_, map(learnt_by, tasks), inherited)
    return [
        task._replace(protocol=seen.scored(task.dev.texts).fields) if task.dev else task
        for task in tasks
    ], seen


def _split_by_hash(task: CheckedTask) -> CheckedTask:
    prints = Hashes.of(task.train.texts).prints
    distinct = np.unique(prints)
    if len(distinct) < 20:
        return task
    held = prints < distinct[min(len(distinct) // 10, 2000)]
    train, dev = (take(task.train, np.flatnonzero(rows)) for rows in (~held, held))
    return task._replace(train=train, dev=dev)
