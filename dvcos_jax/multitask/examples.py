"""Checks the texts and labels that a user gives a task, for training and for prediction."""

from collections.abc import Mapping, Sequence, Set
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.examples import Examples, GroupedExamples, Labelling, labelled_examples
from dvcos_jax.data.frames import column_names, remembered_columns
from dvcos_jax.data.inputs import as_column, as_rows, as_text_rows, as_texts
from dvcos_jax.data.label_rules import LabelRules
from dvcos_jax.data.numeric import parse_numbers
from dvcos_jax.data.records import is_missing
from dvcos_jax.data.spellings import label_matcher
from dvcos_jax.data.words import joined, tags_of_words
from dvcos_jax.multitask.tasks import PAIRED, TAGS, WORDS, Task, TaskSpec


def as_inputs(texts: Any, name: str, kind: str, columns: Mapping[str, Any]) -> list[Any]:
    """Returns strings, or pairs of them. Of a data frame, it takes the `columns` of training."""
    texts = remembered_columns(texts, columns, name)
    if kind == WORDS:
        rows = as_text_rows(texts, name, "texts")
        if getattr(texts, "shape", ())[1:] == (1,):  # a data frame's one column
            rows = [cell for (cell,) in rows]
        rows = [_joined(row, f"{name}[{number}]") for number, row in enumerate(rows)]
        as_texts(rows, name)  # Its copies of the texts would not know their words.
        return rows
    if kind not in PAIRED:
        return as_texts(texts, name)
    rows = as_text_rows(texts, name, "pairs")
    for number, row in enumerate(rows):
        if not isinstance(row, list | tuple) or len(row) != 2:
            raise DvcosError(
                f"{name}[{number}] is {row!r:.40}, and this task takes pairs. Give each as "
                f"(first, second), as zip does."
            )
    as_texts(rows, name)  # This checks the texts within the pairs.
    return list(map(tuple, rows))


def training_set(task: Task, scores: Sequence[float] | None) -> GroupedExamples:
    """Checks a task's `train` and `groups`, and finds what its model must remember of them."""
    rules = LabelRules.of(task, task._columns)
    examples, kept, of_numbers = _checked(task.train, "train", task.kind, rules, scores, None)
    columns = (dict(task._columns) or column_names(*task.train)) | rules.to_remember() | of_numbers
    if task.groups is None:
        return GroupedExamples(examples, columns, None)
    groups = as_column(task.groups, "groups", len(as_rows(task.train[1], "labels", "labels")))
    return GroupedExamples(examples, columns, [groups[number] for number in kept])


def as_examples(
    given: Any,
    name: str,
    kind: str,
    scores: Sequence[float] | None,
    columns: Mapping[str, Any] | None = None,
    classes: Sequence[Any] | None = None,
) -> Examples:
    """Checks `(texts, labels)` by the rules in training's `columns`, and returns the labelled ones.

    `scores` is the lowest and the highest score allowed, or None if the labels are `classes`.
    """
    return _checked(given, name, kind, LabelRules.of(None, columns), scores, classes)[0]


def _checked(
    given: Any,
    name: str,
    kind: str,
    rules: LabelRules,
    scores: Sequence[float] | None,
    classes: Sequence[Any] | None,
) -> tuple[Examples, Sequence[int], dict[str, Any]]:
    """Returns the labelled examples, their numbers, and what there is to remember of scores."""
    if not isinstance(given, list | tuple) or len(given) != 2:
        raise DvcosError(f"`{name}` must be (texts, labels), not {given!r:.40}.")
    texts = as_inputs(given[0], f"{name} texts", kind, rules.remembered)
    if not texts:
        raise DvcosError(f"`{name}` has no examples. Give some.")
    labels = as_column(given[1], "labels", len(texts))
    if isinstance(given, Examples):  # A file's reader has applied the rules.
        return Examples(texts, labels), range(len(texts)), {}

    labels = list(map(_plain, labels))
    places = [f"{name} labels[{number}]" for number in range(len(texts))]
    source = f"`{name}`"
    of_numbers: dict[str, Any] = {}
    if scores is not None:
        numbers, of_numbers = parse_numbers(labels, places.__getitem__, rules, stated=scores)
        # A number stays as it was given, since a run's identity holds its spelling.
        pairs = zip(labels, numbers, strict=True)
        labels = [x if isinstance(x, Real) and x == number else number for x, number in pairs]
    elif kind == WORDS:
        rows = zip(tags_of_words(source, texts, labels, places), places, strict=True)
        labels = [row and [_label(x, f"An item of {at}") for x in row] for row, at in rows]
    else:
        labels = list(map(_tags if kind == TAGS else _label, labels, places))
    labelling = Labelling(rules, scores, classes, kind == WORDS)
    return *labelled_examples(source, texts, labels, places, labelling), of_numbers


def _joined(words: Any, place: str) -> Any:
    """Makes one text of a list of words, and leaves anything else as it is."""
    if not isinstance(words, list | tuple | np.ndarray):
        return words
    for word in words:
        if not isinstance(word, str):
            raise DvcosError(f"{place} holds {word!r:.40}, which is no word. Make it a string.")
    return joined(list(map(str, words)))


def _tags(given: Any, place: str) -> tuple[Any, ...] | None:
    """Checks one text's tags."""
    if given is None:
        return None
    if isinstance(given, Set):
        given = sorted(given, key=str)
    if not isinstance(given, list | tuple | np.ndarray):
        raise DvcosError(f"{place} is {given!r:.40}, and this task takes a list. Put it in [ ].")
    tags = tuple(_label(tag, f"An item of {place}") for tag in given)
    if None in tags:
        raise DvcosError(f"An item of {place} is None. Remove it, or give None for the whole list.")
    if len(set(tags)) < len(tags):
        raise DvcosError(
            f"{place} is {given!r:.40}, which repeats a tag. List each tag's name once, and not a "
            f"row of zeros and ones."
        )
    return tags


def _label(label: Any, place: str) -> Any:
    if not isinstance(label := _plain(label), str | int | float | None):
        raise DvcosError(f"{place} is {label!r:.40}. Make it one string, number or boolean.")
    return label


def _plain(label: Any) -> Any:
    """Returns a scalar of NumPy's as Python's, and None for a NaN of any library."""
    if is_missing(label):
        return None
    return label.item() if getattr(label, "shape", None) == () else label


def matched(spec: TaskSpec, examples: Examples) -> list[Any]:
    """Returns each label as the task's class that it stands for, if there is one."""
    match = label_matcher(spec.classes, LabelRules.of(None, spec.columns).exact_labels)
    if spec.has_tags or spec.by_word:
        return [tuple(map(match, labels)) for labels in examples.labels]
    return list(map(match, examples.labels))


def all_labels(kind: str, labels: list[Any]) -> list[Any]:
    """Returns the examples' labels in one list, though an example may have several."""
    return list(chain.from_iterable(labels)) if kind in (TAGS, WORDS) else labels


def labels_met(spec: TaskSpec, examples: Examples) -> list[Any]:
    return all_labels(spec.kind, matched(spec, examples))
