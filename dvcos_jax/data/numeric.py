"""Reads a column of labels as numbers, with either decimal mark."""

import math
import re
import warnings
from collections.abc import Sequence

from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.data.records import Row

_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def read_numbers(rows: Sequence[Row], labels: Sequence[str], separator: str | None) -> list[float]:
    """Parses each row's label, and refuses one that is no number. `separator` is the file's."""
    mark = "," if _has_decimal_commas(labels, separator) else "."
    dotted = [(row, text) for row, text in zip(rows, labels, strict=True) if "." in text]
    if (
        separator == ";"
        and dotted
        and all(_THOUSANDS.fullmatch(t.replace(".", ",")) for _, t in dotted)
    ):
        row, text = dotted[0]
        message = (
            f"{row.where}: {text} is read as a decimal. If its dot marks thousands, remove those."
        )
        warnings.warn(message, DvcosWarning, stacklevel=2)
    numbers = [_number(row, text, mark) for row, text in zip(rows, labels, strict=True)]
    if _ends_in_a_total(numbers):
        message = (
            f"{rows[-1].where}: {labels[-1]} is the sum of the numbers above it. If this row is a "
            f"spreadsheet's total, remove it, because it is read as one more example."
        )
        warnings.warn(message, DvcosWarning, stacklevel=2)
    return numbers


def _ends_in_a_total(numbers: Sequence[float]) -> bool:
    """Whether the last number is the sum of the others, and too large to be so by chance."""
    if len(numbers) < 2:
        return False
    *others, last = numbers
    stands_out = abs(last) > 2 * max(map(abs, others))
    return stands_out and math.isclose(last, sum(others), rel_tol=1e-3)


def _has_decimal_commas(scores: Sequence[str], separator: str | None) -> bool:
    """Whether the commas in a column of scores can only be decimal commas.

    Alone, 1,250 could be either. A spreadsheet puts semicolons between fields just where the comma
    is decimal, so those settle it too.
    """
    with_comma = list(filter(_DECIMAL_COMMA.fullmatch, scores))
    if not with_comma or any("." in score for score in scores):
        return False
    return separator == ";" or not all(map(_THOUSANDS.fullmatch, with_comma))


def _number(row: Row, text: str, decimal_mark: str) -> float:
    try:
        score = float(text.replace(decimal_mark, "."))
    except ValueError:
        score = math.nan
    if not math.isfinite(score) or "_" in text:
        raise DvcosError(
            f"{row.where}: the score {text!r:.40} is not a number. Write every score with one "
            f"decimal mark and no thousands, as in 1250.5, or name another column with --label. "
            f"If it marks an unlabelled row, pass it as --missing-label."
        )
    return score
