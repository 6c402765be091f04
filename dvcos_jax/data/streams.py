"""Reads a file in batches, so that memory does not grow with it."""

import warnings
from collections.abc import Iterator
from typing import Any

from dvcos_jax.common.errors import DvcosWarning
from dvcos_jax.common.progress import say
from dvcos_jax.data import cells
from dvcos_jax.data.files import File
from dvcos_jax.data.formats import open_table
from dvcos_jax.data.layout import Layout
from dvcos_jax.data.pipes import with_ticks
from dvcos_jax.data.records import Row

_ROWS = 8192
_CHARACTERS = 4_000_000
_LONGEST_WAIT = 0.2  # seconds


class TextStream:
    """Reads a source in batches, each a header, the rows' cells as they stand, and their texts.

    Even a source with no rows gives one batch. `documents` counts the rows read so far.
    """

    def __init__(self, source: str, layout: Layout) -> None:
        self._table = open_table(source, layout, prompt=True)
        self._live = File.at(source).live
        self._text = cells.text_reader(self._table, layout)
        self.layout = layout
        self.format = self._table.format
        self.documents = 0
        say(f"Reading {self._table.where} as one text a line", self.format == "lines")

    def __iter__(self) -> Iterator[tuple[list[str], list[list[Any]], list[str]]]:
        for rows in _batches(self._table.rows, self._live):
            header = self._table.header.copy()
            self.documents += len(rows)
            whole = [[cells.cell(row, place) for place in range(len(header))] for row in rows]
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
        if batch and (row is None or len(batch) >= _ROWS or characters >= _CHARACTERS):
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch
