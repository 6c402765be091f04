"""The error and the warning that a user can act on."""

from collections.abc import Sequence

from dvcos_jax.common.terminal import escape_line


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


def listed(items: Sequence[object], most: int = 10) -> str:
    """Lists the first few items for a message, and counts the rest."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(repr, items[:most])) + more


def function_name(function: object) -> str:
    """Names a user's function for a message, or for a saved model, which holds no code."""
    return getattr(function, "__qualname__", type(function).__name__)
