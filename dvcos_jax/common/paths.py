"""Turns the name of a file or folder, as a user gives it, into a path."""

import os
from pathlib import Path
from typing import Any

from dvcos_jax.common.errors import DvcosError


def as_path(name: str | os.PathLike[str]) -> Path:
    """Returns the path that a shell would mean: `~` is the home folder, and `./~` is not."""
    # Path would drop the dot of ./~ before it expands the tilde.
    path = Path(os.path.expanduser(name))  # noqa: PTH111
    if path.parts[:1] == ("~",):
        return path.absolute()  # so that a second call leaves it as it is
    return path


def require_apart(out: Any, source: Any, what: str) -> None:
    """Refuses an output that would replace an input, which the message calls `what`."""
    paths = [as_path(path) for path in (out, source) if path]
    if len(paths) == 2 and all(map(os.path.exists, paths)) and paths[0].samefile(paths[1]):
        raise DvcosError(f"The output {paths[0]} is {what}. Choose another name.")
