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
    """Passes on each row with its lines, and raises if the quotes look misread.

    Some doubts show only at the end of the file.
    """
    texts = layout.text_columns(header)[0].matches(header)[:1]
    labels = layout.label_columns(header)[0].matches(header)[:1]
    single_quoted = {*texts, *labels}  # the columns whose cells have all stood in single quotes
    first = None
    known: set[str] = set()  # the labels seen
    label_like = []  # for each row over several lines, what stands where the labels would
    row_like = None  # the first row whose lines each look like a row, and how many those are
    quotes_on_purpose = False  # whether some row needs its quotes
    for row, lines in rows:
        if first is None:
            first = row
        single_quoted = {i for i in single_quoted if re.fullmatch(r"(?s)'.*'\s*", row.cells[i])}
        known.update(row.cells[i].strip() for i in labels)
        width = len(row.cells)
        filled = list(filter(str.strip, lines))
        if len(filled) > 1 and width > 1 and all(n.count(separator) >= width - 1 for n in filled):
            if separator == "\t":
                raise DvcosError(_joined(row, len(filled)))
            for label in labels:
                # The text may hold separators, so a label after it is counted from the line's end.
                place = label - width if [label] > texts else label
                label_like.append((row, [line.split(separator)[place].strip() for line in filled]))
        if len(filled) > 1 and all(_tight(line, separator) >= width - 1 for line in filled):
            if row_like is None:
                row_like = (row, len(filled))
        elif len(lines) > 1 or lines[0].count(separator) >= width:
            quotes_on_purpose = True
        if not quotes_on_purpose:
            quotes_on_purpose = any('""' in line for line in lines)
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
    """Counts the separators with no space after them, unlike those of prose."""
    return len(re.findall(rf"{re.escape(separator)}(?=\S)", line))


def _joined(row: Row, lines: int) -> str:
    """Returns the message for a row whose quotes may have joined several rows."""
    return (
        f"{row.where}: quotes join {lines} lines that each look like a row. Pass --quote none if "
        f"they are rows, or --quote double if they are one text."
    )
