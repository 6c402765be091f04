"""The error and the warning that a user can act on, and how messages quote users' text.

Control characters are shown as escapes, so that no terminal acts on them.
"""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any, TextIO

# Control codes, the marks that reverse the direction of a line, and what XML has no place for.
_CONTROLS = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


class _Message(Exception):
    """Gives its message as one line of plain text, whatever users' names and labels it quotes."""

    def __str__(self) -> str:
        return escape_line(super().__str__())


class DvcosError(_Message, ValueError):
    """Bad input, a bad setting or a failed run. The message names the cause and the remedy."""


class DivergedError(DvcosError):
    """Training failed for its settings, which a search over settings can note and pass by."""


class DvcosWarning(_Message, UserWarning):
    """Something that the run worked around, and that the user should know of."""


class RestartWarning(DvcosWarning):
    """A folder holds an unfinished run that this one cannot resume."""


@contextmanager
def prefix_errors(place: str) -> Iterator[None]:
    """Puts `place` before the message of any `DvcosError` that is raised inside."""
    try:
        yield
    except DvcosError as error:
        raise DvcosError(f"{place}: {error}") from error


def listed(items: Sequence[object], most: int = 10) -> str:
    """Lists the first few items for a message, and counts the rest."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(repr, items[:most])) + more


def function_name(function: object) -> str:
    """Names a user's function for a message, or for a saved model, which holds no code."""
    return getattr(function, "__qualname__", type(function).__name__)


def escape(text: str) -> str:
    r"""Writes each control character as JSON would, but for tabs and line feeds.

    >>> print(escape("\x1b[2J café"))
    \u001b[2J café
    """
    return _CONTROLS.sub(lambda control: f"\\u{ord(control[0]):04x}", text)


def escape_line(text: str) -> str:
    """Escapes line feeds too, for a message that is one line."""
    return escape(text).replace("\n", "\\n")


@contextmanager
def escaping_stdout() -> Iterator[None]:
    """Escapes all that is printed to a terminal. A file or a pipe gets the data as it is."""
    is_terminal = sys.stdout is not None and sys.stdout.isatty()
    with redirect_stdout(_Escaping(sys.stdout) if is_terminal else sys.stdout):
        yield


class _Escaping:
    """Wraps a stream so that all text passes through `escape`."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(escape(text))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self._stream.writelines(map(escape, lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
