"""Checks what a user passes to an estimator: texts, and columns of other values."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np
from scipy import sparse

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data import spool
from dvcos_jax.data.frames import cells_as_text
from dvcos_jax.data.records import COLUMN_BREAK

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
    if isinstance(texts, spool.Spooled):
        deque(_checked(texts, name), maxlen=0)
        return texts
    if isinstance(texts, Iterator):
        return spool.kept(_checked(texts, name))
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
