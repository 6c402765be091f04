"""Refuses valid CSV whose quotes more likely mean something else.

Two stray quotes make one valid field of all the rows between them.
"""

import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.data.layout import Layout
from dvcos_jax.data.records import Row

_SAMPLE, _LONGEST = 10_000, 40  # how many of a column's cells are kept, and how much of each


class _Suspect(NamedTuple):
    """Describes a row over several lines, each of which has enough separators to be a row."""

    where: str
    column: int  # the labels', or another that is outside the quotes
    cells: list[str]  # what each line would have in that column
    tight: bool  # whether those separators have no space after them, unlike those of prose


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
    known: dict[int, set[str]] = {column: set() for column in (*labels, 0, len(header) - 1)}
    suspects = []
    needed = False  # whether some other row needs its quotes
    paragraphs = False  # whether some other row runs over several lines
    for row, lines in rows:
        first = first or row
        single_quoted = {i for i in single_quoted if re.fullmatch(r"(?s)'.*'\s*", row.cells[i])}
        for column, cells in known.items():
            if column < len(row.cells) and len(cells) < _SAMPLE:
                cells.add(row.cells[column][:_LONGEST].strip())
        suspect = _suspect(row, lines, separator, labels, len(header)) if len(lines) > 1 else None
        if suspect:
            if separator == "\t" and len(header) > 1 and not paragraphs:
                raise DvcosError(_joined(suspect, needed))
            suspects.append(suspect)
        elif len(lines) > 1:
            paragraphs = True
        if not (needed or suspect):
            needed = paragraphs or lines[0].count(separator) >= len(row.cells) or '""' in lines[0]
        yield row, lines

    if first and single_quoted:
        raise DvcosError(
            f"{first.where}: every {header[min(single_quoted)]!r} stands in single quotes. Pass "
            f"--quote single to take them off, or --quote double to keep them."
        )
    for suspect in suspects:
        found = [cell for cell in suspect.cells if cell and cell in known[suspect.column]]
        if suspect.column in labels and len(header) > 1 and len(found) > 1:
            raise DvcosError(_joined(suspect, needed))
    row_like = [suspect for suspect in suspects if suspect.tight]
    if len(row_like) < len(suspects):
        needed = paragraphs = True
    if len(header) == 1:  # Any line looks like a row.
        row_like = [] if paragraphs else row_like
    elif needed and row_like:
        shapes = {column: set(map(_shape, cells)) for column, cells in known.items()}
        row_like = [suspect for suspect in row_like if _fits(suspect, shapes[suspect.column])]
    if row_like:
        if len(header) > 1 and not paragraphs:
            raise DvcosError(_joined(row_like[0], needed))
        warnings.warn(_joined(row_like[0], needed), DvcosWarning, stacklevel=2)


def _suspect(
    row: Row, lines: list[str], separator: str, labels: list[int], named: int
) -> _Suspect | None:
    """Describes a row over several lines if each could be a row of the `named` columns."""
    filled = [line for line in lines if line.strip().strip('"' if named == 1 else "")]
    width = min(len(row.cells), named)
    counts = [line.count(separator) for line in filled]
    if len(filled) < 2 or min(counts) < width - 1:
        return None
    if (width == 1 or separator == "\t") and max(counts) >= len(row.cells):  # too wide for rows
        return None
    quoted = next(i for i, cell in enumerate(row.cells) if "\n" in cell or "\r" in cell)
    column = next((i for i in (*labels, 0, named - 1) if i != quoted and i < width), 0)
    # The text may hold separators, so a column after it is counted from the line's end.
    place = column - width if column > quoted else column
    cells = [line.split(separator)[place].strip()[:_LONGEST].strip() for line in filled]
    tight = re.compile(rf"{re.escape(separator)}(?=\S)")
    are_tight = all(len(tight.findall(line)) >= width - 1 for line in filled)
    return _Suspect(row.where, column, cells, are_tight)


def _fits(suspect: _Suspect, shapes: set[str]) -> bool:
    """Whether most of a suspect's lines have a cell of the kind that the column holds."""
    return 2 * sum(_shape(cell) in shapes for cell in suspect.cells) > len(suspect.cells)


def _shape(cell: str) -> str:
    """Returns a cell with `a` for each word and `9` for each number, as in `a-9.9`."""
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", cell))


def _joined(suspect: _Suspect, needed: bool) -> str:
    """Words the doubt of a row. Where other rows have `needed` theirs, not all quotes are stray."""
    remedy = "pass --quote none"
    if needed:
        remedy = "remove the quote that opens that line's text, and the one that closes it"
    return (
        f"{suspect.where}: quotes join {len(suspect.cells)} lines that each look like a row. If "
        f"they are rows, {remedy}. If they are one text, pass --quote double."
    )
