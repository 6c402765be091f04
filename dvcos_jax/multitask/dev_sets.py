"""Gives each task a dev set that nothing in the model has learnt.

The tasks share an encoder, so a text that one of them holds out is held out of them all.
"""

import warnings
from collections.abc import Sequence
from functools import reduce
from itertools import chain
from operator import or_
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dvcos_jax.common.copies import Hashes
from dvcos_jax.common.errors import DvcosWarning
from dvcos_jax.common.seen import Seen
from dvcos_jax.data.examples import Examples
from dvcos_jax.data.holdout import has_long_tail, hold_out, units_of, why_none
from dvcos_jax.data.records import is_missing
from dvcos_jax.multitask.checking import CheckedTask, take
from dvcos_jax.multitask.examples import matched

_FEWEST_TO_SPLIT = 20  # distinct examples
_MOST_HELD_OUT = 2000  # rows


class _Rows(NamedTuple):
    """One task's training examples, in the pool of all the tasks'."""

    hashes: Hashes
    units: np.ndarray
    members: sparse.csr_array  # `[rows, classes]`. Scores have one class, so that some are kept.
    first_units: np.ndarray
    dev_units: np.ndarray


def with_dev_sets(tasks: list[CheckedTask], inherited: Seen) -> tuple[list[CheckedTask], Seen]:
    """Holds out a tenth of each task that has no dev set, and keeps only unseen dev examples.

    `inherited` is what the encoder has seen. The result has all that the model will have seen.
    """
    pool = _pool(tasks)
    held = _given_dev_units(tasks, pool, inherited)
    # A small task goes first, or a large one with the same texts could take most of its rows.
    for task, rows in sorted(zip(tasks, pool, strict=True), key=lambda pair: len(pair[1].units)):
        if task.dev is None and len(np.unique(rows.hashes.keys)) >= _FEWEST_TO_SPLIT:
            held = _with_a_tenth(held, rows, pool, inherited.may_know(rows.hashes))
    tasks = [_split(task, rows, held, inherited) for task, rows in zip(tasks, pool, strict=True)]

    learnt = list(map(learnt_by, tasks))
    seen = reduce(or_, learnt, inherited)
    return [_unseen(*pair, seen, inherited) for pair in zip(tasks, learnt, strict=True)], seen


def learnt_by(task: CheckedTask) -> Seen:
    texts, labels = _joined(task.train, task.first)
    return Seen.of(texts, labels=labels)


def _joined(*parts: Examples | None) -> tuple[list[Any], list[Any]]:
    given = list(filter(None, parts))
    return [x for part in given for x in part.texts], [y for part in given for y in part.labels]


def _pool(tasks: list[CheckedTask]) -> list[_Rows]:
    """Finds the units among all the tasks' examples. A group belongs to its own task."""
    by_task, groups, ends, size = [], list[Any](), [], 0
    for number, task in enumerate(tasks):
        groups += [None if is_missing(group) else (number, group) for group in task.groups or ()]
        for examples in (task.train, task.first, task.dev):
            ends.append(size := size + (len(examples.texts) if examples else 0))
        groups += [None] * (size - len(groups))
        by_task.append(Hashes.of(*_joined(task.train, task.first, task.dev)))
    hashes = Hashes(*map(np.concatenate, zip(*by_task, strict=True)))
    units = units_of(hashes, groups)
    places = np.split(np.arange(size), ends)
    return [
        _Rows(hashes.take(train), units[train], _members(task), units[first], units[dev])
        for task, train, first, dev in zip(
            tasks, places[0::3], places[1::3], places[2::3], strict=False
        )
    ]


def _members(task: CheckedTask) -> sparse.csr_array:
    """Returns `[rows, classes]`, for the classes that must each keep a training row."""
    spec = task.spec
    rows: Sequence[Sequence[int]] = [[0]] * len(task.train.texts)
    if spec.classes:
        numbers = {label: number for number, label in enumerate(spec.classes)}
        several = spec.has_tags or spec.by_word
        rows = [
            sorted({numbers[label] for label in (labels if several else [labels])})
            for labels in matched(spec, task.train)
        ]
    classes = np.fromiter(chain.from_iterable(rows), int)
    matrix = np.ones(len(classes), np.float32), classes, np.cumsum([0, *map(len, rows)])
    members = sparse.csr_array(matrix, shape=(len(rows), spec.outputs))
    if spec.has_tags and has_long_tail(members):
        return sparse.csr_array(np.ones((len(rows), 1), np.float32))
    return members


def _given_dev_units(tasks: list[CheckedTask], pool: list[_Rows], inherited: Seen) -> np.ndarray:
    """Returns the units that leave the other tasks' training, since a given dev set has them."""
    held = np.empty(0, np.uint64)
    for task, rows in zip(tasks, pool, strict=True):
        if task.dev:
            new = rows.dev_units[~inherited.with_label(task.dev.texts)]
            held = np.union1d(held, np.setdiff1d(new, np.append(rows.units, rows.first_units)))
    for rows in pool:  # A class that would lose every row keeps them, and they get no dev score.
        lost = rows.members[~np.isin(rows.units, held)].sum(axis=0) == 0
        held = np.setdiff1d(held, rows.units[rows.members @ lost.astype(np.float32) > 0])
    return held


def _with_a_tenth(held: np.ndarray, rows: _Rows, pool: list[_Rows], seen: np.ndarray) -> np.ndarray:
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
        at_stake = rows.members[~inside & ~np.isin(rows.units, held)].sum(axis=0) == 0
        found = sparse.coo_array(rows.members[inside][:, at_stake])
        of_row = np.searchsorted(distinct, rows.units[inside])[found.row]
        shape = len(distinct), found.shape[1]
        blocks.append(sparse.csr_array((found.data, (of_row, found.col)), shape=shape))
    return (sparse.hstack(blocks, format="csr")[places] > 0).astype(np.float32)


def _split(task: CheckedTask, rows: _Rows, held: np.ndarray, inherited: Seen) -> CheckedTask:
    """Takes the held units out of a task's training. They are its dev set, unless it has one."""

    def without_held(examples: Examples, units: np.ndarray) -> Examples:
        return take(examples, np.flatnonzero(~np.isin(units, held)))

    name, is_held = task.spec.name, np.isin(rows.units, held)
    left_out = int(np.isin(rows.first_units, held).sum())
    dev = task.dev
    if dev:
        left_out += int(is_held.sum())
    elif is_held.any():
        dev = take(task.train, np.flatnonzero(is_held))
        _warn(
            f"Task {name!r} has no `dev`, so {is_held.sum():,} of its {len(is_held):,} examples "
            f"are held out to choose the best model."
        )
    elif len(np.unique(rows.hashes.keys)) < _FEWEST_TO_SPLIT:
        _warn(f"Task {name!r} has no `dev`, and too few examples to hold out. It gets no score.")
    else:
        cause = why_none(inherited.may_know(rows.hashes))
        _warn(f"Task {name!r} has no `dev`, and gets no score. {cause}")
    if left_out:
        _warn(f"Task {name!r} does not train on {left_out:,} examples that a task holds out.")
    first = task.first and without_held(task.first, rows.first_units)
    first = first if first and first.texts else None
    return task._replace(train=without_held(task.train, rows.units), dev=dev, first=first)


def _unseen(task: CheckedTask, own: Seen, seen: Seen, inherited: Seen) -> CheckedTask:
    """Keeps the dev examples that count. A task's `own` training set may keep a score, as such."""
    if task.dev is None:
        return task
    hashes = Hashes.of(task.dev.texts)
    is_own = own.with_label(hashes).all() and not inherited.with_label(hashes).all()
    if seen.with_label(hashes).all() and not is_own:
        _warn(
            f"Task {task.spec.name!r} gets no score: the `encoder` or a task has learnt the labels "
            f"of all its dev examples. Give it a `dev` of other texts."
        )
        return task._replace(dev=None)
    rows, protocol, is_new = seen.scored(task.dev.texts)
    return task._replace(dev=take(task.dev, rows), protocol=protocol, is_new=is_new)


def _warn(message: str) -> None:
    warnings.warn(message, DvcosWarning, stacklevel=2)
