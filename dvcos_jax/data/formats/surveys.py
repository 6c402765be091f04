"""Passes over the further rows of header in the exports of Qualtrics and SurveyMonkey.

Under the columns' names they have the questions' wording. Qualtrics' CSV then has a row of ids.
"""

import warnings

from dvcos_jax.common.errors import DvcosWarning
from dvcos_jax.data.formats import grids
from dvcos_jax.data.records import Row, is_import_id

# Qualtrics' own columns, each with what stands under its name.
_WORDINGS = {
    ("ResponseId", "Response ID"),
    ("StartDate", "Start Date"),
    ("RecordedDate", "Recorded Date"),
    ("V1", "ResponseID"),
}
_OPEN_QUESTION = "Open-Ended Response"  # in SurveyMonkey


def header_rows(header: list[str], below: list[Row]) -> int:
    """Counts how many of the two rows `below` the header belong to it, and warns of those."""
    count = max((n for n, row in enumerate(below, 1) if _are_ids(row)), default=0)
    if below and not count:
        cells = grids.names(below[0].cells)
        is_wording = not _WORDINGS.isdisjoint(zip(header, cells, strict=False))
        count = int(is_wording or _OPEN_QUESTION in cells)
    if count:
        more = ", and so is the next row" if count > 1 else ""
        message = f"{below[0].where} is part of a survey's header{more}. The answers start below."
        warnings.warn(message, DvcosWarning, stacklevel=2)
    return count


def _are_ids(row: Row) -> bool:
    filled = list(filter(None, grids.names(row.cells)))
    return bool(filled) and all(map(is_import_id, filled))
