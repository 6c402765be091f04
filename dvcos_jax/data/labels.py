"""The rules for labels: which spellings are one class, and which labels stand for no label.

Files and Python, the estimators and multitask all read their labels by these rules. A row is one
label, a list or a tuple of them, or `None` if it is unlabelled. See `numeric` for numbers.
"""

import json
import re
import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from dvcos_jax.common.errors import DvcosError, DvcosWarning, listed
from dvcos_jax.data.tables import TypedLabel, as_text, unescape_formula

if TYPE_CHECKING:
    from scipy import sparse

# What R, pandas, spreadsheets and databases write for no value, and what people type for it.
_PROGRAMS_NULL = re.compile(r"|nan|nat|null|<na>|#n/a|\\n")
_PEOPLES_NULL = re.compile(r"na|n/a|n\.a|\?+|[-\u2013\u2014]+")
_CODE = re.compile(r"-(1|100|9+)")
_DECIMAL_COMMA = re.compile(r"[^,\d]*(\d+),(\d+)[^,\d]*")  # as in 0,5 or 1,5 %
_AMOUNT = re.compile(r"[-+]?[$€£¥]?\s?(\d[\d,.]*)\s?[%€]?")
_MANY_CLASSES = 10
_SEVERAL = list | tuple  # the kinds of row that hold several labels
_TYPED_VALUE = re.compile(r"true|false|-?\d+\.0", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[0-9]{1,15}(\.[0-9]+)?")
_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d_])[-_](?=[^\W\d_])")
_ENDING = re.compile(r"^(?P<whole>-?\d+)\.0{1,2}$|(?<=\w)[.\u3002]$")
_VALUE = re.compile(r"true|false|-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")


@dataclass(frozen=True)
class LabelRules:
    """Holds what the user, or a trained model, says about the labels.

    Attributes:
      missing_label: the labels that mark a row as unlabelled, beside the usual placeholders.
      exact_labels: whether every other label is taken as it is typed.
      decimal: the decimal mark that the user gave.
      remembered: what a model keeps of its training labels; see `Layout`.
      rename: the label that each of some others is read as.
      stated_names: those of its keys that the user has just given.
    """

    missing_label: tuple[str, ...]
    exact_labels: bool
    decimal: str | None
    remembered: Mapping[str, Any]
    rename: Mapping[str, str]
    stated_names: tuple[str, ...]

    @classmethod
    def of(cls, settings: Any = None, remembered: Mapping[str, Any] | None = None) -> "LabelRules":
        """Takes the rules from a `Layout`, an estimator or a `Task`, or else from `remembered`."""
        remembered = remembered or getattr(settings, "remembered", {})
        marks = getattr(settings, "missing_label", None)
        if isinstance(marks, str) or not isinstance(marks, Collection | None):
            marks = [marks]
        stated = getattr(settings, "rename", ())
        return cls(
            tuple(as_text(mark).strip() for mark in marks or remembered.get("missing_label", ())),
            bool(getattr(settings, "exact_labels", False) or remembered.get("exact_labels")),
            getattr(settings, "decimal", None),
            remembered,
            _renaming(remembered.get("rename", {}), stated),
            tuple(old for old, _ in stated),
        )

    def to_remember(self) -> dict[str, Any]:
        """Returns what a model must keep, so that it is scored by the rules of its training."""
        rules = {"missing_label": list(self.missing_label), "exact_labels": self.exact_labels}
        return {name: x for name, x in (rules | {"rename": dict(self.rename)}).items() if x}

    def renamed(self, label: Any) -> Any:
        return self.rename.get(self._old_name(label), label) if self.rename else label

    def require_renamed(self, labels: Iterable[Any]) -> None:
        """Refuses to rename what is none of these labels, since that is a slip."""
        labels = list(dict.fromkeys(labels))
        if unused := set(self.stated_names) - set(map(self._old_name, labels)):
            raise DvcosError(
                f"`rename` has {listed(sorted(unused))}, and the labels are {listed(labels)}. Give "
                f"it one of those."
            )

    @cached_property
    def _old_name(self) -> Callable[[Any], Any]:
        return label_matcher(list(self.rename), self.exact_labels)

    def is_marked(self, label: Any) -> bool:
        """Whether `missing_label` names this label."""
        spell = plain_value if self.exact_labels else normal_form
        marks = self.missing_label
        return bool(marks) and spell(as_text(label).strip()) in map(spell, marks)

    def apply(
        self, rows: Sequence[Any], source: str, classes: Sequence[Any] | None, by_word: bool = False
    ) -> list[Any]:
        """Reads the rows to score a model of these `classes`, or with none, to train."""
        if classes is None:
            return self.for_training(rows, source, by_word)
        return self.for_scoring(rows, classes, by_word)

    def for_training(self, rows: Sequence[Any], source: str, by_word: bool = False) -> list[Any]:
        """Returns the rows with each class under its commonest spelling, and no placeholders.

        A row that has only placeholders becomes `None`. With `by_word`, a row has a label for each
        word, and a word's placeholder becomes `None` in its place. Where a label may be either, an
        error that starts with `source` names the setting for each case.
        """
        if self.rename:
            self.require_renamed(labels := distinct_labels(rows))
            rows = _relabel(rows, {label: self.renamed(label) for label in labels}, by_word)
        counts = Counter(all_labels(rows))
        meant = {label: None if self.is_marked(label) else label for label in counts}
        if not self.exact_labels:
            unmarked = Counter({x: n for x, n in counts.items() if meant[x] is not None})
            meant |= _merge_spellings(unmarked, source, by_word)
        rows = _relabel(rows, meant, by_word)
        if not (self.exact_labels or any(isinstance(row, _SEVERAL) for row in rows)):
            sizes = Counter(all_labels(rows))
            _refuse_joined_tags(sorted(x for x in sizes if isinstance(x, str)), source)
            _refuse_amounts(sizes, source)
        return rows

    def for_scoring(
        self, rows: Sequence[Any], classes: Sequence[Any], by_word: bool = False
    ) -> list[Any]:
        """Returns the rows as a model with these `classes` spells them, and with no placeholders.

        A placeholder that is one of the classes stays, and so does a label that the model lacks.
        """
        match, known = label_matcher(classes, self.exact_labels), set(classes)

        def meant_by(label: Any) -> Any:
            if self.is_marked(label):
                return None
            if (label := match(self.renamed(label))) in known or self.exact_labels:
                return label
            form = normal_form(as_text(label))
            return None if is_placeholder(form) or _CODE.fullmatch(form) else label

        return _relabel(rows, {label: meant_by(label) for label in distinct_labels(rows)}, by_word)


def all_labels(rows: Iterable[Any]) -> Iterator[Any]:
    """Yields every label of every row."""
    for row in rows:
        if isinstance(row, _SEVERAL):
            yield from (label for label in row if label is not None)
        elif row is not None:
            yield row


def distinct_labels(rows: Iterable[Any]) -> list[Any]:
    """Returns the rows' labels, each once, in the order in which they first occur."""
    return list(dict.fromkeys(all_labels(rows)))


def label_matrix(rows: Sequence[Collection[Any]], classes: Sequence[Any]) -> "sparse.csr_array":
    """Returns a matrix `[rows, classes]`, with a 1 for each of a row's labels."""
    from scipy import sparse  # A prediction reads its file without it.

    column_of = {label: column for column, label in enumerate(classes)}
    indices = np.fromiter(map(column_of.__getitem__, chain.from_iterable(rows)), np.int32)
    # Wider offsets would make SciPy widen the indices of all that this matrix multiplies.
    offsets = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    ones = np.ones(len(indices), np.float32)
    matrix = sparse.csr_array((ones, indices, offsets), shape=(len(rows), len(classes)))
    matrix.sum_duplicates()
    matrix.data[:] = 1
    return matrix


def label_matcher(classes: Sequence[Any], exact: bool = False) -> Callable[[Any], Any]:
    """Returns a function that maps a label to the class that it stands for, or else to itself.

    If it is `exact`, it sees past only the ways in which programs write one value.
    """
    label_of: dict[Any, Any] = {spell(c): c for spell in (str, as_text) for c in classes}
    label_of |= _by_number(classes) | {c: c for c in classes}
    spellers: list[Callable[[str], str]]
    spellers = [plain_value] if exact else [plain_value, normal_form]
    by_spelling = defaultdict(list)
    for name in classes:
        for spell in spellers:
            by_spelling[spell, spell(as_text(name))].append(name)

    def match(label: Any) -> Any:
        if label in label_of:
            return label_of[label]
        found = (by_spelling.get((spell, spell(as_text(label))), ()) for spell in spellers)
        return next((names[0] for names in found if len(names) == 1), label)

    return match


def _by_number(classes: Sequence[Any]) -> dict[float, Any]:
    """Maps a number to the one class that spells it, as pandas reads "+1", "01" and "0.50"."""
    spellings = defaultdict(list)
    for name in classes:
        if isinstance(name, str) and _NUMBER.fullmatch(name):
            spellings[float(name)].append(name)
    return {number: names[0] for number, names in spellings.items() if len(names) == 1}


@lru_cache(maxsize=4096)
def normal_form(label: str) -> str:
    """Returns the label without its case, spacing, invisible characters and final full stop.

    Every other mark counts, so that C, C++ and C# differ, and so do A and A-.

    >>> normal_form(" Very_Good. "), normal_form("2.00"), normal_form("A-")
    ('very good', '2', 'a-')
    """
    label = unicodedata.normalize("NFKC", unescape_formula(label)).casefold().replace("\u2212", "-")
    label = "".join(c for c in label if unicodedata.category(c) != "Cf")
    label = " ".join(_BETWEEN_WORDS.sub(" ", label).split())
    return _ENDING.sub(lambda found: found["whole"] or "", label)


def plain_value(label: str) -> str:
    """Returns one spelling for a value: "2" for "2.0", "true" for "True", and "=a" for "'=a"."""
    return (
        label.lower().removesuffix(".0")
        if _TYPED_VALUE.fullmatch(label)
        else unescape_formula(label)
    )


def typed_labels(classes: Sequence[Any]) -> dict[Any, Any]:
    """Maps each class to a `TypedLabel`, if all of them spell numbers or truth values.

    A class such as "007" would lose its spelling as a number, so then none is mapped.
    """
    typed = {}
    for name in classes:
        if not (isinstance(name, str) and _VALUE.fullmatch(name)):
            return {}
        typed[name] = TypedLabel(name)
        typed[name].value = json.loads(name)
    return typed if all(as_text(label.value) == label for label in typed.values()) else {}


def warn_of_unseen(labels: Iterable[Any], classes: Sequence[Any]) -> None:
    """Warns of the labels that are not among a model's classes."""
    if strange := sorted(set(labels) - set(classes), key=str):
        message = (
            f"Training never saw these labels, so they count as errors: {listed(strange)}. "
            f"The model has {listed(classes)}."
        )
        warnings.warn(message, DvcosWarning, stacklevel=4)


def is_placeholder(label: str) -> bool:
    """Whether a label is a usual way to write that there is no value."""
    form = normal_form(label)
    return bool(_PROGRAMS_NULL.fullmatch(form) or _PEOPLES_NULL.fullmatch(form))


def ambiguous_label(where: str, label: str, kind: str) -> DvcosError:
    """Returns the error for a label that may be a placeholder, or a real label of its `kind`."""
    return DvcosError(
        f"{where}: {label!r} may mean that there is no label, or be a {kind}. If it means no "
        f"label, set `missing_label={label!r}`. If it is a {kind}, set `exact_labels=True`."
    )


def _renaming(earlier: Mapping[str, str], stated: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Adds the stated pairs to a model's. No new name is renamed, so twice is the same as once."""
    new_of: dict[str, str] = {}
    for old, new in stated:
        if new_of.setdefault(old, new) != new:
            raise DvcosError(f"`rename` gives {old!r} two new names. Keep one.")
    if chained := [new for old, new in new_of.items() if new_of.get(new, new) != new]:
        raise DvcosError(
            f"`rename` has {chained[0]!r} on both sides. Give each label its last name."
        )
    return {old: new_of.get(new, new) for old, new in earlier.items()} | new_of


def _relabel(rows: Sequence[Any], meant: Mapping[Any, Any], by_word: bool) -> list[Any]:
    def replace(row: Any) -> Any:
        if not isinstance(row, _SEVERAL):
            return None if row is None else meant[row]
        labels = [None if label is None else meant[label] for label in row]
        present = [label for label in labels if label is not None]
        if row and not present:
            return None
        return type(row)(labels if by_word else dict.fromkeys(present))

    return list(map(replace, rows))


def _merge_spellings(counts: Counter[Any], source: str, by_word: bool) -> dict[Any, Any]:
    """Maps each label to its class's commonest spelling, or to `None`, and says what it changed."""
    spellings = defaultdict(list)
    plain = (label for label in counts if isinstance(label, str | int | float))
    for label in sorted(plain, key=lambda x: (-counts[x], len(str(x)), repr(x).swapcase())):
        spellings[normal_form(as_text(label))].append(label)
    sizes = {form: sum(counts[label] for label in same) for form, same in spellings.items()}
    candidates = [form for form in sizes if is_placeholder(form) or _CODE.fullmatch(form)]
    others = {as_text(spellings[form][0]): sizes[form] for form in sizes if form not in candidates}
    if "-1" in sizes and not _means_missing("-1", sizes["-1"], others, by_word):
        others["-1"] = sizes["-1"]

    meant: dict[Any, Any] = {}
    for form in candidates:
        label = as_text(spellings[form][0])
        rest = {other: size for other, size in others.items() if other != form}
        # As one of two classes, such as spam and -, it has only one reading that can train.
        is_needed = len(sizes) <= 2 and not _PROGRAMS_NULL.fullmatch(form)
        missing = not is_needed and _means_missing(label, sizes[form], rest, by_word)
        if missing is None:
            raise ambiguous_label(source, label, "class")
        if missing:
            meant |= dict.fromkeys(spellings.pop(form))
    changes = [f"{listed(list(meant))} as no label"] if meant else []
    for name, *rarer in spellings.values():
        meant |= dict.fromkeys(rarer, name)
        changes += [f"{listed(rarer)} as {name!r}"] if rarer else []
    if changes:
        more = f"; and {len(changes) - 10:,} more" if len(changes) > 10 else ""
        message = (
            f"{source}: read {'; '.join(changes[:10])}{more}. To keep every label as it is typed, "
            f"set `exact_labels=True`."
        )
        warnings.warn(message, DvcosWarning, stacklevel=4)
    return meant


def _means_missing(label: str, size: int, others: Mapping[str, int], by_word: bool) -> bool | None:
    """Judges what looks like a placeholder by the `others` classes. `None` means ambiguous."""
    form = normal_form(label)
    if _CODE.fullmatch(form):
        return _code_is_missing(float(form), size, others)
    symbols = {other for other in others if not any(map(str.isalnum, other))}
    is_symbol = bool(form) and not any(map(str.isalnum, form))
    if is_symbol and (symbols & {*".,!"} or ("?" not in form and "+" in "".join(symbols))):
        return False
    if form.isalpha() and _is_among_codes(label, others):
        return None
    if _PROGRAMS_NULL.fullmatch(form):
        return True
    # Among words, a dash is often the tag of those outside every span.
    is_ambiguous = is_symbol and (by_word or bool(symbols))
    return None if is_ambiguous or len(others) < 2 or size > sum(others.values()) else True


def _code_is_missing(code: float, size: int, others: Mapping[str, int]) -> bool | None:
    """Judges a negative number, such as -1 or -100, that data sets use for no label."""
    numbers = [float(x) for x in others if re.fullmatch(r"[-+]?\d+(\.\d+)?", x)]
    if code == -1 and len(others) < 2:
        return False
    if numbers and (min(numbers) <= code / 10 or max(numbers) == -code):  # a scale about zero
        return False
    if code != -1:
        return True if others else None
    if len(numbers) < len(others):
        return True
    return True if 2 * size < min(others.values()) else None


def _is_among_codes(label: str, others: Collection[str]) -> bool:
    """Whether most classes are short codes like this one, as EU is like NA, and Cl like Na."""
    if len(label) > 2 and len(others) <= _MANY_CLASSES:
        return False
    shape = re.sub("[a-z]", "[a-z]", re.sub("[A-Z]", "X", label)).replace("X", "[A-Z]")
    shape = "[A-Z]{2,5}" if label == "NA" else f"{shape}?"
    return 2 * sum(bool(re.fullmatch(shape, other)) for other in others) > len(others)


def scattered_numbers(classes: Collection[Any]) -> list[str]:
    """Returns the classes' digits, if they are many numbers that do not count up as names would."""
    found = (_AMOUNT.fullmatch(as_text(label)) for label in classes)
    digits = [match[1] for match in found if match]
    count_up = all(x.isdecimal() and float(x) <= 2 * len(digits) for x in digits)
    return [] if count_up or len(digits) <= max(_MANY_CLASSES, 0.9 * len(classes)) else digits


def _refuse_amounts(sizes: Counter[Any], source: str) -> None:
    """Refuses many classes that are numbers, if they have fractions or are seldom repeated."""
    digits = scattered_numbers(sizes)
    if digits and (not all(map(str.isdecimal, digits)) or sizes.total() < 3 * len(sizes)):
        raise DvcosError(
            f"{source}: the labels are {len(digits):,} different numbers. To predict a number, use "
            f"`DocRegressor` or a regression task. If each is a class, set `exact_labels=True`."
        )


def _refuse_joined_tags(labels: list[str], source: str) -> None:
    for mark in ",;|#/ ":
        if not (mark == "," and _are_decimal(labels)) and (
            joined := _labels_split_by(mark, labels)
        ):
            raise DvcosError(
                f"{source}: {joined[0]!r} may be several tags, or one class. If it is several, "
                f"pass `tag_separator={mark!r}`, or in Python give a list. If it is "
                f"one class, set `exact_labels=True`."
            )


def _are_decimal(labels: list[str]) -> bool:
    """Whether the commas in these labels are decimal commas, and not between numbered tags.

    Tags such as 1,2 and 2,3 have several endings, and each of their numbers is a label alone too.
    """
    numbers = [_DECIMAL_COMMA.fullmatch(label) for label in labels if "," in label]
    if not all(numbers):
        return False
    parts = [number.groups() for number in numbers if number]
    several_endings = len({ending for _, ending in parts}) > 1
    return not (several_endings and set(chain.from_iterable(parts)) <= set(labels))


def _labels_split_by(mark: str, labels: list[str]) -> list[str]:
    """Returns the labels that `mark` splits into parts which combine freely, as tags do."""
    parts = {x: [*filter(None, (part.strip("[]{} ") for part in x.split(mark)))] for x in labels}
    split = [label for label in labels if len(set(parts[label])) > 1]
    if mark in "/ ":  # Both are common within a name, so they need more evidence.
        whole = set(labels)
        joined = [label for label in split if whole.issuperset(parts[label])]
        return joined if len(joined) > 1 else []
    # In names such as "Paris, France" and "Lyon, France", no part both leads and follows.
    leading = {found[0] for found in parts.values() if found}
    return [label for label in split if leading.intersection(parts[label][1:])]
