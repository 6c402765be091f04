"""Gives each task a dev set that nothing in the model has learnt.

The tasks share an encoder, so a text that one of them holds out is held out of them all.
"""

import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import chain
from numbers import Real
from operator import or_
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dvcos_jax.bert.encoder import TextEncoder
from dvcos_jax.common.errors import DvcosError, DvcosWarning, listed
from dvcos_jax.data.copies import Hashes
from dvcos_jax.data.examples import ANY_SCORE, Examples
from dvcos_jax.data.holdout import has_long_tail, hold_out, units_of, why_none
from dvcos_jax.data.labels import LabelRules, warn_of_unseen
from dvcos_jax.data.numeric import usual_range
from dvcos_jax.data.seen import Seen
from dvcos_jax.data.tables import is_missing
from dvcos_jax.multitask.evaluate import targets_of
from dvcos_jax.multitask.heads import check_loss
from dvcos_jax.multitask.tasks import (
    KIND,
    PAIRED,
    SCORED,
    TAGS,
    WORDS,
    Task,
    TaskSpec,
    all_labels,
    as_examples,
    labels_met,
    matched,
    training_set,
)
from dvcos_jax.settings.fields import POSITIVE, Rule
from dvcos_jax.settings.multitask import PAIRS, Settings

# FROM multitask.checking: Checks every task before anything trains.

_FUNCTION = Rule(callable, "a function").or_else(None)
RANGE = Rule(
    lambda x: (
        isinstance(x, list | tuple)
        and len(x) == 2
        and all(isinstance(end, Real) for end in x)
        and -math.inf < x[0] < x[1] < math.inf
    ),
    "the lowest score and the highest, as in [0, 5]",
)


class CheckedTask(NamedTuple):
    """A task as the user gave it, with its spec and its checked examples.

    `dev_sets.with_dev_sets` settles `dev` and the fields that describe it.
    """

    given: Task
    spec: TaskSpec
    train: Examples
    dev: Examples | None
    first: Examples | None
    groups: list[Any] | None = None  # of `train`, before any of it is held out
    protocol: Mapping[str, Any] = MappingProxyType({})  # what goes with the dev scores
    is_new: bool = True  # whether `dev` may choose the epoch, and calibrate


def check_tasks(
    tasks: Sequence[Task], pairs: str, edition: int = Settings.edition
) -> list[CheckedTask]:
    """Checks the tasks. `pairs` says how to read the pairs of a task that leaves that open."""
    if not (isinstance(tasks, Sequence) and tasks and all(isinstance(t, Task) for t in tasks)):
        raise DvcosError(f"`tasks` must be a list of Task, not {tasks!r:.40}.")
    names = [task.name for task in tasks]
    if not all(isinstance(name, str) and name and names.count(name) == 1 for name in names):
        raise DvcosError(f"The tasks are called {listed(names)}. Give each a name of its own.")
    checked = []
    for task in tasks:
        with naming(f"Task {task.name!r}"):
            checked.append(_check(task, pairs, edition))
    return checked


def check_readable(tasks: list[CheckedTask], encoder: TextEncoder) -> None:
    """Refuses a task whose texts are mostly unknown to the encoder's tokenizer."""
    for task in tasks:
        with naming(f"Task {task.spec.name!r}"):
            encoder.require_readable(task.train.texts)


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Puts `place` before the message of any `DvcosError` that is raised inside."""
    try:
        yield
    except DvcosError as error:
        raise DvcosError(f"{place}: {error}") from error


def check_options(task: Task) -> None:
    """Checks all of a task but its name and its examples."""
    KIND.check("kind", task.kind)
    POSITIVE.check("weight", task.weight)
    PAIRS.or_else(None).check("pairs", task.pairs)
    RANGE.or_else(None).check("range", task.range)
    _FUNCTION.check("head", task.head)
    _FUNCTION.check("loss", task.loss)
    if task.range and task.kind not in SCORED:
        raise DvcosError("Only scores have a `range`. Remove it, or change the `kind`.")
    if task.pairs and task.kind not in PAIRED:
        raise DvcosError("Single texts have no `pairs`. Remove it, or change the `kind`.")


def _check(task: Task, pairs: str, edition: int) -> CheckedTask:
    check_options(task)
    paired = task.kind in PAIRED
    scored = task.kind in SCORED
    is_symmetric = task._is_similarity or edition < 3
    if pairs == "by-kind":
        pairs = "ordered" if scored else "joint"
    if pairs == "ordered" and is_symmetric:
        pairs = "towers"
    is_the_reports = paired and "report" in (task.pairs, pairs)
    allowed_scores = (task.range or ANY_SCORE) if scored else None
    train, columns, groups = training_set(task, allowed_scores)
    classes = list(dict.fromkeys(all_labels(task.kind, train.labels)))
    dev = first = None
    if task.dev is not None:
        dev = as_examples(task.dev, "dev", task.kind, allowed_scores, columns, classes)
    if task.first is not None:
        first = as_examples(task.first, "first", task.kind, allowed_scores, columns, classes)

    distinct = set(classes)
    if len(distinct) < 2:
        raise DvcosError(
            f"every training label is {next(iter(distinct), None)!r}. Add examples with another, "
            f"or check which column holds the labels."
        )

    if task.kind == TAGS and edition >= 3 and not LabelRules.of(None, columns).exact_labels:
        _check_tags(train.labels, distinct)

    score_range = None
    if scored:
        is_robust = edition >= 3 and not is_the_reports
        found = (
            usual_range(train.labels, train.texts) if is_robust else (min(distinct), max(distinct))
        )
        low, high = task.range or found
        score_range = float(low), float(high)
    spec = TaskSpec(
        task.name,
        task.kind,
        pairs=(task.pairs or pairs) if paired else None,
        classes=() if scored else _classes(distinct),
        range=score_range,
        range_is_stated=task.range is not None,
        custom_head=task.head is not None,
        columns=columns,
        by_error=scored and not is_symmetric and not is_the_reports,
        windowed=task.kind == WORDS and edition >= 3,
    )
    if task.loss:
        check_loss(spec, task.loss, targets_of(spec, train))

    if first and spec.classes and (strange := {*labels_met(spec, first)} - distinct):
        raise DvcosError(
            f"`first` has the labels {listed(sorted(strange, key=str))}, and `train` has "
            f"{listed(spec.classes)}. Give both the same."
        )
    if dev and spec.classes:
        warn_of_unseen(labels_met(spec, dev), spec.classes)
    return CheckedTask(task, spec, train, dev, first, groups)


def _check_tags(rows: list[tuple[Any, ...]], distinct: set[Any]) -> None:
    """Refuses rows of probabilities, or of zeros and ones, in place of the tags' names."""
    remedy = "Give each example a list of the names of its tags"
    if all(len(row) == len(distinct) for row in rows):
        raise DvcosError(f"every training example has the tags {listed(rows[0])}. {remedy}.")
    try:
        numbers = np.array([float(tag) for tag in distinct])
    except ValueError:
        return
    are_shares = ((numbers >= 0) & (numbers <= 1)).all()
    seldom_repeat = len(distinct) > max(len(rows), 10)
    if (numbers % 1).any() and (are_shares or seldom_repeat):
        raise DvcosError(
            f"the tags are {len(distinct):,} numbers, as in {listed(max(rows, key=len), 4)}, which "
            f"look like probabilities. {remedy}, such as those above 0.5. If these are names, set "
            f"`exact_labels=True`."
        )


def take(examples: Examples, rows: Iterable[int]) -> Examples:
    """Returns the examples with those numbers."""
    rows = list(rows)
    return Examples(*([column[i] for i in rows] for column in examples))


def sample_of(examples: Examples, size: int) -> Examples:
    """Returns at most `size` of the examples, in their order, and the same for any seed."""
    rows = np.random.default_rng(0).permutation(len(examples.texts))[:size]
    return take(examples, np.sort(rows))


def _classes(labels: set[Any]) -> tuple[Any, ...]:
    try:
        return tuple(sorted(labels))
    except TypeError as error:
        raise DvcosError(
            f"the labels mix strings and numbers: {listed(sorted(labels, key=str))}. Make them "
            f"all of one type."
        ) from error


# FROM multitask.dev_sets:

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
