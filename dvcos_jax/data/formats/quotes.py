"""Refuses valid CSV whose quotes more likely mean something else.

Two stray quotes make one valid field of all the rows between them.
"""

import re
import warnings
from collections.abc import Iterator

from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.data.layout import Layout
from dvcos_jax.data.records import Row


def without_doubts(
    rows: Iterator[tuple[Row, list[str]]], header: list[str], separator: str, layout: Layout
) -> Iterator[tuple[Row, list[str]]]:
    """Passes on each row with its lines. Some doubts show only at the end of the file."""
    texts = layout.text_columns(header)[0].matches(header)[:1]
    labels = layout.label_columns(header)[0].matches(header)[:1]
    single_quoted, first = {*texts, *labels}, None
    known: set[str] = set()
    label_like = []  # for each row over several lines, what stands where the labels would
    row_like, quotes_on_purpose = None, False
    for row, lines in rows:
        first = first or row
        single_quoted = {i for i in single_quoted if re.fullmatch(r"(?s)'.*'\s*", row.cells[i])}
        known.update(row.cells[i].strip() for i in labels)
        width, filled = len(row.cells), list(filter(str.strip, lines))
        if len(filled) > 1 and width > 1 and all(n.count(separator) >= width - 1 for n in filled):
            if separator == "\t":
                raise DvcosError(_joined(row, len(filled)))
            for label in labels:
                label -= width * ([label] > texts)  # the text may hold separators
                label_like.append((row, [line.split(separator)[label].strip() for line in filled]))
        if len(filled) > 1 and all(_tight(line, separator) >= width - 1 for line in filled):
            row_like = row_like or (row, len(filled))
        elif len(lines) > 1 or lines[0].count(separator) >= width:
            quotes_on_purpose = True
        quotes_on_purpose = quotes_on_purpose or any('""' in line for line in lines)
        yield row, lines

    if first and single_quoted:
        raise DvcosError(
            f"{first.where}: every {header[min(single_quoted)]!r} stands in single quotes. Pass "
            f"--quote single to take them off, or --quote double to keep them."
        )
    known.discard("")
    for row, fields in label_like:
        if sum(field in known for field in fields) > 1:
            raise DvcosError(_joined(row, len(fields)))
    if row_like and not quotes_on_purpose:
        if len(header) > 1:
            raise DvcosError(_joined(*row_like))
        warnings.warn(_joined(*row_like), DvcosWarning, stacklevel=2)  # any line looks like a row


def _tight(line: str, separator: str) -> int:
    """Separators with no space after them, unlike those of prose."""
    return len(re.findall(rf"{re.escape(separator)}(?=\S)", line))


def _joined(row: Row, lines: int) -> str:
    return (
        f"{row.where}: quotes join {lines} lines that each look like a row. Pass --quote none if "
        f"they are rows, or --quote double if they are one text."
    )
