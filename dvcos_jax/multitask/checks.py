"""Checks every task before anything trains, and gives each a dev set that nothing has learnt.

The rules for labels and for holding out are those of `data`. What is added here is that the tasks
share an encoder, so a text that one of them holds out is held out of them all.
"""

import warnings
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import or_
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dvcos_jax.common.errors import DvcosError, DvcosWarning, listed, prefix_errors
from dvcos_jax.data.copies import Hashes
from dvcos_jax.data.examples import ANY_SCORE, Examples, as_examples, check_tag_names
from dvcos_jax.data.holdout import can_keep_classes, explain_none, hold_out, units_of
from dvcos_jax.data.labels import (
    LabelRules,
    all_labels,
    distinct_labels,
    label_matrix,
    warn_of_unseen,
)
from dvcos_jax.data.numeric import usual_range
from dvcos_jax.data.seen import Seen
from dvcos_jax.data.tables import is_missing
from dvcos_jax.multitask.heads import check_loss
from dvcos_jax.multitask.inputs import encode_targets
from dvcos_jax.multitask.tasks import (
    KIND,
    PAIRED,
    RANGE,
    SCORED,
    TAGS,
    WORDS,
    FileTask,
    Task,
    TaskSpec,
    layout_for,
)
from dvcos_jax.settings.fields import POSITIVE, Rule
from dvcos_jax.settings.multitask import PAIRS

FUNCTION = Rule(callable, "a function").or_else(None)
_FEWEST_TO_SPLIT = 20  # distinct examples
_MOST_HELD_OUT = 2000  # rows


class CheckedTask(NamedTuple):
    """A task's spec and its checked examples. `split_dev_sets` settles the fields about `dev`."""

    options: Task  # as the user gave it
    spec: TaskSpec
    train: Examples
    dev: Examples | None
    first: Examples | None
    groups: list[Any] | None = None  # of `train`, before any of it is held out
    protocol: Mapping[str, Any] = MappingProxyType({})  # what goes with the dev scores
    dev_is_unseen: bool = True  # whether `dev` may choose the epoch, and calibrate

    def seen(self) -> Seen:
        """Returns the record of the texts that it trains on."""
        texts, labels = _concatenate(self.train, self.first)
        return Seen.of(texts, labels=labels)


def check_tasks(tasks: Sequence[Task], pairs: str, as_typed: bool = False) -> list[CheckedTask]:
    """Checks the tasks. `pairs` says how to read the pairs of a task that leaves that open.

    With `as_typed` no label is respelled, dropped or doubted, as in the runs of formats 1 and 2.
    """
    if not (isinstance(tasks, Sequence) and tasks and all(isinstance(t, Task) for t in tasks)):
        raise DvcosError(f"`tasks` must be a list of Task, not {tasks!r:.40}.")
    names = [task.name for task in tasks]
    if not all(isinstance(name, str) and name and names.count(name) == 1 for name in names):
        raise DvcosError(f"The tasks are called {listed(names)}. Give each a name of its own.")
    checked = []
    for task in tasks:
        with prefix_errors(f"Task {task.name!r}"):
            checked.append(_check_task(task, pairs, as_typed))
    return checked


def check_options(task: Task) -> None:
    """Checks all of a task but its name and its examples."""
    KIND.check("kind", task.kind)
    POSITIVE.check("weight", task.weight)
    PAIRS.or_else(None).check("pairs", task.pairs)
    RANGE.or_else(None).check("range", task.range)
    FUNCTION.check("head", task.head)
    FUNCTION.check("loss", task.loss)
    if task.range and task.kind not in SCORED:
        raise DvcosError("Only scores have a `range`. Remove it, or change the `kind`.")
    if task.pairs and task.kind not in PAIRED:
        raise DvcosError("Single texts have no `pairs`. Remove it, or change the `kind`.")


def _check_task(task: Task, pairs: str, as_typed: bool) -> CheckedTask:
    check_options(task)
    scores = (task.range or ANY_SCORE) if task.kind in SCORED else None
    remembered = task.columns if isinstance(task, FileTask) else {}
    rules = {"missing_label": task.missing_label, "exact_labels": task.exact_labels or as_typed}
    layout = layout_for(task.kind, remembered=remembered, **rules)
    train, columns, groups = as_examples(task.train, "train", layout, scores, groups=task.groups)
    layout, classes = layout_for(task.kind, remembered=columns), distinct_labels(train.labels)
    spellings = None if as_typed else classes
    dev, first = (
        None if split is None else as_examples(split, name, layout, scores, spellings).examples
        for name, split in (("dev", task.dev), ("first", task.first))
    )
    if len(classes) < 2:
        raise DvcosError(
            f"every training label is {next(iter(classes), None)!r}. Add examples with another, "
            f"or check which column holds the labels."
        )
    if task.kind == TAGS and not LabelRules.of(None, columns).exact_labels:
        check_tag_names(train.labels)

    spec = _make_spec(task, pairs, train, classes, columns)
    if task.loss:
        check_loss(spec, task.loss, encode_targets(spec, train))
    first_labels = spec.match_labels(first.labels) if first and spec.classes else []
    if strange := set(all_labels(first_labels)) - set(classes):
        raise DvcosError(
            f"`first` has the labels {listed(sorted(strange, key=str))}, and `train` has "
            f"{listed(spec.classes)}. Give both the same."
        )
    if dev and spec.classes:
        warn_of_unseen(all_labels(spec.match_labels(dev.labels)), spec.classes)
    return CheckedTask(task, spec, train, dev, first, groups)


def _make_spec(
    task: Task, pairs: str, train: Examples, labels: list[Any], columns: Mapping[str, Any]
) -> TaskSpec:
    """`labels` are the distinct ones of `train`."""
    paired, scored = task.kind in PAIRED, task.kind in SCORED
    is_similarity = isinstance(task, FileTask) and task.is_similarity
    if pairs == "by-kind":
        pairs = "ordered" if scored else "joint"
    if pairs == "ordered" and is_similarity:
        pairs = "towers"
    follows_report = paired and "report" in (task.pairs, pairs)

    bounds = task.range
    if scored and not bounds:
        extremes = min(labels), max(labels)
        bounds = extremes if follows_report else usual_range(train.labels, train.texts)
    return TaskSpec(
        task.name,
        task.kind,
        pairs=(task.pairs or pairs) if paired else None,
        classes=() if scored else _sort_classes(labels),
        range=(float(bounds[0]), float(bounds[1])) if bounds else None,
        range_is_stated=task.range is not None,
        custom_head=task.head is not None,
        columns=columns,
        by_error=scored and not is_similarity and not follows_report,
        windowed=task.kind == WORDS,
    )


def _sort_classes(labels: list[Any]) -> tuple[Any, ...]:
    try:
        return tuple(sorted(labels))
    except TypeError as error:
        raise DvcosError(
            f"the labels mix strings and numbers: {listed(sorted(labels, key=str))}. Make them "
            f"all of one type."
        ) from error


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
    # A small task goes first, or a large one with the same texts could take most of its rows.
    for task, rows in sorted(zip(tasks, pool, strict=True), key=lambda pair: len(pair[1].units)):
        if task.dev is None and len(np.unique(rows.hashes.keys)) >= _FEWEST_TO_SPLIT:
            held = _hold_out_a_tenth(held, rows, pool, inherited.may_know(rows.hashes))
    tasks = [_split(task, rows, held, inherited) for task, rows in zip(tasks, pool, strict=True)]

    learnt = [task.seen() for task in tasks]
    seen = reduce(or_, learnt, inherited)
    tasks = [_drop_seen_dev(*pair, seen, inherited) for pair in zip(tasks, learnt, strict=True)]
    return tasks, seen


def _concatenate(*parts: Examples | None) -> tuple[list[Any], list[Any]]:
    splits = list(filter(None, parts))
    return [x for s in splits for x in s.texts], [y for s in splits for y in s.labels]


def _pool(tasks: list[CheckedTask]) -> list[_Rows]:
    """Finds the units among all the tasks' examples. A group belongs to its own task."""
    by_task, groups, ends, size = [], list[Any](), [], 0
    for number, task in enumerate(tasks):
        groups += [None if is_missing(group) else (number, group) for group in task.groups or ()]
        for examples in (task.train, task.first, task.dev):
            ends.append(size := size + (len(examples.texts) if examples else 0))
        groups += [None] * (size - len(groups))
        by_task.append(Hashes.of(*_concatenate(task.train, task.first, task.dev)))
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


def _split(task: CheckedTask, rows: _Rows, held: np.ndarray, inherited: Seen) -> CheckedTask:
    """Takes the held units out of a task's training. They are its dev set, unless it has one."""

    def without_held(examples: Examples, units: np.ndarray) -> Examples:
        return examples.take(np.flatnonzero(~np.isin(units, held)))

    name, is_held = task.spec.name, np.isin(rows.units, held)
    left_out = int(np.isin(rows.first_units, held).sum())
    dev = task.dev
    if dev:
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
    first = task.first and without_held(task.first, rows.first_units)
    first = first if first and first.texts else None
    return task._replace(train=without_held(task.train, rows.units), dev=dev, first=first)


def _drop_seen_dev(task: CheckedTask, own: Seen, seen: Seen, inherited: Seen) -> CheckedTask:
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
    return task._replace(dev=task.dev.take(rows), protocol=protocol, dev_is_unseen=is_new)


def _warn(message: str) -> None:
    warnings.warn(message, DvcosWarning, stacklevel=2)
