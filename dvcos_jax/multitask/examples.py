"""Checks the texts and labels that a user gives a task, for training and for prediction."""

import math
from collections.abc import Mapping, Sequence, Set
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.fingerprints import fingerprints
from dvcos_jax.data.examples import Examples
from dvcos_jax.data.frames import remembered_columns
from dvcos_jax.data.inputs import as_column, as_text_rows, as_texts
from dvcos_jax.data.records import is_missing
from dvcos_jax.data.spellings import label_matcher
from dvcos_jax.multitask.tasks import PAIRED, TAGS, WORDS, TaskSpec


def as_inputs(texts: Any, name: str, kind: str, columns: Mapping[str, Any]) -> list[Any]:
    """Returns strings, or pairs of them. Of a data frame, it takes the `columns` of training."""
    texts = remembered_columns(texts, columns, name)
    if kind == WORDS:
        rows = as_text_rows(texts, name, "texts")
        return as_texts([_joined(row, f"{name}[{i}]") for i, row in enumerate(rows)], name)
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


def as_examples(
    given: Any,
    name: str,
    kind: str,
    scores: Sequence[float] | None,
    columns: Mapping[str, Any] | None = None,
) -> Examples:
    """Checks `(texts, labels)`, and returns them as plain lists.

    `scores` is the lowest and the highest score allowed, or None if the labels are classes.
    """
    if not isinstance(given, list | tuple) or len(given) != 2:
        raise DvcosError(f"`{name}` must be (texts, labels), not {given!r:.40}.")
    texts = as_inputs(given[0], f"{name} texts", kind, columns or {})
    if not texts:
        raise DvcosError(f"`{name}` has no examples. Give some.")
    labels = as_column(given[1], "labels", len(texts))
    labels = [x.item() if getattr(x, "shape", None) == () else x for x in labels]
    for number, (text, label) in enumerate(zip(texts, labels, strict=True)):
        place = f"{name} labels[{number}]"
        if kind in (TAGS, WORDS):
            labels[number] = _several(label, place, len(text.split()) if kind == WORDS else None)
        else:
            _check_label(label, place, scores)
    return Examples(texts, labels)


def _joined(words: Any, place: str) -> Any:
    """Makes one text of a list of words, and leaves anything else as it is."""
    if not isinstance(words, list | tuple | np.ndarray):
        return words
    if len(words) == 1:  # It may be a data frame's one column.
        return _joined(words[0], place)
    for word in words:
        if not (isinstance(word, str) and word.split() == [word]):
            raise DvcosError(
                f"{place} holds {word!r:.40}, which is not one word. Split or remove it."
            )
    return " ".join(words)


def _several(given: Any, place: str, words: int | None) -> tuple[Any, ...]:
    """Checks one text's tags, or else its label for each of so many `words`."""
    if words is not None and isinstance(given, str):
        given = given.split()
    elif words is None and isinstance(given, Set):
        given = sorted(given, key=str)
    if not isinstance(given, list | tuple | np.ndarray):
        raise DvcosError(f"{place} is {given!r:.40}, and this task takes a list. Put it in [ ].")
    labels = tuple(x.item() if isinstance(x, np.generic) else x for x in given)
    for label in labels:
        _check_label(label, f"An item of {place}", None)
    if words is None and len(set(labels)) < len(labels):
        raise DvcosError(
            f"{place} is {given!r:.40}, which repeats a tag. List each tag's name once, and not a "
            f"row of zeros and ones."
        )
    if words is not None and len(labels) != words:
        raise DvcosError(
            f"{place} has {len(labels)} labels, and its text has {words} words. Give each word "
            f"between spaces one label."
        )
    return labels


def _check_label(label: Any, place: str, scores: Sequence[float] | None) -> None:
    fits = isinstance(label, Real if scores else str | int | float)
    if is_missing(label) or not fits:
        wanted = "a number" if scores else "one string, number or boolean"
        raise DvcosError(f"{place} is {label!r:.40}. Make it {wanted}, or remove the row.")
    if scores and not (math.isfinite(label) and scores[0] <= label <= scores[1]):
        raise DvcosError(
            f"{place} is {label}, outside the task's range, {scores[0]:g} to {scores[1]:g}. "
            f"Correct the score, or the range."
        )


def matched(spec: TaskSpec, examples: Examples) -> list[Any]:
    """Returns each label as the task's class that it stands for, if there is one."""
    match = label_matcher(spec.classes)
    if spec.has_tags or spec.by_word:
        return [tuple(map(match, labels)) for labels in examples.labels]
    return list(map(match, examples.labels))


def all_labels(kind: str, labels: list[Any]) -> list[Any]:
    """Returns the examples' labels in one list, though an example may have several."""
    return list(chain.from_iterable(labels)) if kind in (TAGS, WORDS) else labels


def labels_met(spec: TaskSpec, examples: Examples) -> list[Any]:
    return all_labels(spec.kind, matched(spec, examples))


def prints_of(examples: Examples) -> np.ndarray:
    """Returns a fingerprint, or hash, of each example's text. A pair's order does not change it."""
    if isinstance(examples.texts[0], str):
        return fingerprints(examples.texts)
    first, second = map(fingerprints, zip(*examples.texts, strict=True))
    return first + second
