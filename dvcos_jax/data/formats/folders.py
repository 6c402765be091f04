"""Reads a file for each text, in a folder for each class; on disk, or in a zip or tar archive."""

import io
import os
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePath

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.files import File, reading
from dvcos_jax.data.layout import Layout
from dvcos_jax.data.records import Row, Table

_SYSTEM_FILES = {"__macosx", "thumbs.db", "desktop.ini"}
_SPLITS = {"train", "test", "dev", "val", "valid", "validation"}
_TABLES = {".csv", ".tsv", ".jsonl", ".parquet", ".xlsx"}


def members(path: Path) -> dict[PurePath, File] | None:
    """Returns the files of a folder or an archive by their inner paths, or else `None`."""
    with reading(str(path)):
        if path.is_dir():
            return {inner: File.at(path / inner) for inner in _walk(path) if _is_visible(inner)}
        if path.suffix.lower() == ".zip":
            contents = dict(_unzip(path))
        elif File.at(path).suffix in (".tar", ".tgz"):
            contents = dict(_untar(path))
        else:
            return None
    files = {p: _in_memory(f"{path}/{p}", data) for p, data in contents.items() if _is_visible(p)}
    if len({p.parts[0] for p in files}) == 1 and all(len(p.parts) > 1 for p in files):
        return {PurePath(*p.parts[1:]): file for p, file in files.items()}  # one packed folder
    return files


def read(name: str, files: dict[PurePath, File], layout: Layout) -> Table:
    """Reads each file as one text, labelled by its first folder. A file in none has no label."""
    if not files:
        raise DvcosError(f"{name} holds no files. Give a file, or a folder of class folders.")
    for inner, file in files.items():
        if len(inner.parts) > 2 and inner.parts[0].lower() in _SPLITS:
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
        text = "".join(files[inner].lines(layout.encoding))
        return Row(files[inner].name, [inner.as_posix(), text, label])

    return Table("folder", name, ["id", "text", "label"], map(row, sorted(files)), fixed=True)


def _is_visible(path: PurePath) -> bool:
    return not any(part.startswith(".") or part.lower() in _SYSTEM_FILES for part in path.parts)


def _walk(top: Path) -> Iterator[PurePath]:
    """Yields the relative path of every file under `top`. A folder that cannot be read raises."""

    def fail(error: OSError) -> None:
        raise error

    for folder, _, names in os.walk(top, onerror=fail, followlinks=True):
        yield from (PurePath(folder, name).relative_to(top) for name in names)


def _unzip(path: Path) -> Iterator[tuple[PurePath, bytes]]:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            try:
                if not member.is_dir():
                    yield PurePath(member.filename), archive.read(member)
            except RuntimeError as error:  # a password, or a method that Python lacks
                raise DvcosError(f"Cannot read {path}: {error}. Unpack it first.") from error


def _untar(path: Path) -> Iterator[tuple[PurePath, bytes]]:
    with tarfile.open(path) as archive:
        for member in archive:
            if file := archive.extractfile(member):
                yield PurePath(member.name), file.read()


def _in_memory(name: str, data: bytes) -> File:
    return File(name, lambda: io.BufferedReader(io.BytesIO(data)))
