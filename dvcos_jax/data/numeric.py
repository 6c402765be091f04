"""Reads labels as numbers: their unit and decimal mark, totals, codes, and outliers."""

import datetime
import math
import re
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import regex

from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.data.labels import LabelRules, ambiguous_label, is_placeholder
from dvcos_jax.data.tables import as_text, is_missing, unescape_formula

Where = Callable[[int], str]  # says where a row is, for messages

_AMOUNT = regex.compile(
    r"(?P<sign>[-+]?)\s*(?P<before>[A-Z]{0,3}\p{Sc}|[A-Z]{3})?\s*(?P<sign>[-+]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,'\u2019\s]*\d)?\.?(?:[eE][-+]?\d+)?)"
    r"\s*(?P<after>[%\u2030]|\p{Sc}|[\p{L}°][\p{L}°²³/ ]{0,15}\.?)?"
)
_DURATION = re.compile(r"(-?)(?:(\d+) days?,? )?(\d+(?::[0-5]\d){1,2}(?:\.\d+)?)")
_CURRENCY = regex.compile(r"\p{Sc}")
_DIGITS = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}(?P<group>[{other}'\u2019\s])(\d{{2,3}}(?P=group))*\d{{3}})"
        rf"([{mark}]\d*)?([eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
# What surveys and databases write for no value, as in -1, -999, 9999 and 98.
_CODE = re.compile(r"-(1|9|10{2,})|-?(9+[6-9]|8{2,}|7{2,})")
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{1,2}|\w+")
# Gaps, in widths of the range of the other numbers. A scale of few steps has wide gaps by nature.
_GAP_TO_A_CODE, _GAP, _GAP_ON_A_SCALE, _MOST_STEPS = 5, 1, 10, 20
_MOST_FAR = 0.1  # of the rows
_BY_CHANCE = 0.01


class Numbers(NamedTuple):
    values: list[float | None]  # None for an unlabelled row
    remembered: dict[str, Any]  # the `range`, and any `unit` and `decimal` mark


class _Amount(NamedTuple):
    by_mark: dict[str, float]  # the number, under each decimal mark with which it can be read
    unit: str | None  # None for a number that is not written as text


def parse_numbers(
    cells: Sequence[Any],
    where: Where,
    rules: LabelRules,
    separator: str | None = None,
    stated: Sequence[float] | None = None,
) -> Numbers:
    """Reads a column of numbers, which may be written as text, in one unit.

    Placeholders and a closing total become `None`. A code such as -999 stops the run, unless the
    `rules` say what it is, or it lies within training's range or the `stated` one. `separator` is
    that of a delimited file.

    >>> parse_numbers(["$12.50", "n/a", "$1,200"], str, LabelRules.of()).values
    [12.5, None, 1200.0]
    """
    amounts = {}
    for row, cell in enumerate(cells):
        if (amount := _parse_amount(cell)) is not None:
            amounts[row] = amount
        elif not (is_missing(cell) or is_placeholder(as_text(cell)) or rules.is_marked(cell)):
            raise _not_a_number(where(row), cell)
    marks = [x for a in map(_parse_amount, rules.missing_label) if a for x in a.by_mark.values()]
    marked = {row: x for row, a in amounts.items() for x in a.by_mark.values() if x in marks}
    amounts = {row: amount for row, amount in amounts.items() if row not in marked}
    unit = _find_unit(amounts, cells, where, rules.remembered.get("unit"))
    decimal = _find_decimal_mark(amounts, cells, where, rules, separator, unit)
    numbers = {row: amount.by_mark[decimal or "."] for row, amount in amounts.items()}

    if not rules.exact_labels:
        if _ends_in_a_total(list(numbers.values()), sum(marked.values())):
            last, _ = numbers.popitem()
            message = (
                f"{where(last)}: {cells[last]} is the sum of the numbers above it, so it is left "
                f"out as a total. If it is an example, set `exact_labels=True`."
            )
            warnings.warn(message, DvcosWarning, stacklevel=2)
        known = stated if stated and math.isfinite(stated[0]) else rules.remembered.get("range")
        if codes := _find_codes(Counter(numbers.values()), known or ()):
            row = next(row for row, number in numbers.items() if number in codes)
            raise ambiguous_label(where(row), as_text(numbers[row]), "number")
    span = [min(numbers.values()), max(numbers.values())] if numbers else None
    found = {"range": span, "unit": unit, "decimal": decimal}
    remembered = {name: value for name, value in found.items() if value}
    return Numbers([numbers.get(row) for row in range(len(cells))], remembered)


def usual_range(
    numbers: Sequence[float] | np.ndarray, texts: Sequence[Any] = ()
) -> tuple[float, float]:
    """Returns the lowest and the highest number, less a few that lie far from all the others.

    Training brings those few to this range, so that they cannot move every prediction. A long tail
    has no wide gap, and stays. So do far numbers whose `texts`, or pairs, have a word in common
    that tells them from the rest, since those can be learnt.

    >>> usual_range([*range(100), 5000])
    (0.0, 99.0)
    """
    numbers = np.asarray(numbers, np.float64)
    return -_highest_usual(-numbers, texts), _highest_usual(numbers, texts)


def _highest_usual(numbers: np.ndarray, texts: Sequence[Any]) -> float:
    ordered, most = np.sort(numbers), int(_MOST_FAR * len(numbers))
    # The other end may have far numbers too, so the width leaves as many out where it can.
    lowest = ordered[most] if ordered[most] < ordered[-1 - most] else ordered[0]
    gap = _GAP if len(np.unique(ordered[: len(ordered) - most])) > _MOST_STEPS else _GAP_ON_A_SCALE
    edges = ordered[-1 - most :]
    is_wide = (edges[:-1] > lowest) & (np.diff(edges) > gap * (edges[:-1] - lowest))
    for edge in edges[:-1][is_wide].tolist():
        if not (len(texts) and _share_a_word(texts, numbers > edge)):
            return float(edge)
    return float(ordered[-1])


def _share_a_word(texts: Sequence[Any], far: np.ndarray) -> bool:
    """Whether a word is commoner among the `far` texts than chance explains, by Fisher's test."""

    def words_in(row: int) -> frozenset[str]:
        return frozenset(_WORD.findall(str(texts[row]).casefold()))

    distinct = set(map(words_in, np.flatnonzero(far).tolist()))
    inside = Counter(chain.from_iterable(distinct))
    if not (shared := [word for word, count in inside.items() if count > 1]):
        return False
    from scipy.stats import hypergeom

    others = np.flatnonzero(~far).tolist()
    outside = Counter(chain.from_iterable(words_in(row) & inside.keys() for row in others))
    within, beyond = (np.array([found[word] for word in shared]) for found in (inside, outside))
    chances = hypergeom.sf(within - 1, len(distinct) + len(others), within + beyond, len(distinct))
    return bool(chances.min() * len(inside) < _BY_CHANCE)


def _parse_amount(cell: Any) -> _Amount | None:
    """Reads one cell, or returns `None` if it holds no finite number. A duration is in seconds."""
    if isinstance(cell, np.timedelta64 | datetime.timedelta):
        cell = (
            cell / np.timedelta64(1, "s") if isinstance(cell, np.generic) else cell.total_seconds()
        )
    if isinstance(cell, str | datetime.time):
        amount = _parse_text(unescape_formula(str(cell).strip()).replace("\u2212", "-"))
    elif isinstance(cell, Number) or getattr(cell, "shape", None) == ():
        try:
            amount = _Amount(dict.fromkeys(".,", float(cell)), None)  # type: ignore[arg-type]
        except (TypeError, ValueError, OverflowError):
            return None
    else:
        return None
    readable = amount and amount.by_mark and all(map(math.isfinite, amount.by_mark.values()))
    return amount if readable else None


def _parse_text(text: str) -> _Amount | None:
    if len(text) > 100:
        return None
    if found := _DURATION.fullmatch(text):
        parts = reversed(found[3].split(":"))
        seconds = sum(float(part) * 60**place for place, part in enumerate(parts))
        days, factor = 86400 * int(found[2] or 0), -1 if found[1] else 1
        # Python writes a negative duration as a negative number of days, plus a time.
        seconds = factor * days + seconds if days else factor * seconds
        return _Amount(dict.fromkeys(".,", seconds), ":")
    if text.startswith("(") and text.endswith(")"):  # as accountants write a loss
        text = f"-{text[1:-1].strip()}"
    found = _AMOUNT.fullmatch(text)
    if not found or len(sign := "".join(found.captures("sign"))) > 1:
        return None
    digits = found["digits"]
    by_mark = {
        mark: float(sign + re.sub(rf"[^\deE+{mark}-]", "", digits).replace(mark, "."))
        for mark, pattern in _DIGITS.items()
        if pattern.fullmatch(digits)
    }
    unit = (found["before"] or "") + (found["after"] or "")
    return _Amount(by_mark, re.sub(r"(?<=[a-z]{3})s$", "", unit))  # 1 star, 2 stars


def _not_a_number(where: str, cell: Any) -> DvcosError:
    subject = where if where.endswith("]") else f"{where}: the score"  # y[2], or a file's line
    return DvcosError(
        f"{subject} is {cell!r:.40}, which is not a finite number. Correct it, or check that "
        f"these are the numbers to predict. If it means no label, set "
        f"`missing_label={as_text(cell)[:40]!r}`."
    )


def _find_unit(
    amounts: Mapping[int, _Amount], cells: Sequence[Any], where: Where, trained: str | None
) -> str | None:
    """Returns the column's one unit. A currency's sign may be left off, and so may any at zero."""
    units = {row: a.unit for row, a in amounts.items() if a.unit is not None}
    unit = next(filter(None, units.values()), None)
    for row, own in units.items():
        optional = not any(amounts[row].by_mark.values()) or _CURRENCY.search(unit or "")
        if own and trained and own != trained:
            other = f"training's numbers are in {trained!r}"
        elif unit and own != unit and (own or not optional):
            other = f"{next(cells[at] for at in units if units[at] == unit)!r} has another unit"
        else:
            continue
        raise DvcosError(
            f"{where(row)}: the number is {cells[row]!r}, and {other}. Write all in one unit."
        )
    return unit


def _find_decimal_mark(
    amounts: Mapping[int, _Amount],
    cells: Sequence[Any],
    where: Where,
    rules: LabelRules,
    separator: str | None,
    unit: str | None,
) -> str | None:
    """Returns the column's decimal mark, or `None` if no number depends on it."""
    evident = (next(iter(a.by_mark)) for a in amounts.values() if len(a.by_mark) == 1)
    if mark := rules.decimal or next(evident, None):
        for row, amount in amounts.items():
            if mark not in amount.by_mark:
                raise DvcosError(
                    f"{where(row)}: {cells[row]!r} is not a number with the decimal mark {mark!r}. "
                    f"Write every number with the same mark."
                )
        return mark
    ambiguous = [row for row, a in amounts.items() if a.by_mark["."] != a.by_mark[","]]
    if not ambiguous:
        return None
    row = ambiguous[0]
    values = amounts[row].by_mark
    if mark := rules.remembered.get("decimal"):
        largest = max(map(abs, rules.remembered.get("range", [math.inf])))
        if abs(values[mark]) <= max(10 * largest, min(map(abs, values.values()))):
            return str(mark)
    elif "," in cells[row]:
        if separator == ";":  # Spreadsheets write semicolons just where the comma is decimal.
            return ","
    else:
        in_hundreds = any(abs(a.by_mark[","]) >= 100 for a in amounts.values() if _is_plain(a))
        if not (separator == ";" or in_hundreds or _CURRENCY.search(unit or "")):
            return "."
    raise DvcosError(
        f"{where(row)}: {cells[row]!r} may be {values['.']:g} or {values[',']:g}. For the "
        f"first, set `decimal='.'` and for the second, set `decimal=','` or else write plain "
        f"numbers."
    )


def _is_plain(amount: _Amount) -> bool:
    return amount.by_mark["."] == amount.by_mark[","]


def _ends_in_a_total(numbers: Sequence[float], marked: float) -> bool:
    """Whether the last number is the sum of the others, and too large to be so by chance.

    A spreadsheet's sum also counts the `marked` codes.
    """
    if len(numbers) < 2:
        return False
    *others, last = numbers
    stands_out = abs(last) > 2 * max(map(abs, others))
    sums = sum(others), sum(others) + marked
    return stands_out and any(math.isclose(last, total, rel_tol=1e-3) for total in sums)


def _find_codes(counts: Counter[float], known: Sequence[float]) -> set[float]:
    """Returns the numbers that look like codes for no value, and lie apart from the rest.

    The ends of a `known` range count among the rest.
    """
    candidates = {x for x in counts if x.is_integer() and _CODE.fullmatch(as_text(x))}
    negative = [number for number in counts if number < 0]
    if len(negative) == 1 and counts[negative[0]] > 1:
        candidates.update(negative)
    rest = {*counts.keys() - candidates, *known}
    if len(rest) < 2:
        return set()
    low, high = min(rest), max(rest)
    far = _GAP_TO_A_CODE * (high - low)

    def lies_apart(code: float) -> bool:
        if code < 0 <= low and high != -code and _CODE.fullmatch(as_text(code)):
            return True
        return not low - far <= code <= high + far

    return set(filter(lies_apart, candidates))
