"""Reads the labels of a table: one label a row, several tags in a cell, or a column for each tag.

A row's answer is a tuple of labels. The empty tuple says that no tag applies, which is an answer
like any other. `None` says that the row is unlabelled.
"""

import re
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.data.cells import cell, one_value
from dvcos_jax.data.label_rules import LabelRules, is_placeholder
from dvcos_jax.data.layout import Layout
from dvcos_jax.data.numeric import Numbers, parse_numbers
from dvcos_jax.data.records import ABSENT, Row, Table, as_text
from dvcos_jax.data.written_lists import QUOTED, written_list

Answer = tuple[str, ...] | None

_BRACKETED = re.compile(r"\[[^][]*\]|\{[^{}]*\}|\([^()]*\)")
_YES = {"1", "true", "yes", "y", "x"}
_NO = {"0", "false", "no", "n"}


class LabelCells(NamedTuple):
    """Holds each row's answer, and what kind of labels the file has."""

    rows: list[Answer]
    tagged: bool  # whether a text may have no label or several, rather than exactly one
    typed: bool  # whether a label such as 2 stands for a number, as no cell marks it as text


def read_answers(table: Table, rows: list[Row], places: list[int], layout: Layout) -> LabelCells:
    """Reads the label column, or the several columns of zeros and ones, at `places`."""
    rules = LabelRules.of(layout)
    if len(places) > 1:
        return LabelCells(_from_tag_columns(table, rows, places, rules), tagged=True, typed=False)
    return _from_one_column(table, rows, places[0], rules, layout)


def numbers_in_column(
    table: Table, rows: list[Row], place: int, layout: Layout, stated: Sequence[float] | None = None
) -> Numbers:
    """Reads the column at `place` as numbers. See `parse_numbers`."""

    def value_in(row: Row) -> Any:
        value = cell(row, place)
        if (items := written_list(value)) is not None and len(items) < 2:  # as fastText has them
            return items[0] if items else None
        return value if as_text(value) else None

    values, rules = list(map(value_in, rows)), LabelRules.of(layout)
    return parse_numbers(values, lambda row: rows[row].where, rules, table.separator, stated)


def indicator_columns(table: Table, rows: list[Row]) -> list[str]:
    """Returns the names of the columns that hold only zeros and ones, or their equivalents."""

    def is_indicator(place: int) -> bool:
        seen = {_as_flag(cell(row, place)) for row in rows}
        return bool(seen & _YES) and seen <= {*_YES, *_NO, ""}

    return [name for place, name in enumerate(table.header) if name and is_indicator(place)]


def _from_one_column(
    table: Table, rows: list[Row], place: int, rules: LabelRules, layout: Layout
) -> LabelCells:
    """Reads a column whose cells each hold one label or several tags."""
    values = [cell(row, place) for row in rows]
    untyped = table.format not in ("excel", "jsonl", "parquet")
    typed = untyped or not any(isinstance(value, str) and value for value in values)
    if table.format == "fasttext":  # A line cannot say whether it has no tag or is unlabelled.
        values = ["" if tags == [] else tags for tags in values]
    values = _as_lists([None if _is_null(v, rules) else v for v in values], rows[0].where)

    separator = layout.separator_of_tags()
    column = table.header[place]
    texts = [value.strip() for value in values if isinstance(value, str)]
    all_bracketed = all(map(_BRACKETED.fullmatch, filter(None, texts)))
    answers: list[Answer] = []
    empty_cells = []
    spelled_out = False  # whether some cell says "no tag" outright, as [] does
    for number, (row, value) in enumerate(zip(rows, values, strict=True)):
        if separator and isinstance(value, str):
            value = split_tags(value, separator, all_bracketed)
        answers.append(_tags_in(value, row.where, column, rules))
        if value == []:
            spelled_out = True
        elif answers[-1] == ():
            empty_cells.append(number)

    tagged = layout.tagged
    if tagged is None:
        several = any(len(tags or ()) > 1 for tags in answers)
        tagged = several or spelled_out or bool(separator and empty_cells)
    if not tagged:
        return LabelCells([tags or None for tags in answers], False, typed)
    if spelled_out or not (layout.tagged or any(answers)):
        # A file that writes [] for no tag leaves a cell empty where it has no answer.
        for number in empty_cells:
            answers[number] = None
    elif empty_cells:
        _warn_of_empty_cells(rows, empty_cells)
    return LabelCells(answers, True, typed)


def _tags_in(value: Any, where: str, column: str, rules: LabelRules) -> Answer:
    """Returns the distinct tags that one cell holds, or `None` if the row is unlabelled."""
    if value is None:
        return None
    items = value if isinstance(value, list) else [value]
    tags = tuple(dict.fromkeys(filter(None, (one_value(x, where, column) for x in items))))
    if tags and all(map(rules.is_marked, tags)):
        return None
    return tags


def _from_tag_columns(
    table: Table, rows: list[Row], places: list[int], rules: LabelRules
) -> list[Answer]:
    """Reads columns that each say, with 0 or 1 or the like, whether their tag applies."""
    names = [table.header[place] for place in places]
    flags = [[_as_flag(cell(row, place)) for place in places] for row in rows]
    # Some people type a mark where a tag applies, and nothing where it does not.
    writes_zeros = any(flag in _NO for row_flags in flags for flag in row_flags)
    answers: list[Answer] = []
    empty_rows = []
    for number, (row, row_flags) in enumerate(zip(rows, flags, strict=True)):
        all_marked = all(rules.is_marked(x) or (x and is_placeholder(x)) for x in row_flags)
        if all_marked or (writes_zeros and not any(row_flags)):
            answers.append(None)
            continue
        for name, flag in zip(names, row_flags, strict=True):
            if flag not in _YES and flag not in _NO and (flag or writes_zeros):
                raise DvcosError(
                    f"{row.where}: {name!r} is {repr(flag)[:40] if flag else 'empty'}, and each of "
                    f"several --label columns must hold 0 or 1. Correct the cell, or leave all of "
                    f"the row's tags empty if it is unlabelled."
                )
        if not any(row_flags):
            empty_rows.append(number)
        answers.append(tuple(n for n, flag in zip(names, row_flags, strict=True) if flag in _YES))
    if empty_rows:
        _warn_of_empty_cells(rows, empty_rows)
    return answers


def _warn_of_empty_cells(rows: list[Row], empty: list[int]) -> None:
    message = (
        f"{rows[empty[0]].where}: an empty cell among tags is read as no tag, in {len(empty):,} of "
        f'{len(rows):,} rows. If those rows are unlabelled, pass --missing-label "".'
    )
    warnings.warn(message, DvcosWarning, stacklevel=2)


def _is_null(value: Any, rules: LabelRules) -> bool:
    """Whether a cell is absent, is NaN, or marks an unlabelled row."""
    if value is None or value is ABSENT or value != value:
        return True
    return not isinstance(value, list) and rules.is_marked(value)


def _as_flag(value: Any) -> str:
    """Returns a cell in lower case, with a number such as 1.00 in its shortest form."""
    text = as_text(value).strip().lower()
    try:
        return as_text(float(text)) or text
    except ValueError:
        return text


def _as_lists(values: list[Any], where: str) -> list[Any]:
    """Reads the lists that pandas writes into cells, and turns rows of 0 and 1 into tags."""
    filled = [n for n, value in enumerate(values) if not is_placeholder(as_text(value).strip())]
    lists = {number: written_list(values[number]) for number in filled}
    if None in lists.values():
        return values
    if _are_indicators(list(lists.values())):
        message = f"{where}: the labels are rows of 0 and 1; a tag is a 1's place, from 0."
        warnings.warn(message, DvcosWarning, stacklevel=2)
        lists = {n: [i for i, one in enumerate(row or ()) if one] for n, row in lists.items()}
    return [lists.get(number, value) for number, value in enumerate(values)]


def _are_indicators(lists: Sequence[Any]) -> bool:
    """Whether the lists hold only 0 and 1, and all have one length of at least two."""
    width = len(lists[0]) if lists else 0
    return width > 1 and all(len(row) == width and all(x in (0, 1) for x in row) for row in lists)


def split_tags(text: str, separator: str, all_bracketed: bool) -> list[str]:
    """Splits a cell into tags. Brackets around a list, as in [a, b], belong to no tag.

    Brackets around a single tag, as in (none), are part of it unless the column is `all_bracketed`.
    """
    text = text.strip()
    is_list = all_bracketed or separator in text or len(text) == 2
    if not (is_list and _BRACKETED.fullmatch(text)):
        return text.split(separator)
    parts = filter(None, map(str.strip, text[1:-1].split(separator)))
    return [part[1:-1] if re.fullmatch(QUOTED, part) else part for part in parts]
