"""Declared classes: reads their list, with any descriptions, and holds the labels to it."""

import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np

from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.data.columns import Column, Layout
from dvcos_jax.data.files import File
from dvcos_jax.data.formats import TABLE_SUFFIXES, open_table
from dvcos_jax.data.formats.header import cell_texts
from dvcos_jax.data.labels import LabelRules, all_labels, normal_form
from dvcos_jax.data.tables import Row, as_text, is_missing

_NAME = Column("label", also=("name", "names", "classes", "queue", "team"))
_DESCRIPTION = ("description", "descriptions", "definition", "meaning", "text")


def read_classes(source: str, layout: Layout) -> dict[str, str]:
    """Reads a name from each line, or a table of names and descriptions. A header is optional.

    Of the `layout`, which is that of the texts, only the encoding and `exact_labels` apply.
    """
    file = File.at(source)
    is_table = file.suffix in TABLE_SUFFIXES
    own = Layout(header=False, format=None if is_table else "lines", encoding=layout.encoding)
    table = open_table(source, own)
    rows = [Row(where, cell_texts(cells)) for where, cells in table.rows]
    if not is_table and rows:
        mark = "," if _is_full_header(rows[0].cells[0].split(",")) else "\t"
        rows = [Row(where, cell_texts(line.split(mark, 1))) for where, (line,) in rows]
    rows = [row for row in rows if any(row.cells)]
    if has_keys := table.format in ("jsonl", "parquet"):
        if len(rows) == 1:  # One object gives each name's description.
            pairs = zip(table.header, rows[0].padded(len(table.header)).cells, strict=True)
            return _checked(((file.name, *pair) for pair in pairs), file.name, layout.exact_labels)
        rows.insert(0, Row(table.where, table.header))
    first_wide = next((at for at, row in enumerate(rows) if any(row.cells[1:])), 0)
    if rows and _is_full_header(rows[first_wide].cells):
        rows = rows[first_wide:]  # A title may stand above it.

    name, description = 0, 1
    if rows and (has_keys or _NAME.matches(rows[0].cells)):
        name, description = _find_columns(header := rows.pop(0))
        if not (has_keys or _is_full_header(header.cells)):
            cell = header.cells[name]
            message = (
                f"{header.where}: {cell!r} is read as a header, and not a class. If it is one, put "
                f"the header name,description above it."
            )
            warnings.warn(message, DvcosWarning, stacklevel=2)
    elif wide := next((row for row in rows if any(row.cells[2:])), None):
        raise DvcosError(
            f"{wide.where}: the row has more than a name and a description. Put a description that "
            f"has commas in quotes, or give the columns the header name,description."
        )
    named = ((row.where, as_text(row.cell(name)), as_text(row.cell(description))) for row in rows)
    return _checked(named, file.name, layout.exact_labels)


def as_classes(classes: Any, exact: bool) -> dict[Any, str]:
    """Checks Python's `classes`: a list of names, or a dict from each name to its description."""
    if (
        isinstance(classes, str | bytes)
        or getattr(classes, "ndim", 1) != 1
        or not isinstance(classes, Iterable)
    ):
        raise DvcosError(
            f"`classes` is a {type(classes).__name__}. Give a list of names, or a dict of their "
            f"descriptions."
        )
    if hasattr(classes, "to_dict") and all(isinstance(key, str) for key in classes.to_dict()):
        classes = classes.to_dict()  # a column whose index has the names
    pairs = classes.items() if isinstance(classes, Mapping) else ((x, None) for x in classes)
    named = []
    for place, (name, description) in enumerate(pairs):
        description = "" if is_missing(description) else description
        if not (isinstance(name, Hashable) and isinstance(description, str)):
            raise DvcosError(
                f"`classes` has {name!r:.40} and {description!r:.40}. Give each class a name, such "
                f"as a string, and any description as a string."
            )
        name = name.item() if isinstance(name, np.generic) else name
        named.append((f"classes[{place}]", name, description))
    return _checked(named, "`classes`", exact)


def hold_to_classes(
    rows: Sequence[Any], classes: Sequence[Any], rules: LabelRules, where: Callable[[int], str]
) -> list[Any]:
    """Returns the rows with their labels spelled as the classes are, and refuses any other."""
    rows, known = rules.for_scoring(rows, classes), set(classes)
    strays = [(n, x) for n, row in enumerate(rows) for x in all_labels([row]) if x not in known]
    if not strays:
        return rows
    row, label = strays[0]
    name_of = {normal_form(as_text(name)): name for name in classes}
    (nearest,) = get_close_matches(normal_form(as_text(label))[:200], name_of, 1, 0)
    more = f" So are {len(strays) - 1:,} more labels." * (len(strays) > 1)
    raise DvcosError(
        f"{where(row)}: the label {label!r:.80} is outside the `classes`, of which the nearest is "
        f"{name_of[nearest]!r}.{more} Correct it, or add it to them."
    )


def _is_full_header(cells: list[str]) -> bool:
    return bool(_NAME.matches(cells)) and any(normal_form(cell) in _DESCRIPTION for cell in cells)


def _find_columns(header: Row) -> tuple[int, int]:
    """Returns the columns of the names and of the descriptions, which may be past the last."""
    cells = header.cells
    name = next(iter(_NAME.matches(cells)), 0)
    usual = (at for at, cell in enumerate(cells) if normal_form(cell) in _DESCRIPTION)
    return name, next(usual, name + 1)


def _checked(named: Iterable[tuple[str, Any, str]], source: str, exact: bool) -> dict[Any, str]:
    classes: dict[Any, str] = {}
    spelled: dict[Any, Any] = {}
    for where, name, description in named:
        if not as_text(name).strip():
            raise DvcosError(f"{where}: a class has no name. Give it one, or remove it.")
        if (form := name if exact else normal_form(as_text(name))) in spelled:
            raise DvcosError(
                f"{where}: {name!r} is the class {spelled[form]!r} again. List each class once."
            )
        spelled[form], classes[name] = name, description.strip()
    if len(classes) < 2:
        raise DvcosError(
            f"{source} lists {len(classes)} of the two or more classes that a classifier needs. "
            f"Give each its own line, or its own item."
        )
    return classes
