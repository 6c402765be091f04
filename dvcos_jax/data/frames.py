"""Gives a data frame the treatment that the command gives a file.

A trained model takes the columns that it remembers. An empty cell is an empty text.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from dvcos_jax.common.errors import DvcosError, DvcosWarning, listed
from dvcos_jax.data.layout import Column
from dvcos_jax.data.records import as_text, is_missing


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


def remembered_columns(X: Any, known: Sequence[str], name: str) -> Any:
    """Narrows a frame to the `known` columns of training. Anything else passes through."""
    if not (known and hasattr(X, "columns")):
        return X
    given = list(map(str, X.columns))
    matches = [Column("text", column).matches(given) for column in known]
    if all(len(places) == 1 for places in matches):
        return np.asarray(X, object)[:, [place for (place,) in matches]]
    difference = f"{name} has the columns {listed(given)}, and training had {listed(known)}."
    if len(given) != len(known):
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
