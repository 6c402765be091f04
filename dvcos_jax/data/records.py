"""Defines the records that every source of text is read into."""

import datetime
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dvcos_jax.data import spool

# Joins the text columns of a row. No n-gram reaches across it.
COLUMN_BREAK = "\x1e"
# The value of a key that a JSON record does not have.
ABSENT: Any = object()


@dataclass(frozen=True)
class CellError:
    """Holds a spreadsheet's error, such as #N/A. It is no text or label, and is written back."""

    code: str

    def __str__(self) -> str:
        return self.code


class TypedLabel(str):
    """A label that stands for a number or a truth value, which a workbook should get as one."""

    value: bool | int | float


class Row(NamedTuple):
    where: str  # the file and the line, for messages
    cells: list[Any]


@dataclass
class Gaps:
    """Counts a table's gaps: the skipped rows, such as blank ones, that lie above a kept row.

    A gap shifts the rows of the output against those of the input. Rows skipped at the end shift
    nothing, and are not counted. `first` says where the first skipped row is.
    """

    count: int = 0
    first: str = ""
    _passed: int = 0

    def note(self, row: Row, kept: bool) -> bool:
        """Records whether a row is kept, and returns `kept`, so that the call can filter rows."""
        if kept:
            self.count = self._passed
        else:
            self._passed += 1
            self.first = self.first or row.where
        return kept


@dataclass(frozen=True)
class Table:
    """Holds a file of any format as a header and rows, which are read as they are asked for.

    JSON records may bring new keys, so `header` can grow, and earlier rows are then shorter. A
    format with no columns of its own is `fixed`: its header is ours, and flags do not apply to it.
    """

    format: str
    where: str
    header: list[str]
    rows: Iterator[Row]
    fixed: bool = False
    gaps: Gaps = field(default_factory=Gaps)
    separator: str | None = None  # of a delimited file


@dataclass(frozen=True)
class Labelled:
    """Holds texts and their labels, row by row. The labels are all strings, numbers or tuples.

    A tuple holds tags, and the empty one says that no tag applies to a text.
    """

    texts: Sequence[str]
    labels: list[Any]
    ids: list[str] | None = field(default=None, compare=False)
    groups: list[str | None] | None = None

    @property
    def tagged(self) -> bool:
        """Whether the labels are tuples of tags, so that a text may have none or several."""
        return any(isinstance(label, tuple) for label in self.labels[:1])

    def take(self, rows: Iterable[int]) -> "Labelled":
        """Returns the given rows, in the given order."""
        rows = list(rows)

        def taken(column: list[Any] | None) -> Any:
            return None if column is None else [column[i] for i in rows]

        others = map(taken, (self.labels, self.ids, self.groups))
        return Labelled(spool.taken(self.texts, rows), *others)


@dataclass(frozen=True)
class Corpus:
    """Holds a training set, with the test set or the folds (one number a row) that score it."""

    train: Labelled
    test: Labelled | None = None
    unlabeled: Sequence[str] = field(default_factory=list)
    unlabeled_ids: list[str] = field(default_factory=list)
    folds: list[int] | None = None
    columns: dict[str, Any] = field(default_factory=dict)  # see `Layout.remembered`


def as_text(value: Any) -> str:
    """Returns a cell as a person would write it, so that the number 2 or 2.0 is the label "2"."""
    if value is None or value is ABSENT or isinstance(value, CellError) or value != value:
        return ""
    if isinstance(value, datetime.timedelta):
        return _as_hours(value)
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def is_missing(value: Any) -> bool:
    """Whether a value is None, or a NaN of any library."""
    is_array = getattr(value, "ndim", 0) > 0
    if value is None:
        return True
    if is_array or isinstance(value, str | list | tuple):
        return False
    try:
        return bool(value != value)
    except TypeError:  # pandas' NA is neither equal nor unequal to itself.
        return True


def is_import_id(cell: Any) -> bool:
    """Whether a cell is one of those that make the last row of Qualtrics' header."""
    return isinstance(cell, str) and cell.startswith(('{"ImportId":', "{'ImportId':"))


def _as_hours(duration: datetime.timedelta) -> str:
    """Writes a duration as a spreadsheet shows it, as in 36:00:00."""
    hours, rest = divmod(abs(duration), datetime.timedelta(hours=1))
    sign = "-" if duration < datetime.timedelta(0) else ""
    return f"{sign}{hours}:{(datetime.datetime.min + rest).time().isoformat()[3:]}"
