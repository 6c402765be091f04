"""Writes rows as CSV, TSV, JSON Lines or Excel, as they come. Users' text stays text."""

import csv
import datetime
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.replacing import replacing
from dvcos_jax.data.formulas import guarded
from dvcos_jax.data.records import ABSENT, as_text
from dvcos_jax.data.workbooks import write_workbook

# A header and rows under it. Only JSON Lines can take a header that changes between batches.
RowBatch = tuple[list[str], list[list[Any]]]
SUFFIXES = (".csv", ".tsv", ".jsonl", ".xlsx")


def write_file(path: Path, batches: Iterable[RowBatch]) -> None:
    """Writes the batches in the format of the path's suffix. A failure leaves no partial file."""
    suffix = _suffix_of(path)
    with replacing(path) as staged:
        if suffix == ".xlsx":
            rows = (row for batch in _under_one_header(batches) for row in batch)
            write_workbook(staged, (list(map(_flat, row)) for row in rows))
        else:
            with staged.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
                write_text(file, suffix, batches)


def check_destination(path: Path) -> None:
    """Refuses a path that `write_file` would refuse, so that a long run can fail at its start."""
    _suffix_of(path)
    with suppress(_Abandoned), replacing(path):
        raise _Abandoned


class _Abandoned(Exception):
    """Ends a write before it replaces anything."""


def _suffix_of(path: Path) -> str:
    if (suffix := path.suffix.lower()) not in SUFFIXES:
        raise DvcosError(f"Cannot tell a format from {path}. End it in {', '.join(SUFFIXES)}.")
    return suffix


def write_text(file: TextIO, suffix: str, batches: Iterable[RowBatch]) -> None:
    """Writes the batches to an open file as `.csv`, `.tsv` or `.jsonl`, and flushes after each."""
    if suffix == ".jsonl":
        for header, rows in batches:
            file.writelines(f"{as_json(header, row)}\n" for row in rows)
            file.flush()
        return
    # `csv` quotes a bare carriage return only when it is part of the line end, as by default.
    writer = csv.writer(_UnixLines(file), delimiter="\t" if suffix == ".tsv" else ",")
    for rows in _under_one_header(batches):
        writer.writerows([_csv_cell(_flat(cell)) for cell in row] for row in rows)
        file.flush()


def as_json(header: list[str], row: list[Any]) -> str:
    """Returns a row as one JSON object. Absent cells are left out, and NaN becomes null."""
    record: dict[str, Any] = {}
    for name, cell in zip(header, row, strict=True):
        if cell is not ABSENT:
            record[unused(name, record)] = None if cell != cell else cell
    return json.dumps(record, ensure_ascii=False, default=_written)


def unused(name: str, taken: Iterable[str]) -> str:
    """Returns `name`, with as many underscores after it as keep it apart from those taken."""
    while name in taken:
        name += "_"
    return name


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


def _flat(cell: Any) -> Any:
    """Returns a value that fits in one cell: "" if it is missing, and JSON for a list or a dict."""
    if cell is None or cell is ABSENT or cell != cell:
        return ""
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=_written)
    return cell


def _csv_cell(cell: Any) -> Any:
    return guarded(cell) if isinstance(cell, str) else _written(cell)


def _written(cell: Any) -> Any:
    """Returns a cell as text. Python's own form of a duration is not one that a table takes."""
    return as_text(cell) if isinstance(cell, datetime.timedelta) else str(cell)
