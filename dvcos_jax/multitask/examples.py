"""Checks the texts and labels that a user gives a task, for training and for prediction."""

import math
from collections.abc import Mapping, Sequence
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
from dvcos_jax.multitask.tasks import TaskSpec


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
    as_texts(rows, name)  # This checks the texts within the pairs.
    return list(map(tuple, rows))


def as_examples(
    given: Any,
    name: str,
    paired: bool,
    scores: Sequence[float] | None,
    columns: Mapping[str, Any] | None = None,
) -> Examples:
    """Checks `(texts, labels)`, and returns them as plain lists.

    `scores` is the lowest and the highest score allowed, or None if the labels are classes.
    """
    if not isinstance(given, list | tuple) or len(given) != 2:
        raise DvcosError(f"`{name}` must be (texts, labels), not {given!r:.40}.")
    texts = as_inputs(given[0], f"{name} texts", paired, columns or {})
    if not texts:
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
    """Returns each label as the task's class that it stands for, if there is one."""
    match = label_matcher(spec.classes)
    return list(map(match, examples.labels))


def prints_of(examples: Examples) -> np.ndarray:
    """Returns a fingerprint, or hash, of each example's text. A pair's order does not change it."""
    if isinstance(examples.texts[0], str):
        return fingerprints(examples.texts)
    first, second = map(fingerprints, zip(*examples.texts, strict=True))
    return first + second
