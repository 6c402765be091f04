"""Checks what a user passes to an estimator: texts, and columns of other values."""

import math
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np
from scipy import sparse

from dvcos_jax.common.errors import DvcosError, DvcosWarning, listed
from dvcos_jax.data import tables
from dvcos_jax.data.columns import Column
from dvcos_jax.data.tables import COLUMN_BREAK, as_text, is_import_id, is_missing

# FROM data.frames: Reads a data frame as the command reads a file.
#
# A trained model takes the columns that it remembers. An empty cell is an empty text.


def column_names(X: Any, y: Any = None) -> dict[str, Any]:
    """Returns the names of pandas' columns, in the form of `Layout.remembered`."""
    names: dict[str, Any] = {}
    if texts := names_of(X):
        names["text"] = texts
    if labels := names_of(y):
        names |= {"label": labels[0]} if len(labels) == 1 else {"tag_columns": labels}
    return names


def names_of(table: Any) -> list[str]:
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
    given = list(map(str, X.columns))
    headless = remembered.get("numbered") and not names_of(X)  # neither table has names
    if headless and len(given) > len(known):
        # The command counts such columns from 1, where pandas counts them from 0.
        given = [str(number) for number in range(1, len(given) + 1)]
    elif headless and len(given) == len(known):
        return X
    matches = [Column("text", column).matches(given) for column in known]
    if all(len(places) == 1 for places in matches):
        return np.asarray(X, object)[:, [place for (place,) in matches]]
    difference = f"{name} has the columns {listed(given)}, and training had {listed(known)}."
    if strict and (len(given) != len(known) or any(matches)):
        raise DvcosError(f"{difference} Select the columns of the texts, or rename them.")
    if names_of(X):
        warnings.warn(difference, DvcosWarning, stacklevel=4)
    return X


def cells_as_text(table: Any, name: str) -> list[Any]:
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


# FROM data.inputs:

MAX_CHARACTERS = 50_000_000
Texts = Iterable[str] | Iterable[Sequence[str]]


def as_texts(texts: Texts, name: str) -> list[str]:
    """Checks the texts, and returns them as a list of strings.

    A row of several strings, as in a data frame, becomes one text with a break between them.
    """
    return list(_checked(as_text_rows(texts, name, "texts"), name))


def as_text_rows(texts: Any, name: str, noun: str) -> list[Any]:
    """Returns the rows of a list as they are, and those of a frame or a column as text."""
    if len(getattr(texts, "shape", ())) in (1, 2) and not sparse.issparse(texts):
        return cells_as_text(texts, name)
    rows = as_rows(texts, name, noun)
    if any(isinstance(row, float) and math.isnan(row) for row in rows):  # a column, as a list
        return cells_as_text(as_objects(rows), name)
    return rows


def as_many_texts(texts: Texts, name: str) -> Sequence[str]:
    """Does what `as_texts` does, but never brings a large corpus into memory that is not there."""
    if isinstance(texts, tables.Spooled):
        deque(_checked(texts, name), maxlen=0)
        return texts
    if isinstance(texts, Iterator):
        return tables.kept(_checked(texts, name))
    return as_texts(texts, name)


def _checked(rows: Iterable[Any], name: str) -> Iterator[str]:
    """Yields each row as one text, and refuses rows that differ in their number of columns."""
    widths = {}
    for number, row in enumerate(rows):
        yield _as_text(row, f"{name}[{number}]")
        widths[1 if isinstance(row, str) else len(row)] = row
        if len(widths) > 1:
            first, other = widths.values()
            raise DvcosError(
                f"{name} holds both {first!r:.40} and {other!r:.40}. Give each text as one string, "
                f"or as the same number of columns. For lists of words, join them with spaces."
            )


def _as_text(row: Any, name: str) -> str:
    columns = row if isinstance(row, list | tuple) else [row]
    for column in columns:
        if not isinstance(column, str):
            raise DvcosError(
                f"{name} is {type(column).__name__} {column!r:.40}, not a string. "
                f"Convert it, or use '' for a missing text, as in fillna('')."
            )
    return within_limit(COLUMN_BREAK.join(columns), name)


def within_limit(text: str, name: str) -> str:
    """Returns the text, or refuses it if it is too long. `name` says where it is."""
    if len(text) > MAX_CHARACTERS:
        raise DvcosError(
            f"{name} has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}. "
            f"Split it into several texts."
        )
    return text


def as_objects(rows: list[Any]) -> np.ndarray:
    """Returns an array with one object for each row, even where the rows have one length."""
    return np.fromiter(rows, object, len(rows))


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
