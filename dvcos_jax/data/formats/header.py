"""Finds the header, and checks the rows under it, in both delimited files and spreadsheets."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile
from typing import Any

from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.data.columns import Layout
from dvcos_jax.data.files import Item
from dvcos_jax.data.tables import CellError, Row, as_text, is_import_id

HEADER_WITHIN = 20  # rows
_MOST_LABELS = 10_000
# Qualtrics' own columns, each with what stands under its name.
_WORDINGS = {
    ("ResponseId", "Response ID"),
    ("StartDate", "Start Date"),
    ("RecordedDate", "Recorded Date"),
    ("V1", "ResponseID"),
}
_OPEN_QUESTION = "Open-Ended Response"  # in SurveyMonkey


def header_score(cells: Sequence[Any], top: Sequence[Any], layout: Layout) -> int:
    """Scores a row as the header: 1 for naming the text column, and 1 for the label column.

    `top` is the table's first row. The cells of a row of data may be usual names too, so a lower
    row scores 0 unless `top` looks like a title: it is narrower, or names neither column where the
    lower row names both.
    """
    filled, top_filled = (list(filter(None, cell_texts(row))) for row in (cells, top))
    named = layout.count_roles(filled)
    if cells is top or len(filled) > len(top_filled):
        return named
    top_named = layout.count_roles(top_filled)
    return named if named == 2 and top_named == 0 else 0


def warn_of_title(where: str) -> None:
    message = f"{where} is the header; the text above it is not read."
    warnings.warn(message, DvcosWarning, stacklevel=2)


def count_survey_rows(header: list[str], below: list[Row]) -> int:
    """Counts how many of the two rows `below` the header belong to it, and warns of those.

    Under the columns' names, Qualtrics and SurveyMonkey export the questions' wording. Qualtrics'
    CSV then has a row of ids.
    """
    count = max((n for n, row in enumerate(below, 1) if _are_ids(row)), default=0)
    if below and not count:
        cells = cell_texts(below[0].cells)
        is_wording = not _WORDINGS.isdisjoint(zip(header, cells, strict=False))
        count = int(is_wording or _OPEN_QUESTION in cells)
    if count:
        more = ", and so is the next row" if count > 1 else ""
        message = f"{below[0].where} is part of a survey's header{more}. The answers start below."
        warnings.warn(message, DvcosWarning, stacklevel=2)
    return count


def _are_ids(row: Row) -> bool:
    filled = list(filter(None, cell_texts(row.cells)))
    return bool(filled) and all(map(is_import_id, filled))


def is_data(row: Row, header: list[str], remedy: str) -> bool:
    """Whether a row holds data, and is neither blank nor a repeated header.

    A cell past the header's end is an error, whose message ends with `remedy`.
    """
    cells = cell_texts(row.cells)
    if cells == header and cells != numbered_header(len(cells)):
        warnings.warn(f"{row.where}: skipped a repeated header.", DvcosWarning, stacklevel=2)
        return False
    if any(cells[len(header) :]):
        raise DvcosError(
            f"{row.where}: the row has {len(cells)} fields and the header names {len(header)}. "
            f"{remedy}"
        )
    return any(cells) or any(isinstance(cell, CellError) for cell in row.cells)


def join_spills(
    rows: Iterable[Row], header: list[str], layout: Layout, separator: str = ","
) -> Iterator[Row]:
    """Passes the rows on, and sees to those with something after the last named column.

    A spreadsheet saves unnamed columns where a text once spilled over its separators. Such a text
    is joined again. Anything else there is a note, unless it looks like the row's true label.
    """
    named = named_width(header)
    texts = layout.text_columns(header)[-1].matches(header)[:1]
    labels = layout.label_matches(header)[:1]
    if named == len(header) or not texts:
        yield from rows
        return
    text = texts[0]
    label = labels[0] if labels > texts else None  # where a spill would move it
    known: set[str] = set()  # the labels of the other rows
    joined: list[str] = []
    unused: list[
        tuple[str, str, str]
    ] = []  # each row's location, its label, and that if it spilled
    for row in rows:
        cells = row.cells
        extra = named_width(cell_texts(cells[named:]))
        if extra and _has_spilled(cells[text + 1 :], extra, text == named - 1, bool(joined)):
            whole = separator.join(map(as_text, cells[text : text + extra + 1]))
            row = Row(row.where, [*cells[:text], whole, *cells[text + extra + 1 :], *[""] * extra])
            joined.append(row.where)
        elif extra:
            own, moved = cell_texts([cells[label], cells[label + extra]]) if label else ("", "")
            unused.append((row.where, own, moved))
        elif label and len(known) < _MOST_LABELS:
            known.update(filter(None, cell_texts([cells[label]])))
        yield row
    for where, own, moved in unused:
        if own and own not in known and moved in known:
            raise DvcosError(
                f"{where}: the label is {own[:30]!r}, and {moved!r} stands further on, as if the "
                f"text had spilled over. Join the text in one cell, or name every column."
            )
    if joined:
        message = (
            f"{joined[0]}: a text has spilled into the header's unnamed last columns, in "
            f"{len(joined):,} rows. Each is joined again."
        )
        warnings.warn(message, DvcosWarning, stacklevel=2)
    if unused:
        message = (
            f"{unused[0][0]}: there is text in the header's unnamed last columns, in "
            f"{len(unused):,} rows, and it is not used. To use such a column, give it a name."
        )
        warnings.warn(message, DvcosWarning, stacklevel=2)


def _has_spilled(after: list[Any], extra: int, is_last: bool, others_have: bool) -> bool:
    """Whether the `extra` cells `after` a text go on from it, each with the space of prose."""
    pieces = len(list(takewhile(lambda cell: as_text(cell).startswith(" "), after)))
    return bool(pieces or others_have) if is_last else pieces == extra


def cell_texts(cells: Iterable[Any]) -> list[str]:
    """Returns the cells as stripped text."""
    return [as_text(cell).strip() for cell in cells]


def numbered_header(width: int) -> list[str]:
    """Returns the header for a table that has none: "1", "2" and so on."""
    return [str(number) for number in range(1, width + 1)]


def named_width(header: Sequence[str]) -> int:
    """Counts a header's columns, up to the last one that has a name."""
    return max((number for number, name in enumerate(header, 1) if name), default=0)


def take_through(items: Iterator[Item], wanted: Callable[[Item], Any]) -> list[Item]:
    """Takes items up to and including the first wanted one."""
    taken = []
    for item in items:
        taken.append(item)
        if wanted(item):
            break
    return taken
