"""Finds a file's columns from what the user, or a trained model, knows of the file.

A column's role is what it is read as: "text", "label", "id" or "group". `Layout` has a setting for
each role, and a role may have usual names, which are recognised without the setting.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dvcos_jax.common.errors import DvcosError

FORMATS = ("csv", "excel", "jsonl", "parquet", "fasttext", "lines", "conll")
QUOTES = {"double": '"', "single": "'", "none": None}
SPLITS = {"train", "test", "dev", "val", "valid", "validation"}  # names that are no class's
# The column by which a file from `select` is known, and its two values. Its workbook has a sheet
# that only lists the classes.
PICKED, AT_RANDOM, AS_UNCERTAIN, CHOICES_SHEET = (
    "picked",
    "at random",
    "as uncertain",
    "dvcos classes",
)
_USUAL = {
    "text": "text texts review sentence document comment content message body tweet description",
    "label": "label labels category categories tag tags sentiment class topic target intent",
    "id": "id",
    "group": "",
}
_PAIR_LABELS = ("is duplicate", "is paraphrase", "score", "similarity")
_NUMBERS = ("score", "rating", "stars")
_RARER_NUMBERS = ("price", "amount")
_WORDS = ("tokens", "words", "token", "word")
_WORD_LABELS = ("ner tags", "ner tag", "ner", "slots", "entities", "spans")
_USUAL_PAIRS = [
    *((f"{name}1", f"{name}2") for name in ("sentence", "question", "text")),
    *((f"{name} 1", f"{name} 2") for name in ("sentence", "question", "text")),
    *((f"{name} a", f"{name} b") for name in ("sentence", "text")),
    ("premise", "hypothesis"),
    *(("query", name) for name in ("positive", "passage", "document")),
    ("anchor", "positive"),
]
# Usual enough for a text, but often a side column.
_LAST_RESORTS = {"description"}
# These count only where no column has another usual name.
_RARER = {"label": ("gold label",)}
_LONGEST_NAME = 1000  # A longer cell is a text, and folding its case would only take time.


@dataclass(frozen=True)
class Column:
    """Describes the column wanted for one role.

    It is the column `named` by the user; else the one `remembered` from training; else one with a
    usual name.
    """

    role: str
    named: str | None = None
    remembered: str | None = None
    also: tuple[str, ...] = ()  # more usual names
    rarer: tuple[str, ...] = ()  # more names that count only where no column has a usual one

    def matches(self, cells: Sequence[str]) -> list[int]:
        """Returns the indices of the header's cells that could be this column."""
        plain = [_normalize(cell) for cell in cells]
        name = self.named or self.remembered
        if name:
            found = [i for i, cell in enumerate(cells) if cell == name]
            if not found:
                found = [i for i, cell in enumerate(plain) if cell == _normalize(name)]
            if found or self.named:
                return found
        return self._usual_matches(plain)

    def _usual_matches(self, plain: list[str]) -> list[int]:
        """Returns the indices of the cells with the most usual kind of name for this role."""
        usual = [i for i, cell in enumerate(plain) if cell in self._usual()]
        if preferred := [i for i in usual if plain[i] not in _LAST_RESORTS]:
            return preferred
        if usual:
            return usual
        if pairs := [i for i, cell in enumerate(plain) if self._is_usual_pair(cell)]:
            return pairs
        rarer = (*_RARER.get(self.role, ()), *self.rarer)
        return [i for i, cell in enumerate(plain) if cell in rarer]

    def _usual(self) -> list[str]:
        return [*_USUAL[self.role].split(), *self.also]

    def _is_usual_pair(self, name: str) -> bool:
        """Whether a name is two usual names together, as in "review text" and "class label"."""
        words = name.split()
        return len(set(words)) == len(words) == 2 and set(words) <= set(self._usual())

    def index(self, header: Sequence[str], where: str) -> int:
        """Returns the index of the one matching column, or raises an error with the remedy."""
        found = self.matches(header)
        if len(found) == 1:
            return found[0]
        remedy = f"Name one with `{self.role}`"
        if len(found) > 1 and len({header[i] for i in found}) == 1:
            numbers = " and ".join(str(i + 1) for i in found)
            cause = f"columns {numbers} have the same name, {header[found[0]]!r}"
            remedy = "Rename all but one of them in the file"
        elif found:
            candidates = " and ".join(repr(header[i]) for i in found)
            cause = f"the {self.role} column could be {candidates}"
            if self.role == "text":
                remedy += ", or repeat it to join several"
        elif self.named:
            cause = f"there is no column {self.named!r}"
        else:
            cause = f"no column has a usual name for the {self.role}"
            if re.search(r", (line|row) \d+$", where):  # JSON and Parquet have no header row.
                remedy += ". If this row is not a header, pass `header=False`, which numbers them"
        names = ", ".join(repr(cell[:30]) for cell in header)
        raise DvcosError(f"{where}: {cause}. The columns are {names}. {remedy}.")


@dataclass(frozen=True)
class Layout:
    """Says how to read a file, with a field for each of the command's flags.

    With no `quote`, quotes are double unless the rows show otherwise.

    `tagged` says whether the labels are tags, where a model settles that. `remembered` comes from
    training. It has the `text` columns; the `label` column or the `tag_columns`; the
    `tag_separator`; whether the columns were `numbered` for want of a header; whether the file had
    `typed_labels` (see `LabelColumn.typed`); and what `LabelRules` keeps.
    """

    text: Sequence[str] = ()
    label: str | Sequence[str] | None = None
    id: str | None = None
    keep_texts: bool = False  # Only then is a column called id taken without being named.
    group: str | None = None
    tag_separator: str | None = None
    format: str | None = None
    encoding: str | None = None
    separator: str | None = None
    quote: str | None = None
    header: bool = True
    sheet: str | None = None
    missing_label: Sequence[str] = ()
    exact_labels: bool = False
    rename: Sequence[tuple[str, str]] = ()
    decimal: str | None = None
    tagged: bool | None = None
    numeric: bool = False
    remembered: Mapping[str, Any] = field(default_factory=dict)

    def text_columns(self, cells: Sequence[str]) -> list[Column]:
        """Returns the text columns to look for in a header.

        A file with some of the remembered columns must have them all.
        """
        if self.text:
            return [Column("text", name) for name in self.text]
        if len(cells) == 1 and not self.header:
            return [Column("text", cells[0])]
        columns = [Column("text", name) for name in self._remembered_names().get("text", ())]
        return columns if any(column.matches(cells) for column in columns) else [Column("text")]

    def label_columns(self, cells: Sequence[str]) -> list[Column]:
        """Returns the one column of labels, or the several columns that are each a tag."""
        if self.label:
            names = [self.label] if isinstance(self.label, str) else self.label
            return [Column("label", name) for name in names]
        tags = [Column("label", name) for name in self._remembered_names().get("tag_columns", ())]
        if any(column.matches(cells) for column in tags):
            return tags
        also, rarer = (_NUMBERS, _RARER_NUMBERS) if self.numeric else ((), ())
        return [
            Column(
                "label", remembered=self._remembered_names().get("label"), also=also, rarer=rarer
            )
        ]

    def separator_of_tags(self) -> str | None:
        """Returns `tag_separator`, or else the one remembered from training."""
        return self.tag_separator or self.remembered.get("tag_separator")

    def text_matches(self, cells: Sequence[str]) -> list[int]:
        """Returns the indices of the cells that could name the first text column."""
        return self.text_columns(cells)[0].matches(cells)

    def label_matches(self, cells: Sequence[str]) -> list[int]:
        """Returns the indices of the cells that could name the first label column."""
        return self.label_columns(cells)[0].matches(cells)

    def count_roles(self, cells: Sequence[str]) -> int:
        """Counts how many of the two roles, text and label, these cells name."""
        has_text = any(column.matches(cells) for column in self.text_columns(cells))
        return has_text + bool(self.label_matches(cells))

    def _remembered_names(self) -> Mapping[str, Any]:
        """Returns what is remembered, or nothing if that has numbers and this file has a header.

        Column 2 of a file with no header must not make a header of a row that holds a 2.
        """
        if self.header and self.remembered.get("numbered"):
            return {}
        return self.remembered


class PairLayout(Layout):
    """Says how to read a file whose rows have two texts, which stay apart."""

    def text_columns(self, cells: Sequence[str]) -> list[Column]:
        if len(self.text) == 2:
            return super().text_columns(cells)
        if self.text:
            raise DvcosError(
                f"A pair has two texts, and {len(self.text)} columns are named. Give `text` twice."
            )
        known = [self._remembered_names().get("text", ()), *_USUAL_PAIRS]
        pairs = [[Column("text", name) for name in names] for names in filter(None, known)]
        found = (pair for pair in pairs if all(column.matches(cells) for column in pair))
        return next(found, pairs[0])

    def label_columns(self, cells: Sequence[str]) -> list[Column]:
        return [replace(column, also=_PAIR_LABELS) for column in super().label_columns(cells)]


class TextOrPairLayout(PairLayout):
    """Says how to read a file for a model that takes a text or a pair. Two columns are a pair."""

    def text_columns(self, cells: Sequence[str]) -> list[Column]:
        pair = [] if len(self.text) == 1 else super().text_columns(cells)
        if pair and (self.text or all(column.matches(cells) for column in pair)):
            return pair
        return Layout.text_columns(self, cells)


class WordLayout(Layout):
    """Says how to read a file with a label for each word. A cell may hold a list of either."""

    def text_columns(self, cells: Sequence[str]) -> list[Column]:
        if len(self.text) > 1:
            raise DvcosError("The words come from one column. Give `text` once.")
        columns = super().text_columns(cells)
        if columns[0].named or Column("label", "spans").matches(cells):  # Spans count characters.
            return columns
        of_words = (Column("text", name) for name in _WORDS)
        return [next((column for column in of_words if column.matches(cells)), columns[0])]

    def label_columns(self, cells: Sequence[str]) -> list[Column]:
        return [replace(column, also=_WORD_LABELS) for column in super().label_columns(cells)]


def is_remembered(columns: Any) -> bool:
    """Whether a value from a saved model can be `Layout.remembered`."""

    def fits(key: str, value: Any) -> bool:
        if key in ("text", "tag_columns", "missing_label"):
            return isinstance(value, list) and all(isinstance(name, str) for name in value)
        if key == "rename":
            return isinstance(value, dict) and all(isinstance(new, str) for new in value.values())
        if key == "range":  # the lowest and the highest number of training
            is_pair = isinstance(value, list) and len(value) == 2
            return is_pair and all(isinstance(end, int | float) for end in value)
        kinds: dict[str, Any] = dict.fromkeys(("label", "decimal", "unit"), str)
        kinds["tag_separator"] = str | None
        return isinstance(value, kinds.get(key, bool))

    return isinstance(columns, dict) and all(fits(*item) for item in columns.items())


def _normalize(name: str) -> str:
    """Returns a column's name in lower case, with single spaces for underscores and blanks."""
    return " ".join(name[:_LONGEST_NAME].casefold().replace("_", " ").split())
