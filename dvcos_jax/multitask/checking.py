"""Checks every task before anything trains, and holds out dev sets."""

import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from dvcos_jax.common.errors import DvcosError, DvcosWarning, listed
from dvcos_jax.common.fingerprints import fingerprints
from dvcos_jax.data.doubts import IN_A_TASK, warn_of_doubtful_labels
from dvcos_jax.data.examples import ANY_SCORE, Examples
from dvcos_jax.data.frames import column_names, remembered_columns
from dvcos_jax.data.inputs import as_column, as_text_rows, as_texts
from dvcos_jax.data.records import is_missing
from dvcos_jax.data.spellings import label_matcher, warn_of_unseen
from dvcos_jax.multitask.tasks import KIND, Task, TaskSpec
from dvcos_jax.settings.multitask import PAIRS
from dvcos_jax.settings.rules import POSITIVE, Rule

_FEWEST_TO_SPLIT, _MOST_HELD_OUT = 20, 2000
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
    given: Task
    spec: TaskSpec
    train: Examples
    dev: Examples | None
    first: Examples | None


def check_tasks(tasks: Sequence[Task], pairs: str) -> list[CheckedTask]:
    if not (isinstance(tasks, Sequence) and tasks and all(isinstance(t, Task) for t in tasks)):
        raise DvcosError(f"`tasks` must be a list of Task, not {tasks!r:.40}.")
    names = [task.name for task in tasks]
    if not all(isinstance(name, str) and name and names.count(name) == 1 for name in names):
        raise DvcosError(f"The tasks are called {listed(names)}. Give each a name of its own.")
    checked = []
    for task in tasks:
        with naming(f"Task {task.name!r}"):
            checked.append(_check(task, pairs))
    return checked


@contextmanager
def naming(place: str) -> Iterator[None]:
    try:
        yield
    except DvcosError as error:
        raise DvcosError(f"{place}: {error}") from error


def check_options(task: Task) -> None:
    KIND.check("kind", task.kind)
    POSITIVE.check("weight", task.weight)
    PAIRS.or_else(None).check("pairs", task.pairs)
    RANGE.or_else(None).check("range", task.range)
    _FUNCTION.check("head", task.head)
    _FUNCTION.check("loss", task.loss)
    if task.range and task.kind != "scored_pairs":
        raise DvcosError("Only scored_pairs have a `range`. Remove it, or change the `kind`.")
    if task.pairs and task.kind == "classification":
        raise DvcosError("Single texts have no `pairs`. Remove it, or change the `kind`.")


def _check(task: Task, pairs: str) -> CheckedTask:
    check_options(task)
    paired, scored = task.kind != "classification", task.kind == "scored_pairs"
    scores = (task.range or ANY_SCORE) if scored else None
    train = as_examples(task.train, "train", paired, scores)
    columns = dict(task._columns) or column_names(*task.train)
    dev, first = (
        None if examples is None else as_examples(examples, name, paired, scores, columns)
        for name, examples in (("dev", task.dev), ("first", task.first))
    )
    if not scored:
        warn_of_doubtful_labels(f"Task {task.name!r}", train.labels, IN_A_TASK)
    if len(distinct := set(train.labels)) < 2:
        raise DvcosError(
            f"every training label is {distinct.pop()!r}. Add examples with another, or check "
            f"which column holds the labels."
        )
    low, high = task.range or (min(distinct), max(distinct)) if scored else (0, 0)
    spec = TaskSpec(
        task.name,
        task.kind,
        pairs=(task.pairs or pairs) if paired else None,
        classes=() if scored else _classes(distinct),
        range=(float(low), float(high)) if scored else None,
        range_is_stated=task.range is not None,
        custom_head=task.head is not None,
        columns=columns,
    )
    if first and spec.classes and (strange := set(matched(spec, first)) - distinct):
        raise DvcosError(
            f"`first` has the labels {listed(sorted(strange, key=str))}, and `train` has "
            f"{listed(spec.classes)}. Give both the same."
        )
    if dev is None:
        train, dev = _hold_out(task.name, train)
    elif spec.classes:
        warn_of_unseen(matched(spec, dev), spec.classes)
    return CheckedTask(task, spec, train, dev, first)


def as_inputs(texts: Any, name: str, paired: bool, columns: Mapping[str, Any]) -> list[Any]:
    """Returns strings, or pairs of them. Of a data frame, it takes the `columns` of training."""
    texts = remembered_columns(texts, columns, name)
    if not paired:
        return as_texts(texts, name)
    rows = as_text_rows(texts, name, "pairs")
    for number, row in enumerate(rows):
        if not isinstance(row, list | tuple) or len(row) != 2:
            raise DvcosError(
                f"{name}[{number}] is {row!r:.40}, and this task takes pairs. Give each as "
                f"(first, second), as zip does."
            )
    as_texts(rows, name)
    return list(map(tuple, rows))


def as_examples(
    given: Any,
    name: str,
    paired: bool,
    scores: Sequence[float] | None,
    columns: Mapping[str, Any] | None = None,
) -> Examples:
    if not isinstance(given, list | tuple) or len(given) != 2:
        raise DvcosError(f"`{name}` must be (texts, labels), not {given!r:.40}.")
    if not (texts := as_inputs(given[0], f"{name} texts", paired, columns or {})):
        raise DvcosError(f"`{name}` has no examples. Give some.")
    labels = as_column(given[1], "labels", len(texts))
    labels = [x.item() if getattr(x, "shape", None) == () else x for x in labels]
    for number, label in enumerate(labels):
        fits = isinstance(label, Real if scores else str | int | float)
        if is_missing(label) or not fits:
            wanted = "a number" if scores else "one string, number or boolean"
            raise DvcosError(
                f"{name} labels[{number}] is {label!r:.40}. Make it {wanted}, or remove the row."
            )
        if scores and not (math.isfinite(label) and scores[0] <= label <= scores[1]):
            raise DvcosError(
                f"{name} labels[{number}] is {label}, outside the task's range, {scores[0]:g} to "
                f"{scores[1]:g}. Correct the score, or the range."
            )
    return Examples(texts, labels)


def matched(spec: TaskSpec, examples: Examples) -> list[Any]:
    """Each label as the class that it stands for, if there is one."""
    match = label_matcher(spec.classes)
    return list(map(match, examples.labels))


def prints_of(examples: Examples) -> np.ndarray:
    """A pair has the same one in either order."""
    if isinstance(examples.texts[0], str):
        return fingerprints(examples.texts)
    first, second = map(fingerprints, zip(*examples.texts, strict=True))
    return first + second


def take(examples: Examples, rows: Iterable[int]) -> Examples:
    rows = list(rows)
    return Examples(*([column[i] for i in rows] for column in examples))


def sample_of(examples: Examples, size: int) -> Examples:
    """At most `size`, in their order. No seed changes it."""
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


def _hold_out(name: str, train: Examples) -> tuple[Examples, Examples | None]:
    """By hash, so that copies stay on one side, and no seed or order changes the split."""
    prints = prints_of(train)
    if len(distinct := np.unique(prints)) < _FEWEST_TO_SPLIT:
        message = f"Task {name!r} has no `dev`, and too few examples to hold out. It gets no score."
        warnings.warn(message, DvcosWarning, stacklevel=5)
        return train, None
    held = prints < distinct[min(len(distinct) // 10, _MOST_HELD_OUT)]
    message = (
        f"Task {name!r} has no `dev`, so {held.sum():,} of its {len(held):,} examples are held "
        f"out to choose the best model."
    )
    warnings.warn(message, DvcosWarning, stacklevel=5)
    return take(train, np.flatnonzero(~held)), take(train, np.flatnonzero(held))
