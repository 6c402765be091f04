"""Writes a file whole, or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.paths import as_path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to write, which takes the place of `path` if the block ends well."""
    target = Path(os.path.realpath(as_path(path)))  # through a link, not over it
    try:
        if target.exists() and not target.is_file():
            raise DvcosError(f"Cannot write {path}: it is not a file. Choose another name.")
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".dvcos-writing-", dir=target.parent) as folder:
            staged = Path(folder, target.name)
            yield staged
            with staged.open("r+b") as file:
                os.fsync(file.fileno())
            if target.exists():
                staged.chmod(target.stat().st_mode)
            staged.replace(target)
    except OSError as error:
        raise DvcosError(
            f"Cannot write {path}: {error.strerror or error}. Choose a place with room and "
            f"permission."
        ) from error
