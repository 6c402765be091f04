"""Finds the records of a table that was saved as one JSON object.

Web services wrap their array, as in `{"data": [...]}`, and pandas' `to_json` has several layouts.
"""

from typing import Any

from dvcos_jax.common.errors import DvcosError, listed
from dvcos_jax.data.layout import Layout


def is_record(value: Any, layout: Layout) -> bool:
    """Whether a JSON value is an object with one text, and so not a whole table."""
    return isinstance(value, dict) and any(
        not isinstance(value[key], list | dict) for key in _text_keys(value, layout)
    )


def records_within(document: Any, layout: Layout, name: str) -> list[Any] | None:
    """Returns the table's records, or `None` if the document has no layout that we know."""
    if not isinstance(document, dict):
        return None
    values = list(document.values())
    columns: Any = document.get("columns")
    rows: Any = document.get("data")
    if _is_list_of(columns, str) and _is_list_of(rows, list):  # pandas' "split"
        if all(len(row) == len(set(columns)) == len(columns) for row in rows):
            return [dict(zip(columns, row, strict=True)) for row in rows]
        return None
    arrays = [key for key, value in document.items() if _is_list_of(value, dict)]
    with_texts = [key for key in arrays if is_record(document[key][0], layout)]
    if len(arrays := with_texts or arrays) > 1:
        raise DvcosError(
            f"{name} is one JSON object with several arrays of records: {listed(arrays)}. Save "
            f"each array in a file of its own."
        )
    if arrays:
        return list(document[arrays[0]])
    if _is_list_of(values, dict) and is_record(values[0], layout):  # pandas' "index"
        return values
    return _from_columns(document)


def _from_columns(document: dict[str, Any]) -> list[Any] | None:
    """Reads a list for each column, or as pandas writes by default, an object for each."""
    columns = list(document.values())
    if _is_list_of(columns, dict):
        index = dict.fromkeys(row for column in columns for row in column)
        return [{key: column.get(row) for key, column in document.items()} for row in index]
    if _is_list_of(columns, list) and len(set(map(len, columns))) == 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True)]
    return None


def _text_keys(record: dict[str, Any], layout: Layout) -> list[str]:
    keys = list(record)
    return [keys[place] for place in layout.text_columns(keys)[0].matches(keys)]


def _is_list_of(value: Any, kind: type) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(x, kind) for x in value)
