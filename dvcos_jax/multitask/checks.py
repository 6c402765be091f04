"""Checks every task before anything trains, by the rules for labels of `data`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from dvcos_jax.common.errors import DvcosError, listed, prefix_errors
from dvcos_jax.data.examples import ANY_SCORE, Examples, as_examples, as_unlabelled, check_tag_names
from dvcos_jax.data.labels import (
    LabelRules,
    all_labels,
    warn_of_unseen,
)
from dvcos_jax.data.numeric import usual_range
from dvcos_jax.data.seen import Seen
from dvcos_jax.data.soft_labels import classes_of
from dvcos_jax.multitask.losses import BATCH_LOSSES
from dvcos_jax.multitask.tasks import (
    CUSTOM,
    KIND,
    MASKED_LM,
    PAIRED,
    RANGE,
    SCORED,
    SIMCSE,
    TAGS,
    UNLABELLED,
    WORDS,
    FileTask,
    Task,
    TaskSpec,
    layout_for,
)
from dvcos_jax.settings.fields import POSITIVE, Rule, one_of
from dvcos_jax.settings.multitask import PAIRS

FUNCTION = Rule(callable, "a function").or_else(None)
_BATCH_LOSS = one_of(*BATCH_LOSSES).or_else(None).or_any(callable, "a function")
_CLASS_WEIGHT = (
    one_of("balanced")
    .or_else(None)
    .or_any(
        lambda x: isinstance(x, Mapping) and all(map(POSITIVE.accepts, x.values())),
        "a positive number for each of some labels",
    )
)
_METRIC = FUNCTION.or_any(lambda x: isinstance(x, str), "a score's name")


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
    start: Mapping[str, np.ndarray] | None = None  # its head's weights, if those are pretrained

    @property
    def has_plain_texts(self) -> bool:
        return self.spec.kind in (SIMCSE, MASKED_LM)

    def seen(self) -> Seen:
        """Returns the record of the texts that it trains on."""
        texts, labels = concatenate(self.train, self.first)
        if self.has_plain_texts:
            return Seen.of([], texts)
        return Seen.of(texts, halves_of(texts) if self.spec.by_cosine else (), labels)


def halves_of(examples: Sequence[Any]) -> list[str]:
    """Returns both texts of each example that is a pair."""
    return [text for x in examples if not isinstance(x, str) for text in x]


def concatenate(*parts: Examples | None) -> tuple[list[Any], list[Any]]:
    splits = list(filter(None, parts))
    return [x for s in splits for x in s.texts], [y for s in splits for y in s.labels]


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
            check_options(task)
            is_plain = task.kind in UNLABELLED
            found = _check_unlabelled(task) if is_plain else _check_task(task, pairs, as_typed)
            checked.append(found._replace(spec=_with_metric(found.spec, task.metric)))
    return checked


def check_options(task: Task) -> None:
    """Checks all of a task but its name and its examples."""
    KIND.check("kind", task.kind)
    POSITIVE.check("weight", task.weight)
    PAIRS.or_else(None).check("pairs", task.pairs)
    RANGE.or_else(None).check("range", task.range)
    FUNCTION.check("head", task.head)
    FUNCTION.check("loss", task.loss)
    _BATCH_LOSS.check("batch_loss", task.batch_loss)
    _CLASS_WEIGHT.check("class_weight", task.class_weight)
    _METRIC.check("metric", task.metric)
    losses = [x for x in ("loss", "batch_loss", "class_weight") if getattr(task, x) is not None]
    if len(losses) > 1:
        raise DvcosError(f"`{losses[0]}` and `{losses[1]}` each choose the loss. Leave out one.")
    if task.kind in UNLABELLED:
        unused = [
            "head",
            "loss",
            "class_weight",
            "pairs",
            *["batch_loss"] * (task.kind == MASKED_LM),
        ]
        if name := next((x for x in unused if getattr(task, x) is not None), None):
            raise DvcosError(f"the kind {task.kind!r} has no use for `{name}`. Leave it out.")
        if callable(task.metric) and task.kind != SIMCSE:
            raise DvcosError(f"the kind {task.kind!r} has no labels for a `metric`. Name a score.")
    if task.class_weight is not None and task.kind in SCORED:
        raise DvcosError("Scores have no `class_weight`. Remove it, or change the `kind`.")
    if task.batch_loss == "cosent" and (task.kind != "scored_pairs" or task.pairs == "joint"):
        raise DvcosError(
            "CoSENT compares the cosines of 'scored_pairs' whose texts are read apart. Change the "
            "`kind` or `pairs`, or leave out `batch_loss`."
        )
    if task.range and task.kind not in SCORED:
        raise DvcosError("Only scores have a `range`. Remove it, or change the `kind`.")
    if task.pairs and task.kind not in PAIRED:
        raise DvcosError("Single texts have no `pairs`. Remove it, or change the `kind`.")


def _check_task(task: Task, pairs: str, as_typed: bool) -> CheckedTask:
    scores = (task.range or ANY_SCORE) if task.kind in SCORED else None
    remembered = task.columns if isinstance(task, FileTask) else {}
    rules = {"missing_label": task.missing_label, "exact_labels": task.exact_labels or as_typed}
    layout = layout_for(task.kind, remembered=remembered, **rules)
    train, columns, groups = as_examples(task.train, "train", layout, scores, groups=task.groups)
    layout, classes = layout_for(task.kind, remembered=columns), classes_of(train.labels)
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
    first_labels = (
        map(spec.label_matcher(), classes_of(first.labels)) if first and spec.classes else ()
    )
    if strange := set(first_labels) - set(classes):
        raise DvcosError(
            f"`first` has the labels {listed(sorted(strange, key=str))}, and `train` has "
            f"{listed(spec.classes)}. Give both the same."
        )
    if dev and spec.classes:
        warn_of_unseen(all_labels(spec.match_labels(dev.labels)), spec.classes)
    return CheckedTask(task, spec, train, dev, first, groups)


def _check_unlabelled(task: Task) -> CheckedTask:
    remembered = task.columns if isinstance(task, FileTask) else {}
    layout = layout_for(task.kind, remembered=remembered)
    train, columns, groups = as_unlabelled(task.train, "train", layout, task.groups)
    layout = layout_for(task.kind, remembered=columns)
    if task.kind != MASKED_LM and len(set(train.texts)) < 2:
        raise DvcosError("its examples are each other's negatives, and it has only one. Add more.")
    first = None if task.first is None else as_unlabelled(task.first, "first", layout).examples
    dev = None
    if task.kind == SIMCSE:
        columns = {}  # It predicts for pairs.
        if task.dev is not None:
            with prefix_errors("SimCSE is scored on pairs with scores"):
                dev = as_examples(task.dev, "dev", layout_for("scored_pairs"), ANY_SCORE).examples
    elif task.dev is not None:
        dev = as_unlabelled(task.dev, "dev", layout).examples
    pairs = None if task.kind == MASKED_LM else "towers"
    spec = TaskSpec(task.name, task.kind, pairs, (), None, False, False, columns)
    return CheckedTask(task, spec, train, dev, first, groups)


def _with_metric(spec: TaskSpec, metric: Any) -> TaskSpec:
    if isinstance(metric, str):
        one_of(*spec.metrics).check("metric", metric)
    return replace(spec, stated_metric=CUSTOM if callable(metric) else metric)


def _make_spec(
    task: Task, pairs: str, train: Examples, labels: list[Any], columns: Mapping[str, Any]
) -> TaskSpec:
    """`labels` are the distinct ones of `train`."""
    paired, scored = task.kind in PAIRED, task.kind in SCORED
    is_similarity = isinstance(task, FileTask) and task.is_similarity
    if task.batch_loss == "cosent" and pairs == "joint":
        pairs = "ordered"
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
