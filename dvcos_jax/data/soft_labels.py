"""Soft labels: a probability for each class, in the place of one class."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.labels import distinct_labels
from dvcos_jax.data.tables import is_missing

_ROUNDING = 0.05  # how far from 1 the sum of a row's probabilities may be


@dataclass(frozen=True)
class SoftLabel:
    classes: tuple[Any, ...]
    probabilities: tuple[float, ...]

    @property
    def likeliest(self) -> Any:
        return self.classes[int(np.argmax(self.probabilities))]


def soft_label(given: Mapping[Any, Any], where: str) -> SoftLabel | None:
    """Checks one example's probabilities. An empty one is 0, and with none there is no label."""
    if all(map(is_missing, given.values())):
        return None
    values = [0.0 if is_missing(value) else value for value in given.values()]
    are_numbers = all(isinstance(p, Real) and float(p) >= 0 for p in values)
    if not (are_numbers and any(abs(sum(values) / whole - 1) <= _ROUNDING for whole in (1, 100))):
        raise DvcosError(
            f"{where}: {values!r:.60} are no probabilities that sum to 1 or 100%. Give one label, "
            f"or divide counts by their sum. For tags, choose the kind 'multilabel'."
        )
    classes = tuple(name.item() if isinstance(name, np.generic) else name for name in given)
    return SoftLabel(classes, tuple(float(p / sum(values)) for p in values))


def as_soft_labels(labels: Any, name: str) -> list[SoftLabel | None] | None:
    """Reads dicts, a data frame or rows of numbers, or returns None for labels of another form.

    Among dicts, a plain label is certain.
    """
    shape: Any = getattr(labels, "shape", ())
    rows: list[Mapping[Any, Any]]
    if len(shape) == 2 and shape[1] > 1:
        names = list(getattr(labels, "columns", range(shape[1])))
        rows = [dict(zip(names, row, strict=True)) for row in np.asarray(labels).tolist()]
    elif not (isinstance(labels, Sequence) or len(shape) == 1):
        return None
    elif len(labels) and all(map(_is_row_of_numbers, labels)):
        rows = [dict(enumerate(row)) for row in labels]
    elif any(isinstance(row, Mapping) and row for row in labels):
        rows = [x if isinstance(x, Mapping) else {} if is_missing(x) else {x: 1} for x in labels]
    else:
        return None
    return [soft_label(row, f"{name} labels[{number}]") for number, row in enumerate(rows)]


def classes_of(labels: Iterable[Any]) -> list[Any]:
    """Does `distinct_labels`, where a soft label stands for all its classes."""
    return distinct_labels(x.classes if isinstance(x, SoftLabel) else x for x in labels)


def _is_row_of_numbers(row: Any) -> bool:
    is_row = isinstance(row, list | tuple | np.ndarray) and len(row) > 1
    return is_row and all(isinstance(p, Real) for p in row)
