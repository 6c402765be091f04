"""The records that every source is read into: tables and their cells, and corpora and their texts.

A corpus's texts are spooled: those past the first 128 million characters wait in a temporary file.
"""

import ast
import datetime
import re
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from threading import Lock
from typing import Any, NamedTuple, overload

from dvcos_jax.common.errors import DvcosError

# Joins the text columns of a row. No n-gram reaches across it.
COLUMN_BREAK = "\x1e"
# The value of a key that a JSON record does not have.
ABSENT: Any = object()
MAX_CHARACTERS = 50_000_000  # of one text
_IN_MEMORY = 1 << 27  # characters

# A spreadsheet runs a cell that starts with one of `=+-@`, unless an apostrophe leads.
_FORMULA = re.compile(r"(?!([-+]?[\d.,]+([eE][-+]?\d+)?|[-+]+)\Z)(\s*[-+=@]|[\t\r])")
# A list that a program has printed into a cell.
QUOTED = r"'(?:[^'\\]|\\.)*'" + r'|"(?:[^"\\]|\\.)*"'
_ITEM = rf"{QUOTED}|-?\d+(?:\.\d*)?"
_STRINGS = rf"(?:(?:{QUOTED})(?:[\s,]+|(?=[)}}])))*"
_WRITTEN_LIST = re.compile(
    rf"\[\s*(?:(?:{_ITEM})(?:[\s,]+|(?=\])))*\]|\({_STRINGS}\)|\{{{_STRINGS}\}}|set\(\)"
)


class Row(NamedTuple):
    """Holds one row of a table."""

    where: str  # the file and the line, for messages
    cells: list[Any]

    def cell(self, index: int) -> Any:
        """Returns the cell in a column, or `ABSENT` if the row is too short."""
        return self.cells[index] if index < len(self.cells) else ABSENT

    def padded(self, width: int) -> "Row":
        """Returns the row with just `width` cells."""
        return Row(self.where, list(map(self.cell, range(width))))


@dataclass
class Gaps:
    """Counts a table's gaps: the skipped rows, such as blank ones, that lie above a kept row.

    A gap shifts the rows of the output against those of the input. Rows skipped at the end shift
    nothing, and are not counted. `first` says where the first skipped row is.
    """

    count: int = 0
    first: str = ""
    _skipped: int = 0

    def note(self, row: Row, kept: bool) -> bool:
        """Records whether a row is kept, and returns `kept`, so that the call can filter rows."""
        if kept:
            self.count = self._skipped
        else:
            self._skipped += 1
            self.first = self.first or row.where
        return kept


@dataclass(frozen=True)
class Table:
    """Holds a file of any format as a header and rows, which are read as they are asked for.

    JSON records may bring new keys, so `header` can grow, and earlier rows are then shorter. A
    format with no columns of its own is `fixed`: its header is ours, and no `Layout` names it.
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

    A tuple holds tags, and the empty one says that no tag applies to a text. `uncertain` marks the
    rows that `select` picked as hard ones, which would give too low a score.
    """

    texts: Sequence[str]
    labels: list[Any]
    ids: list[str] | None = field(default=None, compare=False)
    groups: list[str | None] | None = None
    uncertain: list[bool] | None = field(default=None, compare=False)

    @property
    def tagged(self) -> bool:
        """Whether the labels are tuples of tags, so that a text may have none or several."""
        return any(isinstance(label, tuple) for label in self.labels[:1])

    def take(self, rows: Iterable[int]) -> "Labelled":
        """Returns these rows, in this order."""
        rows = list(rows)

        def select(column: list[Any] | None) -> Any:
            return None if column is None else [column[i] for i in rows]

        others = map(select, (self.labels, self.ids, self.groups, self.uncertain))
        return Labelled(take_texts(self.texts, rows), *others)


@dataclass(frozen=True)
class Corpus:
    """Holds a training set, with the test set or the folds (one number a row) that score it."""

    train: Labelled
    test: Labelled | None = None
    unlabeled: Sequence[str] = field(default_factory=list)
    unlabeled_ids: list[str] = field(default_factory=list)
    folds: list[int] | None = None
    columns: dict[str, Any] = field(default_factory=dict)  # see `Layout.remembered`
    classes: dict[str, str] = field(default_factory=dict)  # any declared ones, with descriptions

    @property
    def tagged(self) -> bool:
        """Whether a text may have several labels. Where none has any, a separator says so."""
        return self.train.tagged if self.train.labels else bool(self.columns.get("tag_separator"))

    def set_unlabelled_aside(self) -> "Corpus":
        """Moves the rows of `train` that have no label to the unlabelled texts."""
        has_label = [label is not None for label in self.train.labels]
        rest = self.train.take(row for row, has in enumerate(has_label) if not has)
        train = self.train.take(row for row, has in enumerate(has_label) if has)
        return replace(self, train=train).add_unlabeled(rest.texts, rest.ids)

    def take_unlabeled(self, rows: Sequence[int]) -> "Corpus":
        """Returns the corpus with only these of its unlabelled texts."""
        ids = [self.unlabeled_ids[row] for row in rows] if self.unlabeled_ids else [""] * len(rows)
        return replace(self, unlabeled=take_texts(self.unlabeled, rows), unlabeled_ids=ids)

    def add_unlabeled(self, texts: Sequence[str], ids: list[str] | None = None) -> "Corpus":
        """Returns the corpus with more unlabelled texts."""
        ids = self.unlabeled_ids + (ids or [""] * len(texts))
        return replace(self, unlabeled=concat_texts(self.unlabeled, texts), unlabeled_ids=ids)


@dataclass(frozen=True)
class CellError:
    """Holds a spreadsheet's error, such as #N/A. It is no text or label, and is written back."""

    code: str

    def __str__(self) -> str:
        return self.code


class TypedLabel(str):
    """A label that stands for a number or a truth value, which a workbook should get as one."""

    value: bool | int | float


def as_text(value: Any) -> str:
    """Returns a cell as a person would write it, so that the number 2 or 2.0 is the label "2"."""
    if type(value) is str:
        return value
    if value is None or value is ABSENT or isinstance(value, CellError) or value != value:
        return ""
    if isinstance(value, datetime.timedelta):
        return _as_hours(value)
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _as_hours(duration: datetime.timedelta) -> str:
    """Writes a duration as a spreadsheet shows it, as in 36:00:00."""
    hours, rest = divmod(abs(duration), datetime.timedelta(hours=1))
    sign = "-" if duration < datetime.timedelta(0) else ""
    return f"{sign}{hours}:{(datetime.datetime.min + rest).time().isoformat()[3:]}"


def is_missing(value: Any) -> bool:
    """Whether a value is None, or a NaN of any library."""
    if getattr(value, "ndim", 0) > 0 or isinstance(value, str | list | tuple):
        return False
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas' NA is neither equal nor unequal to itself.
        return True


def is_import_id(cell: Any) -> bool:
    """Whether a cell is one of those that make the last row of Qualtrics' header."""
    return isinstance(cell, str) and cell.startswith(('{"ImportId":', "{'ImportId':"))


def check_length(text: str, name: str) -> str:
    """Returns the text, or refuses it if it is too long. `name` says where it is."""
    if len(text) > MAX_CHARACTERS:
        raise DvcosError(
            f"{name} has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}. "
            f"Split it into several texts."
        )
    return text


def escape_formula(cell: str) -> str:
    """Puts an apostrophe before a cell that a spreadsheet would run as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def unescape_formula(cell: str) -> str:
    """Removes the apostrophe that `escape_formula` adds."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell


def parse_list(value: Any) -> list[Any] | None:
    """Reads a list, tuple or set as Python prints it, or an array as NumPy does, with no commas."""
    if isinstance(value, list):
        return value
    if not isinstance(value, str):
        return None
    value = value.strip()
    if not _WRITTEN_LIST.fullmatch(value):
        return None
    try:
        return [ast.literal_eval(item) for item in re.findall(_ITEM, value)]
    except (ValueError, SyntaxError):
        return None


def spool_texts(texts: Iterable[str]) -> Sequence[str]:
    """Reads the texts once. If they all fit in memory, the result is a list."""
    texts = iter(texts)
    held = []
    room = _IN_MEMORY
    for text in texts:
        held.append(text)
        room -= len(text)
        if room < 0:
            return Spooled([*held, *_write_to_disk(texts)])
    return held


def concat_texts(*parts: Sequence[str]) -> Sequence[str]:
    """Concatenates lists of texts, without reading those that are on disk."""
    if not any(isinstance(part, Spooled) for part in parts):
        return [text for part in parts for text in part]
    return Spooled(item for part in parts for item in getattr(part, "_items", part))


def take_texts(texts: Sequence[str], rows: Iterable[int]) -> Sequence[str]:
    """Selects the texts at `rows`, without reading those that are on disk."""
    if isinstance(texts, Spooled):
        return Spooled(texts._items[row] for row in rows)
    return [texts[row] for row in rows]


def not_among(texts: Sequence[str], others: Sequence[str]) -> list[int]:
    """Returns the rows of the texts that the `others` lack, but for spaces at their ends."""
    known = {hash(text.strip()) for text in others} if texts else set()
    return [row for row, text in enumerate(texts) if hash(text.strip()) not in known]


class _SpoolFile:
    """Stores texts in a temporary file, which has no name and goes when its last text does."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = Lock()
        self._size = 0
        weakref.finalize(self, self._file.close)

    def append(self, text: str) -> "_OnDisk":
        size = self._file.write(text.encode(errors="surrogatepass"))
        self._file.flush()
        self._size += size
        return _OnDisk(self, self._size - size, size)

    def read(self, start: int, size: int) -> str:
        with self._lock:
            self._file.seek(start)
            return self._file.read(size).decode(errors="surrogatepass")


class _OnDisk(NamedTuple):
    """Locates one text in a `_SpoolFile`, in bytes."""

    file: _SpoolFile
    start: int
    size: int


class Spooled(Sequence[str]):
    """Acts as a list of texts, and reads those that are on disk as they are asked for."""

    def __init__(self, items: Iterable[str | _OnDisk]) -> None:
        self._items = list(items)

    def __len__(self) -> int:
        return len(self._items)

    @overload
    def __getitem__(self, index: int) -> str: ...

    @overload
    def __getitem__(self, index: slice) -> "Spooled": ...

    def __getitem__(self, index: int | slice) -> "str | Spooled":
        found = self._items[index]
        return Spooled(found) if isinstance(found, list) else _read_text(found)

    def __iter__(self) -> Iterator[str]:
        return map(_read_text, self._items)


def _read_text(item: str | _OnDisk) -> str:
    return item if isinstance(item, str) else item.file.read(item.start, item.size)


def _write_to_disk(texts: Iterator[str]) -> Iterator[_OnDisk]:
    """Writes the texts to a temporary file, and yields where each is."""
    file = None
    for text in texts:
        try:
            file = file or _SpoolFile()
            yield file.append(text)
        except OSError as error:
            raise DvcosError(
                f"Cannot keep this large corpus in {tempfile.gettempdir()}: {error.strerror}. Set "
                f"TMPDIR to a folder with room for its texts."
            ) from error
