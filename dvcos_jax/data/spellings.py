"""Tells which spellings are one label. Programs write 2 or 2.0, and people pos, Pos or pos."""

import json
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

from dvcos_jax.common.errors import DvcosWarning, listed
from dvcos_jax.data.formulas import unguarded
from dvcos_jax.data.records import TypedLabel, as_text

_TYPED = re.compile(r"true|false|-?\d+\.0", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[0-9]{1,15}(\.[0-9]+)?")
_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d_])[-_](?=[^\W\d_])")
_ENDING = re.compile(r"^(?P<whole>-?\d+)\.0{1,2}$|(?<=\w)[.\u3002]$")
_VALUE = re.compile(r"true|false|-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")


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


@lru_cache(maxsize=4096)
def normal_form(label: str) -> str:
    """Returns the label without its case, spacing, invisible characters and final full stop.

    Every other mark counts, so that C, C++ and C# differ, and so do A and A-.

    >>> normal_form(" Very_Good. "), normal_form("2.00"), normal_form("A-")
    ('very good', '2', 'a-')
    """
    label = unicodedata.normalize("NFKC", unguarded(label)).casefold().replace("\u2212", "-")
    label = "".join(c for c in label if unicodedata.category(c) != "Cf")
    label = " ".join(_BETWEEN_WORDS.sub(" ", label).split())
    return _ENDING.sub(lambda found: found["whole"] or "", label)


def _by_number(classes: Sequence[Any]) -> dict[float, Any]:
    """Maps a number to the one class that spells it, as pandas reads "+1", "01" and "0.50"."""
    spellings = defaultdict(list)
    for name in classes:
        if isinstance(name, str) and _NUMBER.fullmatch(name):
            spellings[float(name)].append(name)
    return {number: names[0] for number, names in spellings.items() if len(names) == 1}


def plain_value(label: str) -> str:
    """Returns one spelling for a value: "2" for "2.0", "true" for "True", and "=a" for "'=a"."""
    return label.lower().removesuffix(".0") if _TYPED.fullmatch(label) else unguarded(label)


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
