"""Reads a list that a program has printed into a cell."""

import ast
import re
from typing import Any

QUOTED = r"'(?:[^'\\]|\\.)*'" + r'|"(?:[^"\\]|\\.)*"'
_ITEM = rf"{QUOTED}|-?\d+(?:\.\d*)?"
_STRINGS = rf"(?:(?:{QUOTED})(?:[\s,]+|(?=[)}}])))*"
_WRITTEN_LIST = re.compile(
    rf"\[\s*(?:(?:{_ITEM})(?:[\s,]+|(?=\])))*\]|\({_STRINGS}\)|\{{{_STRINGS}\}}|set\(\)"
)


def written_list(value: Any) -> list[Any] | None:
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
