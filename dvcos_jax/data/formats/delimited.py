"""Reads CSV, TSV and other files whose fields have a separator between them.

The `early` lines are a file's first few, in which we look for the header and the separator.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.files import File
from dvcos_jax.data.formats import grids, quotes
from dvcos_jax.data.formulas import unguarded
from dvcos_jax.data.layout import QUOTES, Layout
from dvcos_jax.data.records import Gaps, Row, Table

_SEPARATORS = ",\t;|"
_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)  # Excel's way to name the separator
_LONGEST_SAMPLE = 1 << 16  # characters of a line that are searched for a header or a separator

_RowAndLines = tuple[Row, list[str]]


class _Start(NamedTuple):
    """Says where a table starts, and which separator splits it."""

    line: int
    separator: str
    roles: int  # how many of the text and label columns the line names
    titled: bool  # whether other text, such as a title, stands above the line


def read(file: File, lines: Iterator[str], layout: Layout) -> Table:
    """Finds the header, the separator and the quotes, and returns the table under the header."""
    early = grids.through_first(lines, _is_filled)
    if not (file.live and has_header(early, layout)):  # a pipe's next lines may be long in coming
        early += islice(lines, grids.HEADER_WITHIN)
    single_quoted = replace(layout, quote="single")
    if layout.quote is None and not has_header(early, layout) and has_header(early, single_quoted):
        layout = single_quoted
    if (start := _find_start(early, layout)) is None:
        raise DvcosError(
            f"{file.name} is empty. Give it a header such as text,label and some rows."
        )
    rows = _rows(file.name, chain(early[start.line :], lines), start, layout.quote)
    first = next(rows)
    where = first[0].where
    header = grids.names(first[0].cells)
    if start.titled:
        grids.warn_of_title(where)
    if not layout.header:
        header = grids.numbered(len(header))
        rows = chain([first], rows)
    gaps = Gaps()
    rows = _whole(rows, header, start.separator, gaps)
    if layout.quote is None:
        rows = quotes.without_doubts(rows, header, start.separator, layout)
    data = grids.counting_spills((row for row, _ in rows), header)
    if "prediction" in header:  # `predict` wrote this file, and guarded its formulas.
        header = list(map(unguarded, header))
        data = map(_unguarded, data)
    return Table("csv", where, header, data, gaps=gaps, separator=start.separator)


def has_header(early: list[str], layout: Layout) -> bool:
    """Whether an early line names the text or the label column, or below a title, both."""
    start = _find_start(early, layout)
    if start is None:
        return False
    return start.roles >= (2 if start.titled else 1)


def evident_separator(early: list[str]) -> str | None:
    """Returns a separator that splits every line alike, or `None`.

    A comma or a semicolon counts only if the first line has one with no space after it, unlike
    prose.
    """
    filled = [line for line in map(_sample, early) if _is_filled(line)]
    for separator in _SEPARATORS:
        widths = {len(cells) for cells in _reader(filled, separator, None, strict=False)}
        alike = len(filled) > 1 and len(widths) == 1 and widths != {1}
        if alike and (separator in "\t|" or re.search(rf"{separator}\S", filled[0])):
            return separator
    return None


def _unguarded(row: Row) -> Row:
    return Row(row.where, list(map(unguarded, row.cells)))


def _sample(line: str) -> str:
    """Returns the two ends of a long line. Its middle lies within a text, and tells nothing."""
    if len(line) <= 2 * _LONGEST_SAMPLE:
        return line
    return line[:_LONGEST_SAMPLE] + line[-_LONGEST_SAMPLE:]


def _is_filled(line: str) -> bool:
    """Whether a line holds anything besides separators, quotes and spaces."""
    return bool(line.strip().strip(f"{_SEPARATORS}\"' "))


def _find_start(early: list[str], layout: Layout) -> _Start | None:
    """Finds the early line and the separator that best show the wanted columns.

    It prefers the line that names the most of them, then the earliest, then the one with the most
    cells. Returns `None` if no line holds anything.
    """
    early = list(map(_sample, early))
    filled = [i for i, line in enumerate(early) if _is_filled(line)]
    separators = layout.separator or _SEPARATORS
    if filled and (hint := _HINT.fullmatch(early[filled[0]])):
        filled = filled[1:]
        separators = layout.separator or hint[1]
    if not filled:
        return None
    if not layout.header:
        lines = [early[i] for i in filled]
        separator = max(separators, key=lambda mark: _merit_without_header(lines, mark, layout))
        return _Start(filled[0], separator, roles=0, titled=False)

    def merits(separator: str) -> Iterator[tuple[int, int, int, str]]:
        """Yields each line's rank as the header (roles, earliness, width), then `separator`."""
        rows = [next(_reader([early[i]], separator, layout.quote, strict=False)) for i in filled]
        for line, cells in zip(filled, rows, strict=True):
            width = len(list(filter(str.strip, cells)))
            yield grids.header_merit(cells, rows[0], layout), -line, width, separator

    candidates = chain.from_iterable(map(merits, separators))
    roles, negated_line, _, separator = max(candidates, key=lambda merit: merit[:3])
    line = -negated_line
    return _Start(line, separator, roles, titled=line > filled[0])


def _merit_without_header(lines: list[str], separator: str, layout: Layout) -> tuple[int, ...]:
    """Ranks a separator by whether it splits every row, agrees with the quotes, and splits evenly.

    Stray quotes can hide the true separator, so where the quotes do not fit it, they are taken as
    plain text. Where two fit as well, the comma loses, since prose has more commas than the others.
    """
    rows: list[list[str]] = []
    quotes_fit = True
    try:
        rows.extend(_reader(lines, separator, layout.quote, strict=True))
    except csv.Error as error:
        # The lines are only the start of a longer file, and may end within a quoted text.
        cut_short = len(lines) > grids.HEADER_WITHIN // 2 and "end of data" in str(error)
        quotes_fit = cut_short and bool(rows)
    if not quotes_fit:
        rows = list(_reader(lines, separator, "none", strict=False))
    widths = set(map(len, rows))
    if min(widths) == 1:
        return (0,)
    split_quotes = sum(cell.count('"') % 2 for row in rows for cell in row)
    return 1, quotes_fit, len(widths) == 1, -split_quotes, separator == "\t", separator != ","


def _reader(lines: Iterable[str], separator: str, quote: str | None, strict: bool) -> Any:
    csv.field_size_limit(2**31 - 1)
    mark = QUOTES[quote or "double"]
    return csv.reader(
        lines,
        delimiter=separator,
        quotechar=mark,
        quoting=csv.QUOTE_MINIMAL if mark else csv.QUOTE_NONE,
        skipinitialspace=separator != " ",
        strict=strict,
    )


def _rows(
    name: str, lines: Iterator[str], start: _Start, quote: str | None
) -> Iterator[_RowAndLines]:
    """Yields each row, with the lines of the file that it was parsed from."""
    taken: list[str] = []

    def noting() -> Iterator[str]:
        """Yields the lines, and keeps those of the current row in `taken`."""
        for line in lines:
            taken.append(line)
            yield line

    number = start.line + 1
    try:
        for cells in _reader(noting(), start.separator, quote, strict=True):
            yield Row(f"{name}, line {number}", cells), taken.copy()
            number += len(taken)
            taken.clear()
    except csv.Error as error:
        raise DvcosError(
            f"{name}, line {number}: a quote is not closed where its field ends ({error}). "
            f"Double each quote inside a quoted text, or pass --quote none if they are plain text."
        ) from error


def _whole(
    rows: Iterator[_RowAndLines], header: list[str], separator: str, gaps: Gaps
) -> Iterator[_RowAndLines]:
    """Yields the rows that hold data, counts the others in `gaps`, and refuses a short row."""
    width = grids.width(header)
    remedy = (
        f"Put double quotes around a text that holds {separator!r}, name other quotes with "
        f"--quote, or name every column."
    )
    for row, lines in rows:
        # In a table of one column, "" is how an empty text is written.
        kept = grids.is_data(row, header, remedy) or (width == 1 and lines[0].strip() == '""')
        if gaps.note(row, kept):
            if len(row.cells) < width:
                raise DvcosError(
                    f"{row.where}: the row has {len(row.cells)} of the header's {width} fields. "
                    f"Complete it, or put double quotes around a text that runs over several lines."
                )
            yield row, lines
