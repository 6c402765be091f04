"""Reads CSV, TSV and other files whose fields have a separator between them.

The `early` lines are a file's first few, in which we look for the header and the separator.
"""

import csv
import re
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.data import files
from dvcos_jax.data.columns import PICKED, QUOTES, Layout
from dvcos_jax.data.files import File
from dvcos_jax.data.formats.header import (
    HEADER_WITHIN,
    cell_texts,
    count_survey_rows,
    header_score,
    is_data,
    join_spills,
    named_width,
    numbered_header,
    take_through,
    warn_of_title,
)
from dvcos_jax.data.tables import Gaps, Row, Table, spool_texts, unescape_formula

_SEPARATORS = ",\t;|"
_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)  # Excel's way to name the separator
_LONGEST_SAMPLE = 1 << 16  # characters of a line that are searched for a header or a separator
_KEPT_CELLS, _LONGEST = 10_000, 40  # how many of a column's cells are kept, and how much of each

_RowAndLines = tuple[Row, list[str]]


class _Start(NamedTuple):
    """Says where a table starts, and which separator splits it."""

    line: int
    separator: str
    roles: int  # how many of the text and label columns the line names
    titled: bool  # whether other text, such as a title, stands above the line


class _JoinedLines(NamedTuple):
    """Describes a row over several lines, each of which has enough separators to be a row."""

    where: str
    column: int  # the labels', or another that is outside the quotes
    cells: list[str]  # what each line would have in that column
    tight: bool  # whether those separators have no space after them, unlike those of prose


def read(file: File, lines: Iterator[str], layout: Layout) -> Table:
    """Finds the header, the separator and the quotes, and returns the table under the header."""
    early = take_through(lines, _is_filled)
    more, lines = file.look_ahead(lines, HEADER_WITHIN)
    early += more
    if layout.quote is None and _is_single_quoted(early, layout):
        layout = replace(layout, quote="single")
    if (start := _find_start(early, layout)) is None:
        raise DvcosError(
            f"{file.name} is empty. Give it a header such as text,label and some rows."
        )
    early = early[start.line :]
    if file.suffix == ".tsv" and not layout.separator and start.separator not in early[0]:
        start = start._replace(separator="\t")  # One column shows none, and its texts have commas.
    if layout.quote is None and _could_be_plain(early, start.separator, layout.header):
        whole, lines = _read_twice(file, lines, layout, start.line + len(early))
        if _quotes_are_plain(chain(early, whole), start.separator, cut_short=file.prompt):
            layout = replace(layout, quote="none")
    rows = _parse_rows(file.name, chain(early, lines), start, layout.quote)
    first = next(rows)
    where = first[0].where
    header = cell_texts(first[0].cells)
    if start.titled:
        warn_of_title(where)
    if layout.header:
        rows = _skip_survey_rows(file, rows, header)
    else:
        header = numbered_header(len(header))
        rows = chain([first], rows)
    gaps = Gaps()
    rows = _keep_data_rows(rows, header, start.separator, gaps)
    if layout.quote is None:
        rows = _check_quotes(rows, header, start.separator, layout)
    if not header[-1] and f"{start.separator} " not in early[0]:
        rows = _restore_spaces(rows, named_width(header), start.separator, layout.quote)
    data = join_spills((row for row, _ in rows), header, layout, start.separator)
    if {"prediction", PICKED} & {*header}:  # We wrote this file, and escaped its formulas.
        header = list(map(unescape_formula, header))
        data = (Row(where, list(map(unescape_formula, cells))) for where, cells in data)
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


def _is_single_quoted(early: list[str], layout: Layout) -> bool:
    """Whether the header shows only with single quotes, or each of the first cells is in those."""
    first = next(filter(_is_filled, map(_sample, early)), "")
    marks = re.escape(layout.separator or _SEPARATORS)
    if re.fullmatch(rf"'[^']*'([{marks}] *'[^']*')+[{marks}\s]*", first):
        return True
    return not has_header(early, layout) and has_header(early, replace(layout, quote="single"))


def _could_be_plain(early: list[str], separator: str, has_header: bool) -> bool:
    """Whether each early line has the same separators, and no writer has evidently quoted it."""
    filled = list(filter(str.strip, early))
    if all('"' in line for line in (filled[:1] if has_header else filled)):
        return False
    return separator in filled[0] and len({line.count(separator) for line in filled}) == 1


def _read_twice(
    file: File, lines: Iterator[str], layout: Layout, taken: int
) -> tuple[Iterable[str], Iterator[str]]:
    """Returns the lines after those `taken` twice. A `prompt` pipe has none for the first time."""
    if file.prompt:
        return (), lines
    if file.live:
        kept = spool_texts(lines)
        return kept, iter(kept)
    return islice(file.lines(layout.encoding), taken, None), lines


def _quotes_are_plain(lines: Iterable[str], separator: str, cut_short: bool) -> bool:
    """Whether the lines are no valid CSV, and yet each has as many separators as the first.

    Lines that are `cut_short` may end within a quoted text.
    """
    counts = set()

    def while_even() -> Iterator[str]:
        for line in filter(str.strip, lines):
            counts.add(line.count(separator))
            if len(counts) > 1:
                return
            yield line

    even = while_even()
    try:
        deque(_reader(even, separator, None, strict=True), maxlen=0)
    except csv.Error as error:
        deque(even, maxlen=0)
        return len(counts) == 1 and not (cut_short and "end of data" in str(error))
    return False


def _skip_survey_rows(
    file: File, rows: Iterator[_RowAndLines], header: list[str]
) -> Iterator[_RowAndLines]:
    first, rows = file.look_ahead(rows, 2)
    yield from first[count_survey_rows(header, [row for row, _ in first]) :]
    yield from rows


def _restore_spaces(
    rows: Iterator[_RowAndLines], named: int, separator: str, quote: str | None
) -> Iterator[_RowAndLines]:
    """Gives back the spaces after the separators, in a row with more than the `named` cells."""
    for row, lines in rows:
        if any(row.cells[named:]):
            cells = next(_reader(lines, separator, quote, strict=False, spaces=True))
            if len(cells) == len(row.cells):
                row = Row(row.where, cells)
        yield row, lines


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
        separator = max(separators, key=lambda mark: _score_separator(lines, mark, layout))
        return _Start(filled[0], separator, roles=0, titled=False)

    def scores(separator: str) -> Iterator[tuple[int, int, int, str]]:
        """Yields each line's rank as the header (roles, earliness, width), then `separator`."""
        rows = [next(_reader([early[i]], separator, layout.quote, strict=False)) for i in filled]
        for line, cells in zip(filled, rows, strict=True):
            width = len(list(filter(str.strip, cells)))
            yield header_score(cells, rows[0], layout), -line, width, separator

    candidates = chain.from_iterable(map(scores, separators))
    roles, negated_line, _, separator = max(candidates, key=lambda score: score[:3])
    line = -negated_line
    return _Start(line, separator, roles, titled=line > filled[0])


def _score_separator(lines: list[str], separator: str, layout: Layout) -> tuple[int, ...]:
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
        cut_short = len(lines) > HEADER_WITHIN // 2 and "end of data" in str(error)
        quotes_fit = cut_short and bool(rows)
    if not quotes_fit:
        rows = list(_reader(lines, separator, "none", strict=False))
    widths = set(map(len, rows))
    if min(widths) == 1:
        return (0,)
    split_quotes = sum(cell.count('"') % 2 for row in rows for cell in row)
    return 1, quotes_fit, len(widths) == 1, -split_quotes, separator == "\t", separator != ","


def _reader(
    lines: Iterable[str], separator: str, quote: str | None, strict: bool, spaces: bool = False
) -> Any:
    csv.field_size_limit(files.LONGEST_ROW)
    mark = QUOTES[quote or "double"]
    return csv.reader(
        lines,
        delimiter=separator,
        quotechar=mark,
        quoting=csv.QUOTE_MINIMAL if mark else csv.QUOTE_NONE,
        skipinitialspace=not spaces and separator != " ",
        strict=strict,
    )


def _parse_rows(
    name: str, lines: Iterator[str], start: _Start, quote: str | None
) -> Iterator[_RowAndLines]:
    """Yields each row, with the lines of the file that it was parsed from."""
    taken: list[str] = []

    def record_lines() -> Iterator[str]:
        """Yields the lines, and keeps those of the current row in `taken`."""
        size = 0
        for line in lines:
            if taken:
                size += len(line)
                files.check_row(size, f"{name}, line {number}")
            else:
                size = len(line)
                if quote == "single":
                    line = _double_apostrophes(line, start.separator)
            taken.append(line)
            yield line

    number = start.line + 1
    try:
        for cells in _reader(record_lines(), start.separator, quote, strict=True):
            yield Row(f"{name}, line {number}", cells), taken.copy()
            number += len(taken)
            taken.clear()
    except csv.Error as error:
        raise DvcosError(
            f"{name}, line {number}: a quote is not closed where its field ends ({error}). "
            f"Put that whole text in quotes and double each quote inside it, or pass "
            f"`quote='none'` if all quotes are plain text."
        ) from error


def _double_apostrophes(line: str, separator: str) -> str:
    r"""Mends a line whose single-quoted texts have `it's` or `it\'s`, for CSV's `it''s`."""
    try:
        next(_reader([line], separator, "single", strict=True))
    except csv.Error:
        mark = re.escape(separator)
        field = rf"((?:^|{mark}) *')((?:''|\\'|[^']|'(?![{mark}\r\n]|\Z))*+)"
        return re.sub(field, lambda m: m[1] + re.sub(r"''|\\?'", "''", m[2]), line)
    return line


def _keep_data_rows(
    rows: Iterator[_RowAndLines], header: list[str], separator: str, gaps: Gaps
) -> Iterator[_RowAndLines]:
    """Yields the rows that hold data, counts the others in `gaps`, and refuses a short row."""
    width = named_width(header)
    to_quote = f"Put double quotes around a text that holds {separator!r}, or name every column."
    to_complete = "Complete it, or put double quotes around a text that runs over several lines."
    for row, lines in rows:
        hint = ""
        if len(row.cells) != len(header) and any(cell.startswith("'") for cell in row.cells):
            hint = "If the texts stand in single quotes, pass `quote='single'`. "
        # In a table of one column, quotes tell a blank text from a blank line.
        is_empty_text = width == 1 and lines[0].lstrip().startswith('"')
        if gaps.note(row, is_data(row, header, hint + to_quote) or is_empty_text):
            if len(row.cells) < width:
                raise DvcosError(
                    f"{row.where}: the row has {len(row.cells)} of the header's {width} fields: "
                    f"{lines[0].strip()[:30]!r}. {hint}{to_complete}"
                )
            yield row, lines


def _check_quotes(
    rows: Iterator[_RowAndLines], header: list[str], separator: str, layout: Layout
) -> Iterator[_RowAndLines]:
    """Passes the rows on, and refuses valid CSV whose quotes more likely mean something else.

    Two stray quotes make one valid field of all the rows between them. Some such faults show only
    at the end of the file.
    """
    texts = layout.text_matches(header)[:1]
    labels = layout.label_matches(header)[:1]
    single_quoted = {*texts, *labels}  # the columns whose cells have all stood in single quotes
    first = None
    known: dict[int, set[str]] = {column: set() for column in (*labels, 0, len(header) - 1)}
    candidates = []
    needed = False  # whether some other row needs its quotes
    paragraphs = False  # whether some other row runs over several lines
    for row, lines in rows:
        first = first or row
        single_quoted = {i for i in single_quoted if re.fullmatch(r"(?s)'.*'\s*", row.cells[i])}
        for column, cells in known.items():
            if column < len(row.cells) and len(cells) < _KEPT_CELLS:
                cells.add(row.cells[column][:_LONGEST].strip())
        joined = _find_joined_lines(row, lines, separator, labels, len(header))
        if joined:
            if separator == "\t" and len(header) > 1 and not paragraphs:
                raise DvcosError(_describe_joined(joined, needed))
            candidates.append(joined)
        elif len(lines) > 1:
            paragraphs = True
        if not (needed or joined):
            needed = paragraphs or lines[0].count(separator) >= len(row.cells) or '""' in lines[0]
        yield row, lines

    if first and single_quoted:
        raise DvcosError(
            f"{first.where}: every {header[min(single_quoted)]!r} stands in single quotes. Pass "
            f"`quote='single'` to take them off, or `quote='double'` to keep them."
        )
    for joined in candidates:
        found = [cell for cell in joined.cells if cell and cell in known[joined.column]]
        if joined.column in labels and len(header) > 1 and len(found) > 1:
            raise DvcosError(_describe_joined(joined, needed))
    row_like = [joined for joined in candidates if joined.tight]
    if len(row_like) < len(candidates):
        needed = paragraphs = True
    if len(header) == 1:  # Any line looks like a row.
        row_like = [] if paragraphs else row_like
    elif needed and row_like:
        shapes = {column: set(map(_shape, cells)) for column, cells in known.items()}
        row_like = [joined for joined in row_like if _fits(joined, shapes[joined.column])]
    if row_like:
        if len(header) > 1 and not paragraphs:
            raise DvcosError(_describe_joined(row_like[0], needed))
        warnings.warn(_describe_joined(row_like[0], needed), DvcosWarning, stacklevel=2)


def _find_joined_lines(
    row: Row, lines: list[str], separator: str, labels: list[int], named: int
) -> _JoinedLines | None:
    """Describes a row over several lines if each could be a row of the `named` columns."""
    if len(lines) == 1:
        return None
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
    return _JoinedLines(row.where, column, cells, are_tight)


def _fits(joined: _JoinedLines, shapes: set[str]) -> bool:
    """Whether most of the joined lines have a cell of the kind that the column holds."""
    return 2 * sum(_shape(cell) in shapes for cell in joined.cells) > len(joined.cells)


def _shape(cell: str) -> str:
    """Returns a cell with `a` for each word and `9` for each number, as in `a-9.9`."""
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", cell))


def _describe_joined(joined: _JoinedLines, needed: bool) -> str:
    """Returns the message for joined lines. If other rows `needed` quotes, not all are stray."""
    remedy = "pass `quote='none'`"
    if needed:
        remedy = "remove the quote that opens that line's text, and the one that closes it"
    return (
        f"{joined.where}: quotes join {len(joined.cells)} lines that each look like a row. If "
        f"they are rows, {remedy}. If they are one text, pass `quote='double'`."
    )
