"""Opens users' files as tables. `open_table` picks the format, and most formats have a module.

Plain lines and fastText's are read here. A blank one is a row too, so that the rows of the output
line up with the input's.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.files import as_path
from dvcos_jax.data.columns import Layout, WordLayout
from dvcos_jax.data.files import STANDARD_INPUT, File
from dvcos_jax.data.formats import conll, delimited, excel, folders, json, parquet
from dvcos_jax.data.formats.header import HEADER_WITHIN, take_through
from dvcos_jax.data.tables import Row, Table

_LABEL = "__label__"
_LABELS = re.compile(rf"(?<!\S){_LABEL}(\S*)\s*")
TABLE_SUFFIXES = {
    **dict.fromkeys([".csv", ".tsv"], "csv"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], "excel"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
}
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*("|$)|\s*\[\s*$')
_FASTTEXT_LABEL = re.compile(rf'(^"?|\s){_LABEL}[^\s,;|]+(\s|$)')
_QUOTED_LINE = re.compile(r'"((?:[^"]|"")*)"\s*')


def open_table(source: str, layout: Layout, prompt: bool = False) -> Table:
    """Opens a source as a table, in the format that the layout, its name or its first lines show.

    `source` is a file, a folder, an archive of either, or `-` for standard input. With `prompt`,
    a pipe is judged by the lines that it has ready, so that its first need not wait for others.
    """
    if not source_exists(source):
        raise DvcosError(f"There is no file {source}. Check its name and its folder.")
    path, file = as_path(source), File.at(source)
    file = replace(file, prompt=prompt and file.live)
    members = None if file.live else folders.list_members(path)
    if members is not None:
        has_table = any(member.suffix in TABLE_SUFFIXES for member in members.values())
        if len(members) != 1 or (path.is_dir() and not has_table):
            return folders.read(source, members, layout)
        (file,) = members.values()
    if isinstance(layout, WordLayout) or layout.format == "conll":
        return conll.read(file, layout, _read_file)
    return _read_file(file, layout)


def source_exists(source: str) -> bool:
    """Whether a source is a file, a folder or standard input."""
    return source == STANDARD_INPUT or os.path.exists(as_path(source))  # noqa: PTH110, as Path can raise


def _read_file(file: File, layout: Layout) -> Table:
    """Picks the format of a single file, and hands the file to that format's reader."""
    kind = layout.format or TABLE_SUFFIXES.get(file.suffix)
    if kind == "excel":
        return excel.read(file, layout)
    if kind == "parquet":
        return parquet.read(file)
    lines = file.lines(layout.encoding)
    if kind is None:
        kind, lines = _detect_format(file, lines, layout)
    elif kind == "csv" and layout.header and not (layout.format or layout.separator):
        kind, lines = _detect_misnamed(lines, layout)
    if kind == "csv":
        return delimited.read(file, lines, layout)
    if kind == "jsonl":
        return json.read(file, lines, layout)
    return _read_fasttext(file, lines) if kind == "fasttext" else _read_lines(file, lines)


def _detect_misnamed(lines: Iterator[str], layout: Layout) -> tuple[str, Iterator[str]]:
    """Distinguishes fastText's lines and JSON from a table, in a file whose name ends in `.csv`."""
    early = take_through(lines, str.strip)
    first = early[-1] if early else ""
    lines = chain(early, lines)
    if _JSON_START.match(first) and not delimited.has_header(early, layout):
        return "jsonl", lines
    if _FASTTEXT_LABEL.search(first):
        return "fasttext", map(_without_quotes, lines)
    return "csv", lines


def _without_quotes(line: str) -> str:
    """Undoes the quotes that a spreadsheet puts around a whole line which holds a comma."""
    quoted = _QUOTED_LINE.fullmatch(line)
    return quoted[1].replace('""', '"') if quoted else line


def _detect_format(file: File, lines: Iterator[str], layout: Layout) -> tuple[str, Iterator[str]]:
    """Returns the format of a file whose name, such as `a.txt`, tells none, and all its lines.

    The first line settles the format if it can, so that a pipe need not wait.
    """
    early = take_through(lines, str.strip)
    first = early[-1] if early else ""
    if _JSON_START.match(first):
        kind = "jsonl"
    elif first.lstrip().startswith(_LABEL):
        kind = "fasttext"
    elif layout.separator or not layout.header or delimited.has_header(early, layout):
        kind = "csv"
    else:
        more, lines = file.look_ahead(lines, HEADER_WITHIN)
        early += more
        if any(word.startswith(_LABEL) for line in early for word in line.split()):
            kind = "fasttext"
        elif delimited.has_header(early, layout):
            kind = "csv"
        elif separator := delimited.evident_separator(early):
            raise DvcosError(
                f"{file.name}: {separator!r} splits its lines like a table's, but no line names a "
                f"text column. Name it with `text`; or pass `header=False` and the columns' "
                f"numbers; or `format='lines'` if each line is one text."
            )
        else:
            kind = "lines"
    return kind, chain(early, lines)


def _read_lines(file: File, lines: Iterator[str]) -> Table:
    rows = (
        Row(f"{file.name}, line {number}", [line.rstrip("\r\n")])
        for number, line in enumerate(lines, 1)
    )
    return Table("lines", file.name, ["text"], rows, fixed=True)


def _read_fasttext(file: File, lines: Iterator[str]) -> Table:
    """Reads lines whose words that start with `__label__` are labels, and the rest the text."""
    rows = (
        Row(where, [_LABELS.sub("", line).strip(), _LABELS.findall(line) if line.strip() else None])
        for where, (line,) in _read_lines(file, lines).rows
    )
    return Table("fasttext", file.name, ["text", "label"], rows, fixed=True)
