"""Reads texts and writes rows a batch at a time, so that memory does not grow with the file.

The output is CSV, TSV, JSON Lines or Excel. Users' text stays text, and in a workbook each value is
the kind of cell that it came from.
"""

import csv
import datetime
import json
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.common.files import atomic_write
from dvcos_jax.common.progress import say
from dvcos_jax.data.cells import text_reader
from dvcos_jax.data.columns import CHOICES_SHEET, Layout
from dvcos_jax.data.files import File, with_ticks
from dvcos_jax.data.formats import open_table
from dvcos_jax.data.tables import ABSENT, CellError, Row, TypedLabel, as_text, escape_formula

# A header and rows under it. Only JSON Lines can take a header that changes between batches.
RowBatch = tuple[list[str], list[list[Any]]]
_SUFFIXES = (".csv", ".tsv", ".jsonl", ".xlsx")
_BATCH_ROWS = 8192
_BATCH_CHARACTERS = 4_000_000
_LONGEST_WAIT = 0.2  # seconds
_TIME_FORMATS = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}
_NARROW, _WIDE = 24, 70  # characters
_FIRST_YEAR = 1900
_DIGITS = 15  # that Excel keeps of a number


class TextStream:
    """Reads a source in batches, each a header, the rows' cells as they stand, and their texts.

    Even a source with no rows gives one batch. `documents` counts the rows read so far.
    """

    def __init__(self, source: str, layout: Layout) -> None:
        self._table = open_table(source, layout, prompt=True)
        self._live = File.at(source).live
        self._text = text_reader(self._table, layout)
        self.format = self._table.format
        self.documents = 0
        say(f"Reading {self._table.where} as one text a line", self.format == "lines")

    def __iter__(self) -> Iterator[tuple[list[str], list[list[Any]], list[Any]]]:
        for rows in _batches(self._table.rows, self._live):
            header = self._table.header.copy()
            self.documents += len(rows)
            whole = [row.padded(len(header)).cells for row in rows]
            yield header, whole, list(map(self._text, rows))
        if (gaps := self._table.gaps).count:
            message = f"{gaps.count:,} rows hold no data and get no output, first at {gaps.first}."
            warnings.warn(message, DvcosWarning, stacklevel=2)
        if not self.documents:
            yield self._table.header, [], []


def _batches(rows: Iterator[Row], live: bool) -> Iterator[list[Row]]:
    """Groups rows into batches of a bounded size.

    A `live` source, which is a pipe, also ends a batch after a moment, so that a slow pipe gets
    prompt answers.
    """
    batch, characters = [], 0
    for row in with_ticks(rows, _LONGEST_WAIT) if live else rows:
        if row is not None:
            batch.append(row)
            characters += sum(len(cell) for cell in row.cells if isinstance(cell, str))
        if batch and (row is None or len(batch) >= _BATCH_ROWS or characters >= _BATCH_CHARACTERS):
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch


class Form(NamedTuple):
    """Makes a file one to fill in, which is read again by the `layout` of its source.

    In a workbook, the `columns` get a drop-down of the `choices`, which a cell need not keep to
    unless they are `strict`. The `wide` columns get room for a text.
    """

    layout: Layout
    columns: Sequence[int]
    choices: Sequence[str]
    strict: bool
    wide: Sequence[int]
    width: int  # the number of all the columns


def write_file(path: Path, batches: Iterable[RowBatch], form: Form | None = None) -> None:
    """Writes the batches in the format of the path's suffix. A failure leaves no partial file."""
    layout = form.layout if form else Layout()
    suffix = _suffix_of(path)
    with atomic_write(path) as staged:
        if suffix == ".xlsx":
            rows = (row for batch in _under_one_header(batches) for row in batch)
            _write_workbook(staged, (list(map(_flatten, row)) for row in rows), form)
        else:
            encoding = "utf-8" if suffix == ".jsonl" else layout.encoding or "utf-8"
            with staged.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
                write_text(file, suffix, batches, layout.separator)


def write_text(
    file: TextIO, suffix: str, batches: Iterable[RowBatch], separator: str | None = None
) -> None:
    """Writes the batches to an open file as `.csv`, `.tsv` or `.jsonl`, and flushes after each."""
    if suffix == ".jsonl":
        for header, rows in batches:
            file.writelines(f"{as_json(header, row)}\n" for row in rows)
            file.flush()
        return
    # `csv` quotes a bare carriage return only when it is part of the line end, as by default.
    writer = csv.writer(
        _UnixLines(file), delimiter=separator or ("\t" if suffix == ".tsv" else ",")
    )
    for rows in _under_one_header(batches):
        writer.writerows([_csv_cell(_flatten(cell)) for cell in row] for row in rows)
        file.flush()


def check_destination(path: Path) -> None:
    """Refuses a path that `write_file` would refuse, so that a long run can fail at its start."""
    _suffix_of(path)
    with suppress(_Abandoned), atomic_write(path):
        raise _Abandoned


def as_json(header: list[str], row: list[Any]) -> str:
    """Returns a row as one JSON object. Absent cells are left out, and NaN becomes null."""
    record: dict[str, Any] = {}
    for name, cell in zip(header, row, strict=True):
        if cell is not ABSENT:
            record[unique_name(name, record)] = None if cell != cell else cell
    return json.dumps(record, ensure_ascii=False, default=_format_value)


def unique_name(name: str, taken: Iterable[str]) -> str:
    """Returns `name`, with as many underscores after it as keep it apart from those taken."""
    while name in taken:
        name += "_"
    return name


class _Abandoned(Exception):
    """Ends a write before it replaces anything."""


def _suffix_of(path: Path) -> str:
    if (suffix := path.suffix.lower()) not in _SUFFIXES:
        raise DvcosError(f"Cannot tell a format from {path}. End it in {', '.join(_SUFFIXES)}.")
    return suffix


class _UnixLines:
    """Wraps a file so that each row from `csv.writer` ends in a line feed alone."""

    def __init__(self, file: TextIO) -> None:
        self._file = file

    def write(self, row: str) -> None:
        self._file.write(row.removesuffix("\r\n") + "\n")


def _under_one_header(batches: Iterable[RowBatch]) -> Iterator[list[list[Any]]]:
    """Yields each batch's rows, with the header above the first. Refuses a header that changes."""
    first = None
    for header, rows in batches:
        if first is None:
            first = header
            rows = [header, *rows]
        elif header != first:
            new = next(name for name in header if name not in first)
            raise DvcosError(
                f"The key {new!r} first comes after the header was written. Write a .jsonl file."
            )
        yield rows


def _flatten(cell: Any) -> Any:
    """Returns a value that fits in one cell: "" if it is missing, and JSON for a list or a dict."""
    if cell is None or cell is ABSENT or cell != cell:
        return ""
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=_format_value)
    return cell


def _csv_cell(cell: Any) -> Any:
    return escape_formula(cell) if isinstance(cell, str) else _format_value(cell)


def _format_value(cell: Any) -> Any:
    """Returns a cell as text. Python's own form of a duration is not one that a table takes."""
    return as_text(cell) if isinstance(cell, datetime.timedelta) else str(cell)


def _write_workbook(path: Path, rows: Iterable[list[Any]], form: Form | None) -> None:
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
            sheet = book.add_worksheet(form and form.layout.sheet)
            if form is not None:
                _lay_out_form(book, sheet, form)
            formats = {
                kind: book.add_format({"num_format": f}) for kind, f in _TIME_FORMATS.items()
            }
            for number, row in enumerate(rows):
                for column, cell in enumerate(row):
                    value = _excel_value(cell)
                    if value is None:
                        overflows = _write_as_text(sheet, number, column, cell)
                    else:
                        style = next((formats[k] for k in formats if isinstance(value, k)), None)
                        overflows = sheet.write(number, column, value, style)
                    if overflows:
                        raise DvcosError(
                            f"Row {number + 1:,} does not fit in Excel, which takes 1,048,576 rows "
                            f"and 32,767 characters a cell. Write a .csv file."
                        )
                    if value is None and not isinstance(cell, str):
                        changed += 1
                        first_changed = first_changed or xl_rowcol_to_cell(number, column)
    except FileCreateError as error:
        raise error.args[0] from error
    if changed:
        message = (
            f"{path.name}: {changed:,} cells are written as text, first {first_changed}. These are "
            f"errors such as #N/A, dates before 1900 or with a time zone, and numbers that Excel "
            f"would round."
        )
        warnings.warn(message, DvcosWarning, stacklevel=2)


def _lay_out_form(book: Any, sheet: Any, form: Form) -> None:
    """The choices get a hidden sheet, since a list within a rule may have only 255 characters."""
    choices = book.add_worksheet(CHOICES_SHEET)
    choices.hide()
    for row, choice in enumerate(form.choices):
        _write_as_text(choices, row, 0, choice)
    source = f"='{CHOICES_SHEET}'!$A$1:$A${len(form.choices)}"
    rule = {"validate": "list", "source": source, "show_error": form.strict}
    sheet.set_column(0, form.width - 1, _NARROW)
    for column in form.columns:  # As text, a choice such as 007 or 1-2 stays what it is.
        sheet.set_column(column, column, _NARROW, book.add_format({"num_format": "@"}))
        sheet.data_validation(1, column, sheet.xls_rowmax - 1, column, rule)
    for column in form.wide:
        sheet.set_column(column, column, _WIDE, book.add_format({"text_wrap": True}))
    sheet.freeze_panes(1, 0)


def _write_as_text(sheet: Any, row: int, column: int, cell: Any) -> bool:
    """Writes a cell as a string, unless it is empty. Returns whether it overflows the sheet."""
    text = cell.code if isinstance(cell, CellError) else as_text(cell)
    if not text:
        return False
    return bool(sheet.write_string(row, column, text.encode(errors="backslashreplace").decode()))


def _excel_value(cell: Any) -> Any:
    """Returns the number, truth value or time that Excel can hold for the cell, or `None`."""
    if isinstance(cell, TypedLabel):
        return _excel_value(cell.value)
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
