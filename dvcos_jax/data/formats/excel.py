"""Reads Excel and OpenDocument workbooks."""

import datetime
import io
import re
import warnings
import zipfile
from itertools import islice
from typing import Any

from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.data.files import File
from dvcos_jax.data.formats import grids
from dvcos_jax.data.layout import Layout
from dvcos_jax.data.records import CellError, Gaps, Row, Table


def read(file: File, layout: Layout) -> Table:
    """Picks the sheet that holds the table, and returns the rows under its header."""
    with file.open() as stream:
        content = stream.read()
    sheets = _sheets(file, content)
    starts = {name: _find_header(rows, layout) for name, rows in sheets.items()}
    sheet = _choose(file.name, {name: roles for name, (roles, _) in starts.items()}, layout.sheet)
    rows = sheets[sheet]
    _, start = starts[sheet]
    _restore_errors_and_old_dates(file.name, content, sheet, rows)
    if any(map(_is_filled, rows[:start])):
        grids.warn_of_title(rows[start].where)
    header = grids.names(rows[start].cells)
    if layout.header:
        below = rows[start + 1 :]
    else:
        header = grids.numbered(len(header))
        below = rows[start:]
    gaps = Gaps()
    data = (r for r in below if gaps.note(r, grids.is_data(r, header, "Name every column.")))
    return Table("excel", rows[start].where, header, grids.counting_spills(data, header), gaps=gaps)


def _sheets(file: File, content: bytes) -> dict[str, list[Row]]:
    """Returns the rows of each sheet that is not empty."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(content)) as book:
            cells = {}
            for name in book.sheet_names:
                sheet = book.get_sheet_by_name(name, load_merged_cells=False)
                cells[name] = sheet.to_python(skip_empty_area=False)
    except CalamineError as error:
        raise DvcosError(
            f"Cannot read {file.name} as a workbook: {error}. Save it again with no password, or "
            f"name its true --format."
        ) from error
    sheets = {
        name: [
            Row(f"{file.name}, sheet {name!r}, row {number}", list(map(_plain, row)))
            for number, row in enumerate(rows, 1)
        ]
        for name, rows in cells.items()
    }
    return {name: rows for name, rows in sheets.items() if any(map(_is_filled, rows))}


def _is_filled(row: Row) -> bool:
    return any(grids.names(row.cells))


def _plain(cell: Any) -> Any:
    """Turns a whole number back into an `int`, since workbooks keep those as floats."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15 else cell


def _restore_errors_and_old_dates(name: str, content: bytes, sheet: str, rows: list[Row]) -> None:
    """Corrects the cells of an `.xlsx` sheet that calamine gives as blanks and as times of day.

    openpyxl reads those rightly. It is slower and stricter, so it runs only where it is needed.
    """
    if not _may_be_misread(content, rows):
        return
    try:
        with warnings.catch_warnings(action="ignore"):  # It warns of features that we do not read.
            _restore_from_openpyxl(content, sheet, rows)
    except Exception:  # openpyxl refuses an unusual workbook with errors of many classes.
        message = (
            f"{name}: errors such as #N/A are read as empty cells, and dates before 1900 as times "
            f"of day. To keep them, save the file again as an ordinary Excel workbook."
        )
        warnings.warn(message, DvcosWarning, stacklevel=2)


def _may_be_misread(content: bytes, rows: list[Row]) -> bool:
    """Looks in the sheets' XML for the signs of a cell that calamine has misread."""
    signs = []
    if any(cell == "" for row in rows for cell in row.cells):
        signs.append(b' t="e"')
    if any(isinstance(cell, datetime.time) for row in rows for cell in row.cells):
        signs.append(b"<v>-")  # A date before 1900 is kept as a negative number.
    if not (signs and zipfile.is_zipfile(io.BytesIO(content))):
        return False
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        sheets = [n for n in archive.namelist() if re.fullmatch(r"xl/worksheets/[^/]+\.xml", n)]
        return any(sign in xml for xml in map(archive.read, sheets) for sign in signs)


def _restore_from_openpyxl(content: bytes, sheet: str, rows: list[Row]) -> None:
    """Copies the errors and the old dates that openpyxl finds into `rows`, in place."""
    from openpyxl import load_workbook

    grid = load_workbook(io.BytesIO(content), read_only=True, data_only=True)[sheet]
    grid.reset_dimensions()  # Some programs state a wrong size.
    for row, cells in zip(rows, grid.iter_rows(), strict=False):
        for place, (ours, theirs) in enumerate(zip(row.cells, cells, strict=False)):
            if ours == "" and theirs.data_type == "e":
                row.cells[place] = CellError(theirs.value)
            elif isinstance(ours, datetime.time) and type(theirs.value) is datetime.datetime:
                midnight = theirs.value.time() == datetime.time()
                row.cells[place] = theirs.value.date() if midnight else theirs.value


def _find_header(rows: list[Row], layout: Layout) -> tuple[int, int]:
    """Returns how many of the text and label columns the best header names, and its row's index."""
    filled = (place for place, row in enumerate(rows) if _is_filled(row))
    early = list(islice(filled, grids.HEADER_WITHIN if layout.header else 1))
    merits = [grids.header_merit(rows[i].cells, rows[early[0]].cells, layout) for i in early]
    return max(merits), early[merits.index(max(merits))]


def _choose(name: str, roles: dict[str, int], named: str | None) -> str:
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
            f"{name}: {cause}. The sheets are {', '.join(map(repr, roles))}. Name one with --sheet."
        )
    if named is None and len(roles) > 1:
        message = f"{name}: only the sheet {found[0]!r} is read. Name another with --sheet."
        warnings.warn(message, DvcosWarning, stacklevel=2)
    return found[0]
