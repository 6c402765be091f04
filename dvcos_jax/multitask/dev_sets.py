"""Gives each task a dev set that nothing has learnt.

The rules for holding out are those of `data`. What is added here is that the tasks share an
encoder, so a text that one of them holds out is held out of them all.
"""

import warnings
from functools import reduce
from itertools import compress
from operator import or_
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.data.copies import Hashes
from dvcos_jax.data.examples import Examples
from dvcos_jax.data.holdout import can_keep_classes, explain_none, hold_out, units_of
from dvcos_jax.data.labels import label_matrix
from dvcos_jax.data.seen import Seen
from dvcos_jax.data.tables import is_missing
from dvcos_jax.multitask.checks import CheckedTask, concatenate, halves_of
from dvcos_jax.multitask.tasks import SIMCSE, UNLABELLED

_FEWEST_TO_SPLIT = 20  # distinct examples
_MOST_HELD_OUT = 2000  # rows


class _Rows(NamedTuple):
    """One task's training examples, in the pool of all the tasks'."""

    hashes: Hashes
    units: np.ndarray
    labels: sparse.csr_array  # `[rows, classes]`. Scores have one class, so that some are kept.
    first_units: np.ndarray
    dev_units: np.ndarray


def split_dev_sets(tasks: list[CheckedTask], inherited: Seen) -> tuple[list[CheckedTask], Seen]:
    """Holds out a tenth of each task that has no dev set, and keeps only unseen dev examples.

    `inherited` is what the encoder has seen. The result has all that the model will have seen.
    """
    pool = _pool(tasks)
    held = _stated_dev_units(tasks, pool, inherited)
    splits = [_holds_out(task, tasks) for task in tasks]
    # A small task goes first, or a large one with the same texts could take most of its rows.
    for rows in sorted(compress(pool, splits), key=lambda rows: len(rows.units)):
        if len(np.unique(rows.hashes.keys)) >= _FEWEST_TO_SPLIT:
            held = _hold_out_a_tenth(held, rows, pool, inherited.may_know(rows.hashes))
    tasks = [_split(*own, held, inherited) for own in zip(tasks, pool, splits, strict=True)]
    tasks = [_without_dev_texts(task, tasks) for task in tasks]

    learnt = [task.seen() for task in tasks]
    seen = reduce(or_, learnt, inherited)
    tasks = [_drop_seen_dev(*pair, seen, inherited) for pair in zip(tasks, learnt, strict=True)]
    return tasks, seen


def _without_dev_texts(task: CheckedTask, tasks: list[CheckedTask]) -> CheckedTask:
    """Keeps a task with no labels off the dev texts that the units miss, as a pair is one example.

    Those are a plain text that is half of a dev pair, and a pair of which half is a dev text.
    """
    if task.spec.kind not in UNLABELLED:
        return task
    name, is_plain = task.spec.name, task.has_plain_texts
    scored = [x for other in tasks if other.dev for x in other.dev.texts]
    held = Seen.of(halves_of(scored) if is_plain else [x for x in scored if isinstance(x, str)])

    def without(examples: Examples | None) -> Examples | None:
        if not (examples and len(held.labelled)):
            return examples
        found = held.with_label(examples.texts if is_plain else halves_of(examples.texts))
        is_held = found.reshape(len(examples.texts), -1).sum(axis=1) > 0
        if is_held.all():
            raise DvcosError(f"Every example of {name!r} has a text of a dev set. Give it others.")
        if is_held.any():
            _warn(f"Task {name!r} does not train on {is_held.sum():,} examples with a dev text.")
        return examples.take(np.flatnonzero(~is_held))

    return task._replace(train=without(task.train), first=without(task.first))  # type: ignore[arg-type]


def _holds_out(task: CheckedTask, tasks: list[CheckedTask]) -> bool:
    """Plain texts take no rows from a task with labels. SimCSE has no score on them at all."""
    if task.dev or task.spec.kind == SIMCSE:
        return False
    return not task.spec.is_masked or all(other.has_plain_texts for other in tasks)


def _pool(tasks: list[CheckedTask]) -> list[_Rows]:
    """Finds the units among all the tasks' examples. A group belongs to its own task."""
    by_task, groups, ends, size = [], list[Any](), [], 0
    for number, task in enumerate(tasks):
        groups += [None if is_missing(group) else (number, group) for group in task.groups or ()]
        for examples in (task.train, task.first, task.dev):
            ends.append(size := size + (len(examples.texts) if examples else 0))
        groups += [None] * (size - len(groups))
        by_task.append(Hashes.of(*concatenate(task.train, task.first, task.dev)))
    hashes = Hashes(*map(np.concatenate, zip(*by_task, strict=True)))
    units = units_of(hashes, groups)
    places = np.split(np.arange(size), ends)
    return [
        _Rows(hashes.take(train), units[train], _label_matrix(task), units[first], units[dev])
        for task, train, first, dev in zip(
            tasks, places[0::3], places[1::3], places[2::3], strict=False
        )
    ]


def _label_matrix(task: CheckedTask) -> sparse.csr_array:
    """Returns `[rows, classes]`, for the classes that must each keep a training row."""
    spec = task.spec
    if spec.classes:
        rows = spec.match_labels(task.train.labels)
        several = spec.has_tags or spec.by_word
        labels = label_matrix(rows if several else [[label] for label in rows], spec.classes)
        if can_keep_classes(labels, spec.has_tags):
            return labels
    return sparse.csr_array(np.ones((len(task.train.texts), 1), np.float32))


def _stated_dev_units(tasks: list[CheckedTask], pool: list[_Rows], inherited: Seen) -> np.ndarray:
    """Returns the units that leave the other tasks' training, since a user's dev set has them."""
    held = np.empty(0, np.uint64)
    for task, rows in zip(tasks, pool, strict=True):
        if task.dev:
            new = rows.dev_units[~inherited.with_label(task.dev.texts)]
            held = np.union1d(held, np.setdiff1d(new, np.append(rows.units, rows.first_units)))
    for rows in pool:  # A class that would lose every row keeps them, and they get no dev score.
        lost = rows.labels[~np.isin(rows.units, held)].sum(axis=0) == 0
        held = np.setdiff1d(held, rows.units[rows.labels @ lost.astype(np.float32) > 0])
    return held


def _hold_out_a_tenth(
    held: np.ndarray, rows: _Rows, pool: list[_Rows], seen: np.ndarray
) -> np.ndarray:
    """Adds units to the `held` ones, until they have about a tenth of the rows."""
    wanted = min(len(rows.units) // 10, _MOST_HELD_OUT)
    while True:
        is_held = np.isin(rows.units, held)
        lacking, left = wanted - int(is_held.sum()), rows.units[~is_held]
        if lacking < wanted / 2:  # Rows that must train, for a rare class, make a round smaller.
            return held
        marked = hold_out(left, _classes_at_stake(left, held, pool), lacking, 0, seen[~is_held])
        units, sizes = np.unique(left[marked], return_counts=True)
        if not len(units):
            return held
        order = np.argsort(sizes, kind="stable")
        fitting = (np.cumsum(sizes[order]) <= _MOST_HELD_OUT - is_held.sum()).sum()
        if not fitting and is_held.any():
            return held
        held = np.union1d(held, units[order[: max(fitting, 1)]])


def _classes_at_stake(units: np.ndarray, held: np.ndarray, pool: list[_Rows]) -> sparse.csr_array:
    """Returns `[rows, classes]`, for every task's classes that train on these `units` alone."""
    distinct, places = np.unique(units, return_inverse=True)
    blocks = []
    for rows in pool:
        inside = np.isin(rows.units, distinct)
        at_stake = rows.labels[~inside & ~np.isin(rows.units, held)].sum(axis=0) == 0
        found = sparse.coo_array(rows.labels[inside][:, at_stake])
        of_row = np.searchsorted(distinct, rows.units[inside])[found.row]
        shape = len(distinct), found.shape[1]
        blocks.append(sparse.csr_array((found.data, (of_row, found.col)), shape=shape))
    return (sparse.hstack(blocks, format="csr")[places] > 0).astype(np.float32)


def _split(
    task: CheckedTask, rows: _Rows, holds_out: bool, held: np.ndarray, inherited: Seen
) -> CheckedTask:
    """Takes the held units out of a task's training. They are its dev set, unless it has one."""

    def without_held(examples: Examples, units: np.ndarray) -> Examples:
        return examples.take(np.flatnonzero(~np.isin(units, held)))

    name, is_held = task.spec.name, np.isin(rows.units, held)
    left_out = int(np.isin(rows.first_units, held).sum())
    dev = task.dev
    if not holds_out:
        left_out += int(is_held.sum())
    elif is_held.any():
        dev = task.train.take(np.flatnonzero(is_held))
        _warn(
            f"Task {name!r} has no `dev`, so {is_held.sum():,} of its {len(is_held):,} examples "
            f"are held out to choose the best model."
        )
    elif len(np.unique(rows.hashes.keys)) < _FEWEST_TO_SPLIT:
        _warn(f"Task {name!r} has no `dev`, and too few examples to hold out. It gets no score.")
    else:
        cause = explain_none(inherited.may_know(rows.hashes))
        _warn(f"Task {name!r} has no `dev`, and gets no score. {cause}")
    if left_out:
        _warn(f"Task {name!r} does not train on {left_out:,} examples that a task holds out.")
    if is_held.all():
        raise DvcosError(f"Every example of {name!r} is in another task's dev set. Give it others.")
    first = task.first and without_held(task.first, rows.first_units)
    first = first if first and first.texts else None
    return task._replace(train=without_held(task.train, rows.units), dev=dev, first=first)


def _drop_seen_dev(task: CheckedTask, own: Seen, seen: Seen, inherited: Seen) -> CheckedTask:
    """Keeps the dev examples that count. A task's `own` training set may keep a score, as such."""
    if task.dev is None:
        return task
    if task.spec.is_masked:
        own, seen = own.as_if_labelled(), seen.as_if_labelled()
    hashes = Hashes.of(task.dev.texts)
    is_own = own.with_label(hashes).all() and not inherited.with_label(hashes).all()
    if seen.with_label(hashes).all() and not is_own:
        _warn(
            f"Task {task.spec.name!r} gets no score: the `encoder` or a task has learnt the labels "
            f"of all its dev examples. Give it a `dev` of other texts."
        )
        return task._replace(dev=None)
    rows, protocol, is_new = seen.scored(task.dev.texts)
    return task._replace(dev=task.dev.take(rows), protocol=protocol, dev_is_unseen=is_new)


def _warn(message: str) -> None:
    warnings.warn(message, DvcosWarning, stacklevel=2)
