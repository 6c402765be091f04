"""Checks what a user passes from Python: texts, labels and weights, as lists, arrays or frames.

A data frame is read as the command reads a file. A trained model takes the columns that it
remembers, and an empty cell is an empty text.
"""

import math
import warnings
from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Set
from itertools import compress
from typing import Any

import numpy as np
from scipy import sparse

from dvcos_jax.common.errors import DvcosError, DvcosWarning, listed
from dvcos_jax.data import tables
from dvcos_jax.data.classes import hold_to_classes
from dvcos_jax.data.columns import Column
from dvcos_jax.data.labels import LabelRules
from dvcos_jax.data.numeric import parse_numbers
from dvcos_jax.data.tables import (
    COLUMN_BREAK,
    Spooled,
    as_text,
    check_length,
    is_import_id,
    is_missing,
    spool_texts,
)

Texts = Iterable[str] | Iterable[Sequence[str]]


def as_texts(texts: Texts, name: str) -> list[str]:
    """Checks the texts, and returns them as a list of strings.

    A row of several strings, as in a data frame, becomes one text with a break between them.
    """
    return list(_check_texts(as_text_rows(texts, name, "texts"), name))


def as_many_texts(texts: Texts, name: str) -> Sequence[str]:
    """Does what `as_texts` does, but never brings a large corpus into memory that is not there."""
    if isinstance(texts, Spooled):
        deque(_check_texts(texts, name), maxlen=0)
        return texts
    if isinstance(texts, Iterator):
        return spool_texts(_check_texts(texts, name))
    return as_texts(texts, name)


def as_text_rows(texts: Any, name: str, noun: str) -> list[Any]:
    """Returns the rows of a list as they are, and those of a frame or a column as text."""
    if len(getattr(texts, "shape", ())) in (1, 2) and not sparse.issparse(texts):
        return _cells_as_text(texts, name)
    rows = as_rows(texts, name, noun)
    if any(isinstance(row, float) and math.isnan(row) for row in rows):  # a column, as a list
        return _cells_as_text(as_objects(rows), name)
    return rows


def as_training_tags(
    y: Any, texts: int, rules: LabelRules, name: str = "y"
) -> tuple[str, list[list[Any] | None], list[Any]]:
    """Does `as_tag_lists`, and applies the rules. A matrix's columns are classes as they are."""
    form, rows, columns = as_tag_lists(y, texts)
    if form == "single":
        labels = rules.for_training([None if row is None else row[0] for row in rows], name)
        rows = [None if label is None else [label] for label in labels]
    elif form == "tags":
        rows = rules.for_training(rows, name)
    return form, rows, columns


def as_declared_tags(
    y: Any, texts: int, rules: LabelRules, classes: list[Any]
) -> tuple[str, list[list[Any] | None], list[Any]]:
    """Does `as_training_tags`, where the labels must be among the `classes`."""
    form, rows, columns = as_tag_lists(y, texts)
    if form != "matrix":
        return form, hold_to_classes(rows, classes, rules, "y[{}]".format), []
    if set(columns) != set(classes):
        raise DvcosError(
            f"y has the columns {listed(columns)}, and `classes` has {listed(classes)}. Give y a "
            f"column for each class, under its name."
        )
    return form, rows, columns


def as_uncertain(at_random: Any, texts: int) -> list[bool]:
    """Checks `at_random`, and marks the rows for which it is false."""
    values = as_column(at_random, "values of at_random", texts)
    for row, value in enumerate(values):
        if not (is_missing(value) or value in (True, False)):
            raise DvcosError(f"at_random[{row}] is {value!r:.40}. Make it True, False or None.")
    return [not (is_missing(value) or value) for value in values]


def as_tag_lists(y: Any, texts: int) -> tuple[str, list[list[Any] | None], list[Any]]:
    """Returns the form of `y`, each row's labels or `None`, and the columns if it is a matrix.

    The columns of a data frame have its names, and those of any other matrix have numbers.
    """
    names = []
    if len(getattr(y, "shape", ())) == 2:
        names = _names_of(y)
        y = y.toarray() if sparse.issparse(y) else np.asarray(y)
        if y.shape[1] == 1:
            y = y[:, 0]
        else:
            y = [None if all(map(is_missing, row)) else row for row in y.tolist()]
    rows = as_rows(y, "y", "labels")
    if len(rows) != texts:
        raise DvcosError(
            f"There are {texts:,} texts and {len(rows):,} labels. Give one label a text."
        )
    if set(map(type, rows)) <= {str, int}:  # the usual labels, which need no further checks
        return "single", [[row] for row in rows], []
    several = [isinstance(row, list | tuple | Set | np.ndarray) for row in rows]
    lists: list[list[Any] | None] = []
    for number, (row, is_list) in enumerate(zip(rows, several, strict=True)):
        tags = [_as_python(tag) for tag in (row if is_list else [row])]
        if not is_list and is_missing(row):
            lists.append(None)
        elif all(isinstance(tag, Hashable) and not is_missing(tag) for tag in tags):
            lists.append(tags)
        else:
            raise DvcosError(f"y[{number}] is {row!r:.40}. Give one label, or a list of tags.")
    if not any(several):
        return "single", lists, []
    for number, (tags_or_none, is_list) in enumerate(zip(lists, several, strict=True)):
        if tags_or_none and not is_list:
            raise DvcosError(
                f"y[{several.index(True)}] is a list of tags and y[{number}] is one label. "
                f"Put each text's tags in a list."
            )
    labelled = [tags for tags in lists if tags is not None]
    width = len(labelled[0])
    if width < 2 or not all(len(tags) == width and set(tags) <= {0, 1} for tags in labelled):
        return "tags", lists, []
    columns: list[Any] = names if len(set(names)) == width else list(range(width))
    return "matrix", [tags and list(compress(columns, tags)) for tags in lists], columns


def as_numbers(y: Any, texts: int, rules: LabelRules) -> np.ndarray:
    """Checks a regressor's `y`, and returns it with NaN for each text that has no number."""
    if getattr(y, "shape", ())[1:] == (1,):
        y = np.asarray(y)[:, 0]
    rows = as_rows(y, "y", "numbers")
    if len(rows) != texts:
        raise DvcosError(
            f"There are {texts:,} texts and {len(rows):,} numbers. Give one number a text."
        )
    return np.array(parse_numbers(rows, "y[{}]".format, rules).values, np.float64)


def as_weights(sample_weight: Any, texts: int) -> np.ndarray:
    """Checks `sample_weight`, which is one number for each text or one for all."""
    if np.isscalar(sample_weight):
        sample_weight = [sample_weight] * texts
    values = as_column(sample_weight, "values of sample_weight", texts)
    try:
        weights = np.array(values, np.float64).reshape(texts)
    except (TypeError, ValueError) as error:
        raise DvcosError(f"sample_weight must hold one number for each text: {error}.") from error
    if len(wrong := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        raise DvcosError(
            f"sample_weight[{wrong[0]}] is {weights[wrong[0]]}. Make it a number of at least 0."
        )
    if not weights.any():
        raise DvcosError("Every sample_weight is zero. Give some texts a positive weight.")
    return weights


def as_column(values: Any, name: str, size: int) -> list[Any]:
    """Returns the values as a list, and checks that there is one for each of `size` texts."""
    rows = as_rows(values, name, name)
    if len(rows) != size:
        raise DvcosError(f"There are {size:,} texts and {len(rows):,} {name}. Give one for each.")
    return rows


def as_rows(values: Any, name: str, noun: str) -> list[Any]:
    """Returns one column of values as a list. `name` and the plural `noun` word the errors."""
    if isinstance(values, str | bytes):
        raise DvcosError(f"{name} is one string, and must be a list of {noun}. Put it in [ ].")
    shape = getattr(values, "shape", (0,))
    if len(shape) != 1:
        raise DvcosError(f"{name} has the shape {shape}, and must be one column of {noun}.")
    if not isinstance(values, Iterable) or isinstance(values, Mapping | Set):
        raise DvcosError(f"{name} is a {type(values).__name__}, and must be a list of {noun}.")
    return list(values)


def as_objects(rows: list[Any]) -> np.ndarray:
    """Returns an array with one object for each row, even where the rows have one length."""
    return np.fromiter(rows, object, len(rows))


def column_names(X: Any, y: Any = None) -> dict[str, Any]:
    """Returns the names of pandas' columns, in the form of `Layout.remembered`."""
    names: dict[str, Any] = {}
    if texts := _names_of(X):
        names["text"] = texts
    if labels := _names_of(y):
        names |= {"label": labels[0]} if len(labels) == 1 else {"tag_columns": labels}
    return names


def _names_of(table: Any) -> list[str]:
    """Returns a frame's column names, or a column's own name; or none unless all are strings."""
    names = list(getattr(table, "columns", [getattr(table, "name", None)]))
    return names if all(isinstance(name, str) for name in names) else []


def remembered_columns(
    X: Any, remembered: Mapping[str, Any], name: str, strict: bool = True
) -> Any:
    """Narrows a frame to the text columns of training. Anything else passes through.

    A frame that has none of them is used whole, with a warning, if it has as many columns. So is
    any other if the check is not `strict`. `remembered` is as in `Layout`, and `name` is the
    argument's, for messages.
    """
    known = remembered.get("text")
    if not (known and hasattr(X, "columns")):
        return X
    header = list(map(str, X.columns))
    headless = remembered.get("numbered") and not _names_of(X)  # neither table has names
    if headless and len(header) > len(known):
        # The command counts such columns from 1, where pandas counts them from 0.
        header = [str(number) for number in range(1, len(header) + 1)]
    elif headless and len(header) == len(known):
        return X
    matches = [Column("text", column).matches(header) for column in known]
    if all(len(places) == 1 for places in matches):
        return np.asarray(X, object)[:, [place for (place,) in matches]]
    difference = f"{name} has the columns {listed(header)}, and training had {listed(known)}."
    if strict and (len(header) != len(known) or any(matches)):
        raise DvcosError(f"{difference} Select the columns of the texts, or rename them.")
    if _names_of(X):
        warnings.warn(difference, DvcosWarning, stacklevel=4)
    return X


def _cells_as_text(table: Any, name: str) -> list[Any]:
    """Returns the rows of a frame, column or array, with every cell as the command reads it.

    A column that has values but no string is left as it is, for the caller to refuse. It is more
    likely a label or a feature than a text.
    """
    cells = np.array(table, object)
    if any(map(is_import_id, cells[:2].flat)):
        raise DvcosError(
            f"{name} starts with the further rows of Qualtrics' header, which are no answers. Read "
            f"the file with skiprows=[1, 2]."
        )
    columns = cells.T if cells.ndim == 2 else [cells]
    all_missing = np.ones(len(cells), bool)
    for column in columns:
        others = [row for row, value in enumerate(column) if not isinstance(value, str)]
        missing = np.zeros(len(cells), bool)
        missing[others] = [is_missing(column[row]) for row in others]
        all_missing &= missing
        if len(others) < len(cells) or missing.all():
            for row in others:
                if not isinstance(column[row], list | tuple | dict | bytes | np.ndarray):
                    column[row] = "" if missing[row] else as_text(column[row])
    if all_missing.any():
        message = (
            f"{name}: {all_missing.sum():,} of {len(cells):,} rows have no text, first at "
            f"{name}[{all_missing.argmax()}]."
        )
        warnings.warn(message, DvcosWarning, stacklevel=5)
    return list(cells.tolist())


def _check_texts(rows: Iterable[Any], name: str) -> Iterator[str]:
    """Yields each row as one text, and refuses rows that differ in their number of columns."""
    widths = {}
    for number, row in enumerate(rows):
        is_plain = type(row) is str and len(row) <= tables.MAX_CHARACTERS
        yield row if is_plain else _join_columns(row, f"{name}[{number}]")
        widths[1 if isinstance(row, str) else len(row)] = row
        if len(widths) > 1:
            first, other = widths.values()
            raise DvcosError(
                f"{name} holds both {first!r:.40} and {other!r:.40}. Give each text as one string, "
                f"or as the same number of columns. For lists of words, join them with spaces."
            )


def _join_columns(row: Any, name: str) -> str:
    columns = row if isinstance(row, list | tuple) else [row]
    for column in columns:
        if not isinstance(column, str):
            raise DvcosError(
                f"{name} is {type(column).__name__} {column!r:.40}, not a string. "
                f"Convert it, or use '' for a missing text, as in fillna('')."
            )
    return check_length(COLUMN_BREAK.join(columns), name)


def _as_python(label: Any) -> Any:
    return label.item() if isinstance(label, np.number | np.bool_ | np.str_) else label
