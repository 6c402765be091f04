"""Finds the header, and checks the rows under it, in both delimited files and spreadsheets."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.data.layout import Layout
from dvcos_jax.data.records import CellError, Row, as_text

HEADER_WITHIN = 20  # rows
Item = TypeVar("Item")


def names(cells: Iterable[Any]) -> list[str]:
    """Returns the cells as stripped text."""
    return [as_text(cell).strip() for cell in cells]


def numbered(width: int) -> list[str]:
    """Returns the header for a table that has none: "1", "2" and so on."""
    return [str(number) for number in range(1, width + 1)]


def through_first(items: Iterator[Item], wanted: Callable[[Item], Any]) -> list[Item]:
    """Takes items up to and including the first wanted one."""
    taken = []
    for item in items:
        taken.append(item)
        if wanted(item):
            break
    return taken


def header_merit(cells: Sequence[Any], top: Sequence[Any], layout: Layout) -> int:
    """Scores a row as the header: 1 for naming the text column, and 1 for the label column.

    `top` is the table's first row. The cells of a row of data may be usual names too, so a lower
    row scores 0 unless `top` looks like a title: it is narrower, or names neither column where the
    lower row names both.
    """
    filled, top_filled = (list(filter(None, names(row))) for row in (cells, top))
    named = layout.recognised(filled)
    if cells is top or len(filled) > len(top_filled):
        return named
    top_named = layout.recognised(top_filled)
    return named if named == 2 and top_named == 0 else 0


def warn_of_title(where: str) -> None:
    message = f"{where} is the header; the text above it is not read."
    warnings.warn(message, DvcosWarning, stacklevel=2)


def is_data(row: Row, header: list[str], remedy: str) -> bool:
    """Whether a row holds data, and is neither blank nor a repeated header.

    A cell past the header's end is an error, whose message ends with `remedy`.
    """
    cells = names(row.cells)
    if cells == header and cells != numbered(len(cells)):
        warnings.warn(f"{row.where}: skipped a repeated header.", DvcosWarning, stacklevel=2)
        return False
    if any(cells[len(header) :]):
        raise DvcosError(
            f"{row.where}: the row has {len(cells)} fields and the header names {len(header)}. "
            f"{remedy}"
        )
    return any(cells) or any(isinstance(cell, CellError) for cell in row.cells)


def counting_spills(rows: Iterable[Row], header: list[str]) -> Iterator[Row]:
    """Passes the rows on, and warns of those with something after the last named column.

    A spreadsheet saves unnamed columns where a text once spilled over its separators.
    """
    named = width(header)
    count = 0
    first = ""
    for row in rows:
        if any(names(row.cells[named:])):
            count += 1
            first = first or row.where
        yield row
    if count:
        message = (
            f"{first}: there is text in the header's unnamed last columns, in {count:,} rows, and "
            f"it is not used. If a text has spilled over there, its row's later cells have shifted "
            f"too: join the text again, within double quotes."
        )
        warnings.warn(message, DvcosWarning, stacklevel=2)


def width(header: Sequence[str]) -> int:
    """Counts a header's columns, up to the last one that has a name."""
    return max((number for number, name in enumerate(header, 1) if name), default=0)
