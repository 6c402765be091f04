"""Reads a file for each text, in a folder for each class; on disk, or in a zip or tar archive."""

import io
import os
import tarfile
import weakref
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path, PurePath
from typing import Any

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data import files
from dvcos_jax.data.columns import SPLITS, Layout
from dvcos_jax.data.files import File, report_read_errors
from dvcos_jax.data.tables import MAX_CHARACTERS, Row, Table

_SYSTEM_FILES = {"__macosx", "thumbs.db", "desktop.ini"}
_TABLES = {".csv", ".tsv", ".jsonl", ".parquet", ".xlsx"}
_MOST_PACKED = 1000  # times; prose packs to about a fifth

_Opener = Callable[[], AbstractContextManager[Any]]


def list_members(path: Path) -> dict[PurePath, File] | None:
    """Returns the files of a folder or an archive by their inner paths, or else `None`."""
    with report_read_errors(str(path)):
        if path.is_dir():
            return {inner: File.at(path / inner) for inner in _walk(path) if _is_visible(inner)}
        if path.suffix.lower() == ".zip":
            openers = dict(_unzip(path))
        elif File.at(path).suffix in (".tar", ".tgz"):
            openers = dict(_untar(path))
        else:
            return None
    members = {p: File(f"{path}/{p}", opener) for p, opener in openers.items() if _is_visible(p)}
    if len({p.parts[0] for p in members}) == 1 and all(len(p.parts) > 1 for p in members):
        return {PurePath(*p.parts[1:]): file for p, file in members.items()}  # one packed folder
    return members


def read(name: str, members: dict[PurePath, File], layout: Layout) -> Table:
    """Reads each file as one text, labelled by its first folder. A file in none has no label."""
    if not members:
        raise DvcosError(f"{name} holds no files. Give a file, or a folder of class folders.")
    for inner, file in members.items():
        if len(inner.parts) > 2 and inner.parts[0].lower() in SPLITS:
            raise DvcosError(
                f"{name} holds splits, not classes. Give one of them, such as {inner.parts[0]}."
            )
        if file.suffix in _TABLES:
            raise DvcosError(
                f"{file.name} is a table, and each file in a folder is read as one text. "
                f"Give the table itself, or move it out."
            )

    def row(inner: PurePath) -> Row:
        label = inner.parts[0] if len(inner.parts) > 1 else ""
        text = files.join_row(members[inner].lines(layout.encoding), members[inner].name)
        return Row(members[inner].name, [inner.as_posix(), text, label])

    return Table("folder", name, ["id", "text", "label"], map(row, sorted(members)), fixed=True)


def _is_visible(path: PurePath) -> bool:
    return not any(part.startswith(".") or part.lower() in _SYSTEM_FILES for part in path.parts)


def _walk(top: Path) -> Iterator[PurePath]:
    """Yields the relative path of every file under `top`. A folder that cannot be read raises."""

    def fail(error: OSError) -> None:
        raise error

    for folder, _, names in os.walk(top, onerror=fail, followlinks=True):
        yield from (PurePath(folder, name).relative_to(top) for name in names)


def _unzip(path: Path) -> Iterator[tuple[PurePath, _Opener]]:
    """Yields each member with a function that opens it. The archive closes after the last."""
    archive = zipfile.ZipFile(path)

    def open_member(member: zipfile.ZipInfo) -> Any:
        # With these two methods, Python unpacks all that a block holds, however much that is.
        at_once = member.compress_type in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
        most = max(files.LONGEST_ROW, _MOST_PACKED * member.compress_size)
        if at_once and member.file_size > most:
            raise DvcosError(
                f"{path}/{member.filename} is {member.file_size:,} bytes that repeat, and the "
                f"limit for a text is {MAX_CHARACTERS:,} characters. Unpack it first."
            )
        try:
            return archive.open(member)
        except RuntimeError as error:  # a password, or a method that Python lacks
            raise DvcosError(f"Cannot read {path}: {error}. Unpack it first.") from error

    weakref.finalize(open_member, archive.close)
    for member in archive.infolist():
        if not member.is_dir():
            yield PurePath(member.filename), partial(open_member, member)


def _untar(path: Path) -> Iterator[tuple[PurePath, _Opener]]:
    """Yields each member with a function that opens it.

    A compressed archive is slow to read out of order, so all but huge members are read at once.
    """

    @contextmanager
    def open_member(member: tarfile.TarInfo) -> Iterator[Any]:
        with tarfile.open(path) as again:
            yield again.extractfile(member)

    with tarfile.open(path) as archive:
        for member in archive:
            if member.size > MAX_CHARACTERS:
                yield PurePath(member.name), partial(open_member, member)
            elif file := archive.extractfile(member):
                yield PurePath(member.name), partial(_in_memory, file.read())


def _in_memory(data: bytes) -> Any:
    return io.BufferedReader(io.BytesIO(data))
