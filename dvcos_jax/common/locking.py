"""Locks that keep two processes, or two threads, from writing to one place.

The operating system frees a lock when its process ends, so a killed run leaves nothing to clean up.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

LOCK_PREFIX = ".dvcos-lock-"


class LockedError(Exception):
    """Another process or thread holds the lock."""


@contextmanager
def locked(folder: Path, name: str, *, wait: bool) -> Iterator[None]:
    """Holds the lock `name` in `folder`. Without `wait`, a taken lock raises `LockedError`.

    The folder is made if it is missing, and is removed again if the block puts nothing in it.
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
