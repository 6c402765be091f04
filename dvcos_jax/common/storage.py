"""A model on disk: a folder with a JSON manifest and one safetensors file.

The arrays' file is named by its checksum, and the manifest names that file. A save writes the new
arrays beside the old ones and then replaces the manifest in one rename, so that whenever it stops,
the folder holds one whole model.
"""

import json
import mmap
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import save_file

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.version import VERSION

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
MULTITASK = "multitask"  # the kind that is not document vectors
UNFINISHED = "unfinished-run"  # the folder in which a run keeps its checkpoints
VECTORS = "vectors-"  # starts the name of each folder in it that a document-vector solver made
_LIBRARY = "dvcos_jax"
_ARRAYS = re.compile(r"dvcos-[0-9a-f]{8}\.safetensors")
_STAGING = ".dvcos-saving-"
_KINDS_OF_NUMBER = {"F": "f", "I": "i", "U": "u"}

Folder = str | os.PathLike[str]


def check_destination(folder: Folder) -> None:
    """Refuses a folder that cannot take a model, so that a long run can fail at its start."""
    folder = Path(folder)
    with _writing(folder):
        if os.path.lexists(folder) and not (folder.is_dir() and _is_empty(folder)):
            try:
                read_manifest(folder)
            except DvcosError as error:
                raise DvcosError(
                    f"{folder} exists and is not a whole model, so it will not be replaced. "
                    f"Choose a new or empty folder, or remove this one yourself."
                ) from error
        existing = next(
            path for path in (folder, *folder.absolute().parents) if os.path.lexists(path)
        )
        tempfile.TemporaryFile(dir=existing).close()


def save(folder: Folder, kind: str, fields: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
    folder = Path(folder)
    check_destination(folder)
    with _writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(prefix=_STAGING, dir=folder))
        try:
            # safetensors scrambles an array that is not contiguous.
            save_file({k: np.ascontiguousarray(v) for k, v in arrays.items()}, staging / "arrays")
            name = _name_by_checksum(staging / "arrays")
            header = {
                "library": _LIBRARY,
                "library_version": VERSION,
                "format_version": FORMAT_VERSION,
                "kind": kind,
                "arrays": name,
            }
            (staging / MANIFEST).write_text(json.dumps({**header, **fields}, indent=1) + "\n")
            shutil.copymode(staging / MANIFEST, staging / "arrays")  # safetensors ignores the umask
            for staged, final in (("arrays", name), (MANIFEST, MANIFEST)):
                with (staging / staged).open("r+b") as file:
                    os.fsync(file.fileno())
                (staging / staged).replace(folder / final)
        finally:
            shutil.rmtree(staging)
        for path in folder.iterdir():
            if _is_ours(path) and path.name != name:
                with suppress(OSError):  # Windows keeps a file while a loaded model maps it
                    shutil.rmtree(path) if path.is_dir() else path.unlink()


def discard_vector_checkpoints(folder: Folder) -> None:
    for path in Path(folder, UNFINISHED).glob(f"{VECTORS}*"):
        shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):  # there is none, or a multitask run has files in it
        Path(folder, UNFINISHED).rmdir()


def load(folder: Folder) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The manifest and the arrays, which map their file once it has passed its checksum."""
    folder = Path(folder)
    manifest = read_manifest(folder)
    with interpreting(folder):
        if manifest["format_version"] > FORMAT_VERSION:
            raise DvcosError(
                f"{folder} was saved by dvcos_jax {manifest['library_version']} in format "
                f"{manifest['format_version']}, and version {VERSION} reads formats up to "
                f"{FORMAT_VERSION}. Upgrade dvcos_jax."
            )
        path = folder / manifest["arrays"]
        if _name_by_checksum(path) != manifest["arrays"]:
            raise ValueError(f"{path.name} fails its checksum")
        return manifest, _map_arrays(path)


@contextmanager
def interpreting(folder: Folder) -> Iterator[None]:
    """Reports any fault in a stored model's contents as damage."""
    try:
        yield
    except DvcosError:
        raise
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise DvcosError(
            f"The model in {folder} is damaged: {cause}. Restore it from a copy, or train it again."
        ) from error


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    if path.is_file():
        with interpreting(folder):
            manifest = json.loads(path.read_bytes())
        if isinstance(manifest, dict) and manifest.get("library") == _LIBRARY:
            return manifest
    if (folder / UNFINISHED).is_dir():
        best = folder / UNFINISHED / "best"
        other = f", or use its best model so far, {best}" * best.is_dir()
        raise DvcosError(f"{folder} holds an unfinished run. Repeat it to resume{other}.")
    cause = f"it has no {MANIFEST} of ours" if folder.is_dir() else "there is no such folder"
    raise DvcosError(f"{folder} is not a model: {cause}. Give a folder written by --out or `save`.")


def kind_of(folder: Folder) -> str | None:
    """None for anything that `load` would refuse at once."""
    try:
        return read_manifest(Path(folder)).get("kind")
    except (DvcosError, OSError):
        return None


def _map_arrays(path: Path) -> dict[str, np.ndarray]:
    """safetensors would copy them. Its file is a header's length, the JSON header, and the data."""
    with path.open("rb") as file:
        # Copy-on-write arrays count as writable, so they fit the kernels that training compiled.
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    data = 8 + int.from_bytes(memory[:8], "little")

    def view(dtype: str, shape: list[int], data_offsets: list[int]) -> np.ndarray:
        number = f"<{_KINDS_OF_NUMBER[dtype[0]]}{int(dtype[1:]) // 8}"
        return np.ndarray(shape, number, memory, data + data_offsets[0])

    return {name: view(**entry) for name, entry in json.loads(memory[8:data]).items()}


def checksum(path: Path, so_far: int = 0) -> int:
    with path.open("rb") as file:
        while piece := file.read(1 << 20):
            so_far = zlib.crc32(piece, so_far)
    return so_far


def _name_by_checksum(path: Path) -> str:
    return f"dvcos-{checksum(path):08x}.safetensors"


def _is_ours(path: Path) -> bool:
    return path.name.startswith(_STAGING) or bool(_ARRAYS.fullmatch(path.name))


def _is_empty(folder: Path) -> bool:
    """Apart from what an interrupted first save or run leaves."""
    return all(_is_ours(path) or path.name == UNFINISHED for path in folder.iterdir())


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise DvcosError(
            f"Cannot save a model in {folder}: {cause}. Choose a folder with room and permission."
        ) from error
