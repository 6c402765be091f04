"""Writes rows into an Excel workbook, each value as the kind of cell that it came from."""

import datetime
import math
import warnings
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any

from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.data.records import CellError, TypedLabel, as_text

_FORMATS = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}
_FIRST_YEAR = 1900
_DIGITS = 15  # that Excel keeps of a number


def write_workbook(path: Path, rows: Iterable[list[Any]]) -> None:
    """Writes the rows to a new workbook.

    A value that Excel cannot hold is written as text, and one warning counts such cells.
    """
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError
    from xlsxwriter.utility import xl_rowcol_to_cell

    changed = 0
    first_changed = ""
    try:
        with Workbook(path, {"constant_memory": True, "tmpdir": str(path.parent)}) as book:
            sheet = book.add_worksheet()
            formats = {kind: book.add_format({"num_format": f}) for kind, f in _FORMATS.items()}
            for number, row in enumerate(rows):
                for place, cell in enumerate(row):
                    value = _native(cell)
                    if value is None:
                        overflows = _write_as_text(sheet, number, place, cell)
                    else:
                        style = next((formats[k] for k in formats if isinstance(value, k)), None)
                        overflows = sheet.write(number, place, value, style)
                    if overflows:
                        raise DvcosError(
                            f"Row {number + 1:,} does not fit in Excel, which takes 1,048,576 rows "
                            f"and 32,767 characters a cell. Write a .csv file."
                        )
                    if value is None and not isinstance(cell, str):
                        changed += 1
                        first_changed = first_changed or xl_rowcol_to_cell(number, place)
    except FileCreateError as error:
        raise error.args[0] from error
    if changed:
        message = (
            f"{path.name}: {changed:,} cells are written as text, first {first_changed}. These are "
            f"errors such as #N/A, dates before 1900 or with a time zone, and numbers that Excel "
            f"would round."
        )
        warnings.warn(message, DvcosWarning, stacklevel=2)


def _write_as_text(sheet: Any, row: int, place: int, cell: Any) -> bool:
    """Writes a cell as a string, unless it is empty. Returns whether it overflows the sheet."""
    text = cell.code if isinstance(cell, CellError) else as_text(cell)
    if not text:
        return False
    return bool(sheet.write_string(row, place, text.encode(errors="backslashreplace").decode()))


def _native(cell: Any) -> Any:
    """Returns the number, truth value or time that Excel can hold for the cell, or `None`."""
    if isinstance(cell, TypedLabel):
        return _native(cell.value)
    if isinstance(cell, bool | datetime.timedelta):
        return cell
    if isinstance(cell, float):
        return cell if math.isfinite(cell) else None
    if isinstance(cell, int | Decimal):
        return cell if len(Decimal(cell).as_tuple().digits) <= _DIGITS else None
    if isinstance(cell, datetime.date | datetime.time):
        fits = getattr(cell, "year", _FIRST_YEAR) >= _FIRST_YEAR
        return cell if fits and not getattr(cell, "tzinfo", None) else None
    return None
