"""Reads a text from each line, bare or with fastText's labels.

A blank line is a row too, so that the rows of the output line up with the input's.
"""

import re
from collections.abc import Iterator

from dvcos_jax.data.files import File
from dvcos_jax.data.tables import Row, Table

LABEL = "__label__"
_LABELS = re.compile(rf"(?<!\S){LABEL}(\S*)\s*")


def read_lines(file: File, lines: Iterator[str]) -> Table:
    rows = (
        Row(f"{file.name}, line {number}", [line.rstrip("\r\n")])
        for number, line in enumerate(lines, 1)
    )
    return Table("lines", file.name, ["text"], rows, fixed=True)


def read_fasttext(file: File, lines: Iterator[str]) -> Table:
    """Reads lines whose words that start with `__label__` are labels, and the rest the text."""
    rows = (
        Row(where, [_LABELS.sub("", line).strip(), _LABELS.findall(line) if line.strip() else None])
        for where, (line,) in read_lines(file, lines).rows
    )
    return Table("fasttext", file.name, ["text", "label"], rows, fixed=True)
