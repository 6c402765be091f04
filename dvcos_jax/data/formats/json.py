"""Reads JSON Lines, and the same records as one JSON document.

Web services wrap their array, as in `{"data": [...]}`, and pandas' `to_json` has several layouts.
People write a list for each class, as in `{"pos": [...], "neg": [...]}`.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from dvcos_jax.common.errors import DvcosError, listed
from dvcos_jax.data.columns import SPLITS, Layout, WordLayout
from dvcos_jax.data.files import File, join_row
from dvcos_jax.data.tables import ABSENT, Row, Table

_FILLED = re.compile(r"\S")
# A wrapper's own keys often have these names, which in a record would be the text's.
_WRAPPERS_KEYS = {"message", "description", "comment"}


def read(file: File, lines: Iterator[str], layout: Layout) -> Table:
    """Returns the records as a table, with a column for each key.

    A pipe can be read only once, so its header grows as new keys come.
    """
    header: list[str] = []
    if not file.live:  # a first pass finds every key
        records = (record for _, record in _records(file, lines, layout))
        header = list(dict.fromkeys(chain.from_iterable(records)))
        lines = file.lines(layout.encoding)
    rows = _rows(file, lines, header, layout)
    if (first := next(rows, None)) is None:
        raise DvcosError(f'{file.name} is empty. Give it lines such as {{"text": "..."}}.')
    return Table("jsonl", file.name, header, chain([first], rows))


def _rows(file: File, lines: Iterator[str], header: list[str], layout: Layout) -> Iterator[Row]:
    """Yields each record as a row, and adds the keys that are new to `header` in place."""
    for where, record in _records(file, lines, layout):
        if list(record) == header:
            yield Row(where, list(record.values()))
        else:
            header += [key for key in record if key not in header]
            yield Row(where, [record.get(key, ABSENT) for key in header])


def _records(file: File, lines: Iterator[str], layout: Layout) -> Iterator[tuple[str, Any]]:
    """Yields each record with its location. An array, or an only value, may be a whole table."""
    values = _values(file.name, lines)
    first = next(values, None)
    if first is None:
        return
    held = [first]
    if _may_be_table(first[1], layout):  # A pipe's first record must not wait for its second.
        held += islice(values, 1)
        if len(held) == 1:
            table = _table_records(first[1], layout, file.name)
            if table is not None:
                held = [(first[0], table)]
    for line, value in chain(held, values):
        if isinstance(value, dict):
            yield f"{file.name}, line {line}", value
            continue
        if not isinstance(value, list):
            raise _not_an_object(f"{file.name}, line {line}")
        for number, record in enumerate(value, 1):
            if not isinstance(record, dict):
                raise _not_an_object(f"{file.name}, record {number}")
            yield f"{file.name}, record {number}", record


def _not_an_object(where: str) -> DvcosError:
    return DvcosError(f'{where} is not a JSON object. Write each record as {{"text": "..."}}.')


def _values(name: str, lines: Iterator[str]) -> Iterator[tuple[int, Any]]:
    """Yields each top-level value with its line. Indented JSON is read to the file's end."""
    started = False
    for number, line in enumerate(lines, 1):
        if text := line.strip():
            indented = not started and (text.startswith("[") or text.endswith(("{", "[", ",")))
            if indented:
                text = join_row(chain([line], lines), name, json=True)
            yield from _parse(text, name, number)
            started = True


def _parse(text: str, name: str, line: int) -> Iterator[tuple[int, Any]]:
    """Yields the values that follow one another in `text`, which starts at `line`."""
    first_line, start = line, len(text) - len(text.lstrip())
    while True:
        try:
            value, end = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            line = first_line + error.lineno - 1 if hasattr(error, "lineno") else line
            raise DvcosError(
                f"{name}, line {line}: not valid JSON Lines ({getattr(error, 'msg', error)}). "
                f"Write one whole object on each line, or one array of objects. If the file is "
                f"not JSON, name its `format`."
            ) from error
        yield line, value
        if end == len(text) or not (following := _FILLED.search(text, end)):
            return
        line += text.count("\n", start, following.start())
        start = following.start()


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Builds an object, and refuses a repeated key, whose last value `json` would silently keep."""
    record = dict(pairs)
    if len(record) < len(pairs):
        raise ValueError(f"the key {Counter(k for k, _ in pairs).most_common(1)[0][0]!r} repeats")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats, strict=False)


def _may_be_table(value: Any, layout: Layout) -> bool:
    """Whether a JSON value may be a whole table. An object with a text of its own is a record."""
    if not isinstance(value, dict):
        return False
    texts = _text_keys(value, layout)
    if not texts:
        return any(isinstance(inner, list | dict) for inner in value.values())
    return not layout.text and {*texts} <= _WRAPPERS_KEYS and bool(_arrays(value, layout))


def _table_records(document: dict[str, Any], layout: Layout, name: str) -> list[Any] | None:
    """Returns the table's records, or `None` if the document has no layout that we know."""
    values = list(document.values())
    columns: Any = document.get("columns")
    rows: Any = document.get("data")
    if _is_list_of(columns, str) and _is_list_of(rows, list):  # pandas' "split"
        if all(len(row) == len(set(columns)) == len(columns) for row in rows):
            return [dict(zip(columns, row, strict=True)) for row in rows]
        return None
    arrays = _arrays(document, layout)
    if not arrays:
        arrays = {key: value for key, value in document.items() if _is_list_of(value, dict)}
    if _is_by_class(document, arrays, layout):
        return [
            (item if arrays else {"text": item}) | {"label": label}
            for label, items in document.items()
            for item in items
        ]
    if len(arrays) > 1:
        raise DvcosError(
            f"{name} is one JSON object with several arrays of records: {listed(list(arrays))}. "
            f"Save each array in a file of its own."
        )
    if arrays:
        return arrays.popitem()[1]
    if _is_list_of(values, dict) and _text_keys(values[0], layout):  # pandas' "index"
        return values
    return _from_columns(document)


def _is_by_class(document: dict[str, Any], arrays: dict[str, list[Any]], layout: Layout) -> bool:
    """Whether each key is a class, and holds its texts, or `arrays` of records with no label."""
    keys, lists = list(document), list(document.values())
    if len(keys) < 2 or not _is_list_of(lists, list) or SPLITS & {key.lower() for key in keys}:
        return False
    items = [item for items in lists for item in items]
    if arrays:
        if not _is_list_of(items, dict) or not all(_text_keys(item, layout) for item in items):
            return False
        names = list({key for item in items for key in item})
        return not layout.label_matches(names)
    if layout.text or layout.label or not _is_list_of(items, str):
        return False
    if len(set(map(len, lists))) > 1:
        return layout.count_roles(keys) < 2
    # Lists of one length may be columns. Then one has a usual name, repeats, or is unlike another.
    repeats = any(2 * len(set(texts)) <= len(texts) for texts in lists)
    has_sentences = {any(" " in text for text in texts) for texts in lists}
    return not (layout.count_roles(keys) or repeats or len(has_sentences) > 1)


def _arrays(document: dict[str, Any], layout: Layout) -> dict[str, list[Any]]:
    """Finds the arrays of records with texts, in the object and in the objects within it."""
    found: dict[str, list[Any]] = {}
    for key, value in document.items():
        if isinstance(value, dict):
            found |= {f"{key}.{inner}": array for inner, array in _arrays(value, layout).items()}
        elif _is_list_of(value, dict) and _text_keys(value[0], layout):
            found[key] = value
    return found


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
    """Returns the keys that could be the text's, and hold a single value."""
    keys = list(record)
    named = (keys[index] for index in layout.text_matches(keys))
    return [key for key in named if _is_one_text(record[key], layout)]


def _is_one_text(value: Any, layout: Layout) -> bool:
    """Whether a value is one text, and no column of them. A list of words can be one."""
    if isinstance(layout, WordLayout) and isinstance(value, list):
        are_words = (isinstance(item, str) and len(item.split()) <= 1 for item in value)
        return 2 * sum(are_words) >= len(value)
    return not isinstance(value, list | dict)


def _is_list_of(value: Any, kind: type) -> bool:
    """Whether the value is a list that is not empty, and whose items are all of this kind."""
    return isinstance(value, list) and bool(value) and all(isinstance(x, kind) for x in value)
