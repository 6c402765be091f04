"""Takes the texts and the labels from a table's cells.

A table may have one label a row, several tags in a cell, or a column for each tag. Here a row's
labels are a tuple. The empty tuple says that no tag applies, and `None` that the row is unlabelled.
"""

import re
import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from dvcos_jax.common.errors import DvcosError, DvcosWarning, listed
from dvcos_jax.data import tables
from dvcos_jax.data.columns import (
    AS_UNCERTAIN,
    AT_RANDOM,
    PICKED,
    Column,
    Layout,
    PairLayout,
    WordLayout,
)
from dvcos_jax.data.labels import LabelRules, is_placeholder
from dvcos_jax.data.numeric import Numbers, parse_numbers
from dvcos_jax.data.soft_labels import SoftLabel, soft_label
from dvcos_jax.data.tables import (
    ABSENT,
    COLUMN_BREAK,
    QUOTED,
    Row,
    Table,
    as_text,
    check_length,
    parse_list,
)
from dvcos_jax.data.word_tags import cell_words

Tags = tuple[str, ...] | None

_BRACKETED = re.compile(r"\[[^][]*\]|\{[^{}]*\}|\([^()]*\)")
_YES = {"1", "true", "yes", "y", "x"}
_NO = {"0", "false", "no", "n"}
_TEXT_COLUMNS = {"title", "subject", "headline", "summary", "description", "abstract"}
_SAMPLED_ROWS = 200


class LabelColumn(NamedTuple):
    """Holds each row's labels, and what kind of labels the file has."""

    rows: list[Tags]
    tagged: bool  # whether a text may have no label or several, rather than exactly one
    typed: bool  # whether a label such as 2 stands for a number, as no cell marks it as text


def text_indices(table: Table, layout: Layout) -> list[int]:
    """Returns the indices of the columns that make up a row's text."""
    if isinstance(layout, PairLayout):
        _check_pair(table, layout)
    columns = (Layout() if table.fixed else layout).text_columns(table.header)
    return [column.index(table.header, table.where) for column in columns]


def _check_pair(table: Table, layout: PairLayout) -> None:
    """Refuses a table that lacks two different columns for a pair of texts."""
    if len(columns := layout.text_columns(table.header)) == 1:
        return
    first, second = (column.matches(table.header) for column in columns)
    if not (first and second and first != second):
        raise DvcosError(
            f"{table.where}: found no two columns for a pair of texts among "
            f"{listed(table.header)}. Name each with `text`, or call them sentence1 and sentence2."
        )


def text_reader(table: Table, layout: Layout) -> Callable[[Row], Any]:
    """Returns a function that gives a row's text: its text cells, joined by `COLUMN_BREAK`.

    For a `PairLayout` it gives the two texts as a tuple.
    """
    indices = text_indices(table, layout)
    is_one_cell = len(indices) == 1 and not isinstance(layout, WordLayout)

    def text(row: Row) -> Any:
        cell = row.cell(indices[0])
        if is_one_cell and type(cell) is str and len(cell) <= tables.MAX_CHARACTERS:
            return cell.strip()
        if all(row.cell(index) is ABSENT for index in indices):
            raise DvcosError(
                f"{row.where}: the record has no {table.header[indices[0]]!r}. Add it, as null if "
                f"there is no text."
            )
        if isinstance(layout, WordLayout):
            parts = [cell_words(row.cell(indices[0]), row.where)]
        else:
            parts = [_cell_text(row.cell(i), row.where, table.header[i]) for i in indices]
        whole = parts[0] if len(parts) == 1 else COLUMN_BREAK.join(parts)
        check_length(whole, f"{row.where}: the text")
        if isinstance(layout, PairLayout) and len(parts) == 2:
            return tuple(part.replace(COLUMN_BREAK, " ") for part in parts)
        return whole

    return text


def _cell_text(value: Any, where: str, column: str) -> str:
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
        for index, name in enumerate(table.header)
        if name and index not in {*texts, *others} and _holds_prose(name, sample, index)
    ]
    if unused:
        used = [table.header[index] for index in texts]
        message = (
            f"{table.where}: the texts come from {listed(used)}, and the text in {listed(unused)} "
            f"is not used. To join them, pass `text={[*unused[:3], *used]!r}`."
        )
        warnings.warn(message, DvcosWarning, stacklevel=2)


def _holds_prose(name: str, rows: Collection[Row], index: int) -> bool:
    """Whether a column holds prose: it has several words a cell, and seldom repeats a cell.

    A column with a name such as "title" counts if it holds any text at all.
    """
    texts = [text for row in rows if isinstance(text := row.cell(index), str) and text.strip()]
    if not texts:
        return False
    if name.casefold() in _TEXT_COLUMNS:
        return True
    words = sum(len(re.findall(r"(?<!\S)[^\W\d_]|[\u0e00-\u9fff]{2}", t[:200])) for t in texts)
    return words >= 3 * len(texts) and len(set(texts)) > len(texts) / 4


def read_label_columns(
    table: Table, rows: list[Row], indices: list[int], layout: Layout
) -> LabelColumn:
    """Reads the label column, or the several columns of zeros and ones, at `indices`."""
    rules = LabelRules.of(layout)
    if len(indices) > 1:
        return LabelColumn(_from_tag_columns(table, rows, indices, rules), tagged=True, typed=False)
    return _from_one_column(table, rows, indices[0], rules, layout)


def read_numbers(
    table: Table, rows: list[Row], index: int, layout: Layout, stated: Sequence[float] | None = None
) -> Numbers:
    """Reads the column at `index` as numbers. See `parse_numbers`."""

    def value_in(row: Row) -> Any:
        value = row.cell(index)
        if (items := parse_list(value)) is not None and len(items) < 2:  # as fastText has them
            return items[0] if items else None
        return value if as_text(value) else None

    values, rules = list(map(value_in, rows)), LabelRules.of(layout)
    return parse_numbers(values, lambda row: rows[row].where, rules, table.separator, stated)


def read_soft_labels(
    table: Table, rows: list[Row], indices: list[int], layout: Layout
) -> list[SoftLabel | None]:
    """Reads columns of probabilities, each named for its class."""
    names = [table.header[index] for index in indices]
    columns = [read_numbers(table, rows, index, layout, (0, 100))[0] for index in indices]
    by_row = zip(rows, zip(*columns, strict=True), strict=True)
    return [soft_label(dict(zip(names, own, strict=True)), row.where) for row, own in by_row]


def read_groups(table: Table, rows: list[Row], name: str) -> list[str | None]:
    """Reads the column of groups. A sentence that had a row for each word has it in its first."""
    index = Column("group", name).index(table.header, table.where)

    def group(row: Row) -> str | None:
        value = row.cell(index)
        if isinstance(value, list) and all(item in ("", value[0]) for item in value[1:]):
            value = value[0] if value else None
        return _cell_text(value, row.where, table.header[index]) or None

    return list(map(group, rows))


def read_uncertain(table: Table, rows: list[Row]) -> list[bool] | None:
    """Marks the rows that were picked as hard ones, if `select` wrote this table."""
    for index in (at for at, name in enumerate(table.header) if name.rstrip("_") == PICKED):
        marks = [as_text(row.cell(index)).strip().casefold() for row in rows]
        if {AT_RANDOM, AS_UNCERTAIN} & set(marks):
            return [mark == AS_UNCERTAIN for mark in marks]
    return None


def indicator_columns(table: Table, rows: list[Row]) -> list[str]:
    """Returns the names of the columns that hold only zeros and ones, or their equivalents."""

    def is_indicator(index: int) -> bool:
        seen = {_as_flag(row.cell(index)) for row in rows}
        return bool(seen & _YES) and seen <= {*_YES, *_NO, ""}

    return [name for index, name in enumerate(table.header) if name and is_indicator(index)]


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


def _from_one_column(
    table: Table, rows: list[Row], index: int, rules: LabelRules, layout: Layout
) -> LabelColumn:
    """Reads a column whose cells each hold one label or several tags."""
    values = [row.cell(index) for row in rows]
    untyped = table.format not in ("excel", "jsonl", "parquet")
    typed = untyped or not any(isinstance(value, str) and value for value in values)
    if table.format == "fasttext":  # A line cannot say whether it has no tag or is unlabelled.
        values = ["" if tags == [] else tags for tags in values]
    values = _as_lists([None if _is_null(v, rules) else v for v in values], rows[0].where)

    separator = layout.separator_of_tags()
    column = table.header[index]
    texts = [value.strip() for value in values if isinstance(value, str)]
    all_bracketed = all(map(_BRACKETED.fullmatch, filter(None, texts)))
    labels: list[Tags] = []
    empty_cells = []
    spelled_out = False  # whether some cell says "no tag" outright, as [] does
    plain: dict[str, Tags] = {}  # the cells that are one label, which most files repeat often
    for number, (row, value) in enumerate(zip(rows, values, strict=True)):
        if isinstance(value, str) and value in plain:
            labels.append(plain[value])
            continue
        if separator and isinstance(value, str):
            value = split_tags(value, separator, all_bracketed)
        labels.append(_tags_in(value, row.where, column, rules))
        if isinstance(value, str) and labels[-1]:
            plain[value] = labels[-1]
        elif value == []:
            spelled_out = True
        elif labels[-1] == ():
            empty_cells.append(number)

    tagged = layout.tagged
    if tagged is None:
        several = any(len(tags or ()) > 1 for tags in labels)
        tagged = several or spelled_out or bool(separator and empty_cells)
    if not tagged:
        return LabelColumn([tags or None for tags in labels], False, typed)
    if spelled_out or not (layout.tagged or any(labels)):
        # A file that writes [] for no tag leaves a cell empty where a row is unlabelled.
        for number in empty_cells:
            labels[number] = None
    elif empty_cells:
        _warn_of_empty_cells(rows, empty_cells)
    return LabelColumn(labels, True, typed)


def _tags_in(value: Any, where: str, column: str, rules: LabelRules) -> Tags:
    """Returns the distinct tags that one cell holds, or `None` if the row is unlabelled."""
    if value is None:
        return None
    items = value if isinstance(value, list) else [value]
    tags = tuple(dict.fromkeys(filter(None, (_cell_text(x, where, column) for x in items))))
    if tags and all(map(rules.is_marked, tags)):
        return None
    return tags


def _from_tag_columns(
    table: Table, rows: list[Row], indices: list[int], rules: LabelRules
) -> list[Tags]:
    """Reads columns that each say, with 0 or 1 or the like, whether their tag applies."""
    names = [table.header[index] for index in indices]
    flags = [[_as_flag(row.cell(index)) for index in indices] for row in rows]
    # Some people type a mark where a tag applies, and nothing where it does not.
    writes_zeros = any(flag in _NO for row_flags in flags for flag in row_flags)
    labels: list[Tags] = []
    empty_rows = []
    for number, (row, row_flags) in enumerate(zip(rows, flags, strict=True)):
        all_marked = all(rules.is_marked(x) or (x and is_placeholder(x)) for x in row_flags)
        if all_marked or (writes_zeros and not any(row_flags)):
            labels.append(None)
            continue
        for name, flag in zip(names, row_flags, strict=True):
            if flag not in _YES and flag not in _NO and (flag or writes_zeros):
                raise DvcosError(
                    f"{row.where}: {name!r} is {repr(flag)[:40] if flag else 'empty'}, and each of "
                    f"several `label` columns must hold 0 or 1. Correct the cell, or leave all of "
                    f"the row's tags empty if it is unlabelled."
                )
        if not any(row_flags):
            empty_rows.append(number)
        labels.append(tuple(n for n, flag in zip(names, row_flags, strict=True) if flag in _YES))
    if empty_rows:
        _warn_of_empty_cells(rows, empty_rows)
    return labels


def _warn_of_empty_cells(rows: list[Row], empty: list[int]) -> None:
    message = (
        f"{rows[empty[0]].where}: an empty cell among tags is read as no tag, in {len(empty):,} of "
        f"{len(rows):,} rows. If those rows are unlabelled, pass `missing_label=''`."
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
    lists = {}
    for number, value in enumerate(values):
        if not is_placeholder(as_text(value).strip()):
            lists[number] = parse_list(value)
            if lists[number] is None:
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
