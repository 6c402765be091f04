"""Refuses a file's text that is far too long, before all of it has been read.

A small compressed file can hold a line that would fill the memory, so readers count as they read.
"""

import io
from collections.abc import Iterable

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.inputs import MAX_CHARACTERS

# A row has its other cells too, and its quotes may be doubled.
LONGEST_ROW = 2 * MAX_CHARACTERS
PIECE = 1 << 20  # how much of a long line is read at a time


def check_row(characters: int, where: str) -> None:
    """Refuses a row of which so many characters have been read, if that is too many."""
    if characters > LONGEST_ROW:
        raise DvcosError(
            f"{where}: a text there is longer than the limit of {MAX_CHARACTERS:,} characters. "
            f"Split it into several texts."
        )


def join_row(pieces: Iterable[str], where: str, json: bool = False) -> str:
    """Joins the pieces of one row. JSON may be a whole table, so only its strings are limited."""
    whole = io.StringIO(newline="")
    characters = 0
    for piece in pieces:
        if json and piece.count('"') > piece.count('\\"'):  # A string starts or ends here.
            characters = 0
        else:
            characters += len(piece) - (5 * piece.count("\\u") if json else 0)
        check_row(characters, where)
        whole.write(piece)
    return whole.getvalue()


def check_bytes(size: int, where: str) -> None:
    """Refuses a cell of so many bytes, if even the widest characters could not fill them."""
    check_row(size // 2, where)  # four bytes to a character, and a row is twice a text
