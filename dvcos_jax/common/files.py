"""Paths as users give them, files that are written whole or not at all, and locks."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from dvcos_jax.common.errors import DvcosError

LOCK_PREFIX = ".dvcos-lock-"


def as_path(name: str | os.PathLike[str]) -> Path:
    """Returns the path that a shell would mean: `~` is the home folder, and `./~` is not."""
    # Path would drop the dot of ./~ before it expands the tilde.
    path = Path(os.path.expanduser(name))  # noqa: PTH111
    if path.parts[:1] == ("~",):
        return path.absolute()  # so that a second call leaves it as it is
    return path


def cache_folder() -> Path:
    """Returns where downloads and compiled programs are kept: `DVCOS_CACHE`, or the user's own."""
    from platformdirs import user_cache_dir

    return as_path(os.environ.get("DVCOS_CACHE") or user_cache_dir("dvcos_jax"))


def require_apart(out: Any, source: Any, what: str) -> None:
    """Refuses an output that would replace an input, which the message calls `what`."""
    paths = [as_path(path) for path in (out, source) if path]
    if len(paths) == 2 and all(map(os.path.exists, paths)) and paths[0].samefile(paths[1]):
        raise DvcosError(f"The output {paths[0]} is {what}. Choose another name.")


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Gives a path to write, which takes the place of `path` if the block ends well."""
    # Unlike Path's, these raise nothing in a folder that cannot be read.
    if os.path.exists(as_path(path)) and not os.path.isfile(as_path(path)):  # noqa: PTH110, PTH113
        raise DvcosError(f"Cannot write {path}: it is not a file. Choose another name.")
    with _staging(path) as (staged, target):
        yield staged
        with staged.open("r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            staged.chmod(target.stat().st_mode)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Does `atomic_write` for a folder, which must be new or empty."""
    with _staging(path) as (staged, target):
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise DvcosError(
                f"{path} exists and is not an empty folder. Choose a new one, or remove it."
            )
        yield staged
        if target.exists():
            target.rmdir()


@contextmanager
def _staging(path: Path) -> Iterator[tuple[Path, Path]]:
    """Gives a path in a hidden folder, and the real `path`, to which it moves at the end."""
    target = Path(os.path.realpath(as_path(path)))  # through a link, not over it
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".dvcos-writing-", dir=target.parent) as folder:
            staged = Path(folder, target.name)
            yield staged, target
            staged.replace(target)
    except OSError as error:
        raise DvcosError(
            f"Cannot write {path}: {error.strerror or error}. Choose a place with room and "
            f"permission."
        ) from error


class LockedError(Exception):
    """Another process or thread holds the lock."""


@contextmanager
def lock_folder(folder: Path, name: str, *, wait: bool) -> Iterator[None]:
    """Holds the lock `name` in `folder`. Without `wait`, a taken lock raises `LockedError`.

    The folder is made if it is missing, and is removed again if the block puts nothing in it. The
    operating system frees a lock when its process ends, so a killed run leaves nothing to clean up.
    """
    from filelock import FileLock, Timeout  # A command that only reads is spared this import.

    folder = folder.absolute()
    new_folders = list(takewhile(lambda path: not path.exists(), (folder, *folder.parents)))
    path = folder / f"{LOCK_PREFIX}{name}"
    lock = FileLock(path)
    while not lock.is_locked:
        # The last holder may remove the empty folder between these two lines.
        with suppress(FileNotFoundError):
            folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=wait, poll_interval=0.01)
        except Timeout as error:
            raise LockedError from error
        except FileNotFoundError:
            if not folder.parent.exists():
                raise
    try:
        yield
    finally:
        # The file goes while we still hold it. filelock sees that a file is unlinked, and tries
        # again. Windows refuses here, and filelock removes the file there on release.
        with suppress(OSError):
            path.unlink()
        lock.release()
        with suppress(OSError):
            for made in new_folders:
                made.rmdir()
