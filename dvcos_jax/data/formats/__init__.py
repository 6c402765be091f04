"""Reads users' files, with one module for each format. `open_table` picks among them."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.files import as_path
from dvcos_jax.data.columns import Layout, WordLayout
from dvcos_jax.data.files import STANDARD_INPUT, File
from dvcos_jax.data.formats import conll, delimited, excel, folders, header, json, parquet, plain
from dvcos_jax.data.tables import Table

_BY_SUFFIX = {
    **dict.fromkeys([".csv", ".tsv"], "csv"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], "excel"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
}
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*("|$)|\s*\[\s*$')
_FASTTEXT_LABEL = re.compile(rf'(^"?|\s){plain.LABEL}[^\s,;|]+(\s|$)')
_QUOTED_LINE = re.compile(r'"((?:[^"]|"")*)"\s*')


def open_table(source: str, layout: Layout, prompt: bool = False) -> Table:
    """Opens a source as a table, in the format that the flags, its name or its first lines show.

    `source` is a file, a folder, an archive of either, or `-` for standard input. With `prompt`,
    a pipe is judged by the lines that it has ready, so that its first need not wait for others.
    """
    path = as_path(source)
    if source != STANDARD_INPUT and not os.path.exists(path):  # noqa: PTH110, as Path can raise
        raise DvcosError(f"There is no file {source}. Check its name and its folder.")
    file = File.at(source)
    file = replace(file, prompt=prompt and file.live)
    members = None if file.live else folders.members(path)
    if members is not None:
        if len(members) != 1 or (path.is_dir() and not _is_table(*members.values())):
            return folders.read(source, members, layout)
        (file,) = members.values()
    if isinstance(layout, WordLayout) or layout.format == "conll":
        return conll.read(file, layout, _read_file)
    return _read_file(file, layout)


def _read_file(file: File, layout: Layout) -> Table:
    """Picks the format of a single file, and hands the file to that format's reader."""
    kind = layout.format or _BY_SUFFIX.get(file.suffix)
    if kind == "excel":
        return excel.read(file, layout)
    if kind == "parquet":
        return parquet.read(file)
    lines = file.lines(layout.encoding)
    if kind is None:
        kind, lines = _tell_format(file, lines, layout)
    elif kind == "csv" and layout.header and not (layout.format or layout.separator):
        kind, lines = _tell_misnamed(lines, layout)
    if kind == "csv":
        return delimited.read(file, lines, layout)
    if kind == "jsonl":
        return json.read(file, lines, layout)
    return plain.read_fasttext(file, lines) if kind == "fasttext" else plain.read_lines(file, lines)


def _is_table(file: File) -> bool:
    return file.suffix in _BY_SUFFIX


def _tell_misnamed(lines: Iterator[str], layout: Layout) -> tuple[str, Iterator[str]]:
    """Tells fastText's lines and JSON from a table, in a file whose name ends in `.csv`."""
    early = header.through_first(lines, str.strip)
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


def _tell_format(file: File, lines: Iterator[str], layout: Layout) -> tuple[str, Iterator[str]]:
    """Returns the format of a file whose name, such as `a.txt`, tells none, and all its lines.

    The first line settles the format if it can, so that a pipe need not wait.
    """
    early = header.through_first(lines, str.strip)
    first = early[-1] if early else ""
    if _JSON_START.match(first):
        kind = "jsonl"
    elif first.lstrip().startswith(plain.LABEL):
        kind = "fasttext"
    elif layout.separator or not layout.header or delimited.has_header(early, layout):
        kind = "csv"
    else:
        more, lines = file.look_ahead(lines, header.HEADER_WITHIN)
        early += more
        if any(word.startswith(plain.LABEL) for line in early for word in line.split()):
            kind = "fasttext"
        elif delimited.has_header(early, layout):
            kind = "csv"
        elif separator := delimited.evident_separator(early):
            raise DvcosError(
                f"{file.name}: {separator!r} splits its lines like a table's, but no line names a "
                f"text column. Name it with --text; or pass --no-header and the columns' numbers; "
                f"or --format lines if each line is one text."
            )
        else:
            kind = "lines"
    return kind, chain(early, lines)
