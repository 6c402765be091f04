"""Takes texts and single values from a table's cells. A `place` is a column's index, from 0."""

import re
import shlex
import warnings
from collections.abc import Callable, Collection
from typing import Any

from dvcos_jax.common.errors import DvcosError, DvcosWarning, listed
from dvcos_jax.data.inputs import within_limit
from dvcos_jax.data.layout import Layout, PairLayout, WordLayout
from dvcos_jax.data.records import ABSENT, COLUMN_BREAK, Row, Table, as_text
from dvcos_jax.data.words import text_in

_TEXT_COLUMNS = {"title", "subject", "headline", "summary", "description", "abstract"}
_SAMPLED_ROWS = 200


def text_places(table: Table, layout: Layout) -> list[int]:
    """Returns the places of the columns that make up a row's text."""
    if isinstance(layout, PairLayout):
        _check_pair(table, layout)
    columns = (Layout() if table.fixed else layout).text_columns(table.header)
    return [column.place(table.header, table.where) for column in columns]


def _check_pair(table: Table, layout: PairLayout) -> None:
    """Refuses a table that lacks two different columns for a pair of texts."""
    first, second = (column.matches(table.header) for column in layout.text_columns(table.header))
    if not (first and second and first != second):
        raise DvcosError(
            f"{table.where}: found no two columns for a pair of texts among "
            f"{listed(table.header)}. Name each with --text, or call them sentence1 and sentence2."
        )


def text_reader(table: Table, layout: Layout) -> Callable[[Row], str]:
    """Returns a function that gives a row's text: its text cells, joined by `COLUMN_BREAK`."""
    places = text_places(table, layout)

    def text(row: Row) -> str:
        if all(cell(row, place) is ABSENT for place in places):
            raise DvcosError(
                f"{row.where}: the record has no {table.header[places[0]]!r}. Add it, as null if "
                f"there is no text."
            )
        if isinstance(layout, WordLayout):
            return within_limit(text_in(cell(row, places[0]), row.where), f"{row.where}: the text")
        parts = [single(row, place, table.header) for place in places]
        if isinstance(layout, PairLayout):  # so that the one break parts the two
            parts = [part.replace(COLUMN_BREAK, " ") for part in parts]
        return within_limit(COLUMN_BREAK.join(parts), f"{row.where}: the text")

    return text


def cell(row: Row, place: int) -> Any:
    """Returns the row's cell at `place`, or `ABSENT` if the row is too short."""
    return row.cells[place] if place < len(row.cells) else ABSENT


def single(row: Row, place: int, header: list[str]) -> str:
    """Returns the row's cell at `place` as stripped text. See `one_value`."""
    return one_value(cell(row, place), row.where, header[place])


def one_value(value: Any, where: str, column: str) -> str:
    """Returns a cell as stripped text, and refuses a list, a dict or bytes."""
    if isinstance(value, list | dict | bytes):
        raise DvcosError(
            f"{where}: {column!r} holds a {type(value).__name__}, where a string or a number "
            f"belongs. Convert it, or name another column."
        )
    return as_text(value).strip()


def warn_of_unused_texts(table: Table, rows: list[Row], texts: list[int], others: set[int]) -> None:
    """Names the columns of prose that are not among those of the `texts`, or of `others`."""
    sample = rows[:: len(rows) // _SAMPLED_ROWS + 1]
    unused = [
        name
        for place, name in enumerate(table.header)
        if name and place not in {*texts, *others} and _holds_prose(name, sample, place)
    ]
    if unused:
        used = [table.header[place] for place in texts]
        flags = " ".join(f"--text {shlex.quote(name)}" for name in (*unused[:3], *used))
        message = (
            f"{table.where}: the texts come from {listed(used)}, and the text in {listed(unused)} "
            f"is not used. To join them, pass {flags}."
        )
        warnings.warn(message, DvcosWarning, stacklevel=2)


def _holds_prose(name: str, rows: Collection[Row], place: int) -> bool:
    """Whether a column holds prose: it has several words a cell, and seldom repeats a cell.

    A column with a name such as "title" counts if it holds any text at all.
    """
    texts = [text for row in rows if isinstance(text := cell(row, place), str) and text.strip()]
    if not texts:
        return False
    if name.casefold() in _TEXT_COLUMNS:
        return True
    words = sum(len(re.findall(r"(?<!\S)[^\W\d_]|[\u0e00-\u9fff]{2}", t[:200])) for t in texts)
    return words >= 3 * len(texts) and len(set(texts)) > len(texts) / 4
