"""Reads Excel and OpenDocument workbooks."""

import datetime
import io
import re
import warnings
import zipfile
from contextlib import suppress
from itertools import islice
from typing import Any

from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.data import files
from dvcos_jax.data.columns import CHOICES_SHEET, Layout
from dvcos_jax.data.files import File
from dvcos_jax.data.formats.header import (
    HEADER_WITHIN,
    cell_texts,
    count_survey_rows,
    header_score,
    is_data,
    join_spills,
    numbered_header,
    warn_of_title,
)
from dvcos_jax.data.tables import CellError, Gaps, Row, Table

_Range = tuple[tuple[int, int], tuple[int, int]]  # the row and the column of two corners


def read(file: File, layout: Layout) -> Table:
    """Picks the sheet that holds the table, and returns the rows under its header."""
    with file.open() as stream:
        content = stream.read()
        _check_sizes(file.name, content)
    sheets, merged = _read_sheets(file, content)
    starts = {name: _find_header(rows, layout) for name, rows in sheets.items()}
    sheet = _choose_sheet(
        file.name, {name: roles for name, (roles, _) in starts.items()}, layout.sheet
    )
    rows = sheets[sheet]
    _, start = starts[sheet]
    _restore_old_dates(file.name, content, sheet, rows)
    if any(map(_is_filled, rows[:start])):
        warn_of_title(rows[start].where)
    where, header = rows[start].where, cell_texts(rows[start].cells)
    if layout.header:
        start += 1 + count_survey_rows(header, rows[start + 1 : start + 3])
    else:
        header = numbered_header(len(header))
    _fill_merged_cells(rows, start, merged[sheet])
    gaps = Gaps()
    data = (r for r in rows[start:] if gaps.note(r, is_data(r, header, "Name every column.")))
    return Table("excel", where, header, join_spills(data, header, layout), gaps=gaps)


def _check_sizes(name: str, content: bytes) -> None:
    """Refuses too long a text in a zipped workbook's XML, which calamine would unpack whole."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(content)) as archive:
        for member in archive.infolist():
            if member.filename.endswith(".xml") and member.file_size > files.LONGEST_ROW:
                with archive.open(member) as xml:
                    size = 0  # since the last tag
                    while piece := xml.read(files.PIECE):
                        size = 0 if b"<" in piece else size + len(piece)
                        files.check_bytes(size, name)


def _read_sheets(
    file: File, content: bytes
) -> tuple[dict[str, list[Row]], dict[str, list[_Range]]]:
    """Returns the rows of each sheet that is not empty, and each sheet's merged cells."""
    from python_calamine import CalamineError, CalamineWorkbook, MergedCellsNotSupported

    cells: dict[str, Any] = {}
    merged = {}
    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(content)) as book:
            for name in (name for name in book.sheet_names if name != CHOICES_SHEET):
                try:
                    sheet = book.get_sheet_by_name(name, load_merged_cells=True)
                    merged[name] = sheet.merged_cell_ranges
                except MergedCellsNotSupported:  # in OpenDocument
                    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
                    merged[name] = []
                cells[name] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    except CalamineError as error:
        raise DvcosError(
            f"Cannot read {file.name} as a workbook: {error}. Save it again with no password, or "
            f"name its true `format`."
        ) from error
    sheets = {
        name: [
            Row(f"{file.name}, sheet {name!r}, row {number}", list(map(_convert_cell, row)))
            for number, row in enumerate(rows, 1)
        ]
        for name, rows in cells.items()
    }
    return {name: rows for name, rows in sheets.items() if any(map(_is_filled, rows))}, merged


def _fill_merged_cells(rows: list[Row], start: int, merged: list[_Range]) -> None:
    """Gives each row from `start` on the value of a cell that is merged down over it, in place."""
    for (top, column), (bottom, _) in merged:
        if start <= top < len(rows) and column < len(rows[top].cells):
            for row in filter(_is_filled, rows[top + 1 : bottom + 1]):
                row.cells[column] = rows[top].cells[column]


def _is_filled(row: Row) -> bool:
    return any(cell_texts(row.cells))


def _convert_cell(cell: Any) -> Any:
    """Turns calamine's error into ours, and a whole number from a float into an `int`."""
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() and abs(cell) < 1e15 else cell
    return CellError(cell.value) if hasattr(cell, "value") else cell


def _restore_old_dates(name: str, content: bytes, sheet: str, rows: list[Row]) -> None:
    """Corrects the dates before 1900 in an `.xlsx` sheet, which calamine gives as times of day.

    openpyxl reads those rightly. It is slower and stricter, so it runs only where it is needed.
    """
    if not _may_have_old_dates(content, rows):
        return
    try:
        with warnings.catch_warnings(action="ignore"):  # It warns of features that we do not read.
            _restore_from_openpyxl(content, sheet, rows)
    except Exception as error:  # openpyxl refuses an unusual workbook with errors of many classes.
        raise DvcosError(
            f"{name} may have dates before 1900, and is too unusual a workbook for those to be "
            f"read. Save it again from a spreadsheet, as .xlsx or .csv."
        ) from error


def _may_have_old_dates(content: bytes, rows: list[Row]) -> bool:
    """Whether there are times of day, and negative numbers, as which such dates are kept."""
    has_times = any(isinstance(cell, datetime.time) for row in rows for cell in row.cells)
    if not (has_times and zipfile.is_zipfile(io.BytesIO(content))):
        return False
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        sheets = [n for n in archive.namelist() if re.fullmatch(r"xl/worksheets/[^/]+\.xml", n)]
        return any(b"<v>-" in xml for xml in map(archive.read, sheets))


def _restore_from_openpyxl(content: bytes, sheet: str, rows: list[Row]) -> None:
    """Copies the old dates that openpyxl finds into `rows`, in place."""
    from openpyxl import load_workbook

    grid = load_workbook(io.BytesIO(content), read_only=True, data_only=True)[sheet]
    grid.reset_dimensions()  # Some programs state a wrong size.
    for row, values in zip(rows, grid.values, strict=False):
        for place, (ours, theirs) in enumerate(zip(row.cells, values, strict=False)):
            if isinstance(ours, datetime.time) and type(theirs) is datetime.datetime:
                row.cells[place] = theirs.date() if theirs.time() == datetime.time() else theirs


def _find_header(rows: list[Row], layout: Layout) -> tuple[int, int]:
    """Returns how many of the text and label columns the best header names, and its row's index."""
    filled = (place for place, row in enumerate(rows) if _is_filled(row))
    early = list(islice(filled, HEADER_WITHIN if layout.header else 1))
    scores = [header_score(rows[i].cells, rows[early[0]].cells, layout) for i in early]
    return max(scores), early[scores.index(max(scores))]


def _choose_sheet(name: str, roles: dict[str, int], named: str | None) -> str:
    """Returns the `named` sheet, or else the one whose header names the most wanted columns.

    `roles` says, for each sheet, how many of the text and label columns its header names.
    """
    if not roles:
        raise DvcosError(f"{name} is empty. Give it a header such as text, label and some rows.")
    if named is None:
        found = [sheet for sheet in roles if roles[sheet] == max(roles.values())]
    else:
        found = [sheet for sheet in roles if sheet.casefold() == named.casefold()]
    if len(found) != 1:
        cause = "the table could be on several sheets" if found else f"no sheet {named!r} has rows"
        raise DvcosError(
            f"{name}: {cause}. The sheets are {', '.join(map(repr, roles))}. Name one with `sheet`."
        )
    if named is None and len(roles) > 1:
        message = f"{name}: only the sheet {found[0]!r} is read. Name another with `sheet`."
        warnings.warn(message, DvcosWarning, stacklevel=2)
    return found[0]
