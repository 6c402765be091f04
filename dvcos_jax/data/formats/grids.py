"""What delimited files and spreadsheets share: finding the header, and the rows under it."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.data.layout import Layout
from dvcos_jax.data.records import CellError, Row, as_text

HEADER_WITHIN = 20  # rows
Item = TypeVar("Item")


def names(cells: Iterable[Any]) -> list[str]:
    return [as_text(cell).strip() for cell in cells]


def numbered(width: int) -> list[str]:
    """The header of a table that has none."""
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
    """How many roles `cells` name, if they can be the header of a table whose first row is `top`.

    A row's cells may be usual names too, so the row on top must look like a title to give way.
    """
    filled, top_filled = (list(filter(None, names(row))) for row in (cells, top))
    named = layout.recognised(filled)
    wider = len(filled) > len(top_filled)
    return named * (cells is top or wider or (named, layout.recognised(top_filled)) == (2, 0))


def warn_of_title(where: str) -> None:
    message = f"{where} is the header; the text above it is not read."
    warnings.warn(message, DvcosWarning, stacklevel=2)


def is_data(row: Row, header: list[str], remedy: str) -> bool:
    """False for a blank row or a repeated header. A cell past the header's end is an error."""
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
    named, count, first = width(header), 0, ""
    for row in rows:
        if any(names(row.cells[named:])):
            count, first = count + 1, first or row.where
        yield row
    if count:
        message = (
            f"{first}: there is text in the header's unnamed last columns, in {count:,} rows, and "
            f"it is not used. If a text has spilled over there, its row's later cells have shifted "
            f"too: join the text again, within double quotes."
        )
        warnings.warn(message, DvcosWarning, stacklevel=2)


def width(header: Sequence[str]) -> int:
    """Up to the last named column."""
    return max((number for number, name in enumerate(header, 1) if name), default=0)
