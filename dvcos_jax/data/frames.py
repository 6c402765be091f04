"""Reads a data frame as the command reads a file.

A trained model takes the columns that it remembers. An empty cell is an empty text.
"""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from dvcos_jax.common.errors import DvcosError, DvcosWarning, listed
from dvcos_jax.data.layout import Column
from dvcos_jax.data.records import as_text, is_import_id, is_missing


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
