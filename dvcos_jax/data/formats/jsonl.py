"""Reads JSON Lines, and the same records as one JSON document."""

import json
import re
from collections import Counter, deque
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.files import File
from dvcos_jax.data.formats.json_tables import may_be_table, records_within
from dvcos_jax.data.layout import Layout
from dvcos_jax.data.limits import join_row
from dvcos_jax.data.records import ABSENT, Row, Table

_SPACE = re.compile(r"\s*")


def read(file: File, lines: Iterator[str], layout: Layout) -> Table:
    """Returns the records as a table, with a column for each key.

    A pipe can be read only once, so its header grows as new keys come.
    """
    header: list[str] = []
    if not file.live:  # a first pass finds every key
        deque(_rows(file, lines, header, layout), maxlen=0)
        lines = file.lines(layout.encoding)
    rows = _rows(file, lines, header, layout)
    if (first := next(rows, None)) is None:
        raise DvcosError(f'{file.name} is empty. Give it lines such as {{"text": "..."}}.')
    return Table("jsonl", file.name, header, chain([first], rows))


def _rows(file: File, lines: Iterator[str], header: list[str], layout: Layout) -> Iterator[Row]:
    """Yields each record as a row, and adds the keys that are new to `header` in place."""
    for where, record in _records(file, lines, layout):
        if not isinstance(record, dict):
            raise DvcosError(
                f'{where} is not a JSON object. Write each record as {{"text": "..."}}.'
            )
        header += [key for key in record if key not in header]
        yield Row(where, [record.get(key, ABSENT) for key in header])


def _records(file: File, lines: Iterator[str], layout: Layout) -> Iterator[tuple[str, Any]]:
    """Yields each record with its place. An array, or an only value, may be a whole table."""
    values = _values(file.name, lines)
    first = next(values, None)
    if first is None:
        return
    held = [first]
    if may_be_table(first[1], layout):  # A pipe's first record must not wait for its second.
        held += islice(values, 1)
        if len(held) == 1:
            table = records_within(first[1], layout, file.name)
            if table is not None:
                held = [(first[0], table)]
    for line, value in chain(held, values):
        if isinstance(value, list):
            yield from ((f"{file.name}, record {i}", record) for i, record in enumerate(value, 1))
        else:
            yield f"{file.name}, line {line}", value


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
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats, strict=False)
    first_line = line
    start = end = 0
    while (following := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", start, following)
        start = following
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            line = first_line + error.lineno - 1 if hasattr(error, "lineno") else line
            raise DvcosError(
                f"{name}, line {line}: not valid JSON Lines ({getattr(error, 'msg', error)}). "
                f"Write one whole object on each line, or one array of objects. If the file is "
                f"not JSON, name its --format."
            ) from error
        yield line, value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Builds an object, and refuses a repeated key, whose last value `json` would silently keep."""
    record = dict(pairs)
    if len(record) < len(pairs):
        raise ValueError(f"the key {Counter(k for k, _ in pairs).most_common(1)[0][0]!r} repeats")
    return record
