"""Checks every task before anything trains."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Real
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from dvcos_jax.bert.text_encoder import TextEncoder
from dvcos_jax.common.errors import DvcosError, listed
from dvcos_jax.data.examples import ANY_SCORE, Examples
from dvcos_jax.data.label_rules import LabelRules
from dvcos_jax.data.numeric import usual_range
from dvcos_jax.data.spellings import warn_of_unseen
from dvcos_jax.multitask.examples import all_labels, as_examples, labels_met, training_set
from dvcos_jax.multitask.heads import check_loss
from dvcos_jax.multitask.scoring import targets_of
from dvcos_jax.multitask.tasks import KIND, PAIRED, SCORED, TAGS, WORDS, Task, TaskSpec
from dvcos_jax.settings.multitask import PAIRS, Settings
from dvcos_jax.settings.rules import POSITIVE, Rule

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
