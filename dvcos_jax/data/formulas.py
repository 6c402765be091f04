"""Keeps a spreadsheet from running a cell of a CSV file as a formula, in a way that we can undo.

A spreadsheet runs a cell that starts with one of `=+-@`, unless an apostrophe leads.
"""

import re

_FORMULA = re.compile(r"(?!([-+]?[\d.,]+([eE][-+]?\d+)?|[-+]+)\Z)(\s*[-+=@]|[\t\r])")


def guarded(cell: str) -> str:
    """Puts an apostrophe before a cell that a spreadsheet would run as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def unguarded(cell: str) -> str:
    """Removes the apostrophe that `guarded` adds."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell
