"""A model on disk: a folder with a JSON manifest and one safetensors file.

The arrays' file is named by its checksum, and the manifest names that file. A save writes the new
arrays beside the old ones and then replaces the manifest in one rename, so that whenever it stops,
the folder holds one whole model. Saves to one folder take turns under a lock. A reader takes no
lock, so that a read-only folder works, and starts again if a save overtakes it.
"""

import json
import mmap
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import save_file

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.files import LOCK_PREFIX, LockedError, as_path, lock_folder
from dvcos_jax.common.version import VERSION
from dvcos_jax.migrations.data import has_checksum

FORMAT_VERSION = 3
SIGNS_OF_DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError, SafetensorError)
MANIFEST = "manifest.json"
RUN = "run.json"  # how the model beside it was trained
MULTITASK = "multitask"  # the kind that is not document vectors
UNFINISHED = "unfinished-run"  # the folder in which a run keeps its checkpoints
VECTORS = "vectors-"  # starts the name of each folder in it that a document-vector solver made
TUNING = "tuning-"  # of each that the fine-tuning of a classifier's encoder made
SEQUENCE = "sequence-"  # and of each that its sequence network made
_LIBRARY = "dvcos_jax"
_STAGING = ".dvcos-saving-"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(@.+)?", re.ASCII)
_ARRAY_FILE = re.compile(r"dvcos-[0-9a-f]{8}\.safetensors")

Folder = str | os.PathLike[str]


class Contents(NamedTuple):
    """One whole model, as it stood in `folder` at one moment."""

    folder: Path
    fields: dict[str, Any]  # the manifest
    arrays: dict[str, np.ndarray]


def save(
    folder: Folder,
    kind: str,
    fields: Mapping[str, Any],
    arrays: Mapping[str, Any],
    amends: Contents | None = None,
) -> None:
    """Writes a model whole or not at all, and then removes what earlier saves have left.

    A save that only `amends` the folder's model keeps the record of its run.
    """
    folder = as_path(folder)
    check_destination(folder)
    with _report_write_errors(folder), lock_folder(folder, "save", wait=True):
        if amends is not None and read_manifest(folder) != amends.fields:
            raise DvcosError(f"The model in {folder} was replaced meanwhile. Run this again.")
        with tempfile.TemporaryDirectory(prefix=_STAGING, dir=folder) as staging:
            name = _stage(Path(staging), kind, fields, arrays)
            if (folder / MANIFEST).exists() and amends is None:
                (folder / RUN).unlink(missing_ok=True)
            Path(staging, "arrays").replace(folder / name)
            Path(staging, MANIFEST).replace(folder / MANIFEST)
        for path in folder.iterdir():
            if _is_from_a_save(path) and path.name != name:
                with suppress(OSError):  # Windows keeps a file while a loaded model maps it
                    shutil.rmtree(path) if path.is_dir() else path.unlink()


def load(folder: Folder) -> Contents:
    """Reads the manifest and maps the arrays, once both have passed their checksums."""
    folder = as_path(folder)
    while True:
        saved_at = _last_save(folder)
        manifest = read_manifest(folder)
        with report_damage(folder):
            _check_manifest(folder, manifest)
            try:
                return Contents(folder, manifest, map_arrays(folder / manifest["arrays"]))
            except FileNotFoundError:
                if _last_save(folder) == saved_at:
                    raise


def read_manifest(folder: Folder) -> dict[str, Any]:
    """Reads a model's manifest without checking it, or says why the folder holds no model."""
    folder = as_path(folder)
    path = folder / MANIFEST
    if path.is_file():
        with report_damage(folder):
            manifest = json.loads(path.read_bytes())
        if isinstance(manifest, dict) and manifest.get("library") == _LIBRARY:
            return manifest
    if (folder / UNFINISHED).is_dir():
        best = folder / UNFINISHED / "best"
        other = f", or use its best model so far, {best}" if best.is_dir() else ""
        raise DvcosError(f"{folder} holds an unfinished run. Repeat it to resume{other}.")
    cause = f"it has no {MANIFEST} of ours" if folder.is_dir() else "there is no such folder"
    raise DvcosError(f"{folder} is not a model: {cause}. Give a folder written by `out` or `save`.")


def kind_of(folder: Folder) -> str | None:
    """Returns the kind of model in a folder, or `None` where `load` would refuse it at once."""
    try:
        return read_manifest(folder).get("kind")
    except (DvcosError, OSError):
        return None


def is_foreign(name: Folder) -> bool:
    """Whether this is a folder in transformers' format, or is no path and reads as OWNER/NAME."""
    folder = as_path(name)
    if os.path.lexists(folder):
        return os.path.lexists(folder / "config.json") and not os.path.lexists(folder / MANIFEST)
    is_a_name = isinstance(name, str) and _HUB_NAME.fullmatch(name)
    return bool(is_a_name) and not os.path.lexists(folder.parts[0])


def is_multitask(name: Folder) -> bool:
    """Whether `load` would give a multitask model."""
    return kind_of(name) == MULTITASK or is_foreign(name)


def size_if_saved(kind: str, fields: dict[str, Any], arrays: dict[str, Any]) -> int:
    """Counts the bytes of the folder that `save` would write."""
    from tempfile import TemporaryDirectory

    with TemporaryDirectory() as folder:
        save(folder, kind, fields, arrays)
        return size_of(Path(folder))


def size_of(folder: Path) -> int:
    """Returns the bytes of the model in a folder."""
    return sum(
        (folder / name).stat().st_size for name in (MANIFEST, read_manifest(folder)["arrays"])
    )


def check_destination(folder: Folder) -> None:
    """Refuses a folder that cannot take a model, so that a long run can fail at its start."""
    folder = as_path(folder)
    with _report_write_errors(folder):
        if _is_occupied(folder):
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
        tempfile.TemporaryFile(prefix=LOCK_PREFIX, dir=existing).close()


@contextmanager
def claim_folder(folder: Folder, run: str = "run") -> Iterator[None]:
    """Keeps `folder` for one training run, and refuses at once if another run has it.

    Runs that can share a folder, as those of a search do, each give their own name as `run`.
    """
    folder = as_path(folder)
    check_destination(folder)
    with ExitStack() as stack:
        try:
            with _report_write_errors(folder):
                stack.enter_context(lock_folder(folder, run, wait=False))
        except LockedError as error:
            raise DvcosError(
                f"Another run is training into {folder}. Wait for it to end, or choose another "
                f"folder."
            ) from error
        yield


def discard_checkpoints(folder: Folder) -> None:
    """Removes an estimator's checkpoints, except those of a run that is still training."""
    folder = as_path(folder)
    unfinished = folder / UNFINISHED
    for path in [p for kind in (VECTORS, TUNING, SEQUENCE) for p in unfinished.glob(f"{kind}*")]:
        with suppress(LockedError, OSError), lock_folder(folder, path.stem, wait=False):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    with suppress(OSError):  # there is none, or another run has files in it
        unfinished.rmdir()


def header(kind: str) -> dict[str, Any]:
    """Returns the fields that open every stored form, in a folder or in a pickle."""
    return {
        "library": _LIBRARY,
        "library_version": VERSION,
        "format_version": FORMAT_VERSION,
        "kind": kind,
    }


def check_version(name: object, fields: Mapping[str, Any]) -> None:
    """Refuses a stored form that is newer than this release."""
    version = fields["format_version"]
    require(type(version) is int and version >= 1, "format_version")
    if version > FORMAT_VERSION:
        raise DvcosError(
            f"{name} was saved by dvcos_jax {fields['library_version']} in format {version}, "
            f"and version {VERSION} reads formats up to {FORMAT_VERSION}. Upgrade dvcos_jax."
        )


@contextmanager
def report_damage(folder: Folder) -> Iterator[None]:
    """Reports any fault in a stored model's contents as damage."""
    try:
        yield
    except DvcosError:
        raise
    except SIGNS_OF_DAMAGE as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise DvcosError(
            f"The model in {folder} is damaged: {str(cause).rstrip('.')}. Restore it from a copy, "
            f"or train it again."
        ) from error


@contextmanager
def as_damage() -> Iterator[None]:
    """While a stored model is interpreted, reports a setting that breaks its rule as damage too."""
    try:
        yield
    except DvcosError as error:
        raise ValueError(str(error).replace("`", "'")) from error


def require(sound: object, field: str) -> None:
    """While a stored model is interpreted, reports its `field` as damaged unless it is `sound`."""
    if not sound:
        raise ValueError(f"{field!r} in {MANIFEST} does not fit the model")


def map_arrays(path: Path) -> dict[str, np.ndarray]:
    """Checks the file against its name, and maps its arrays into memory.

    safetensors would copy them. Its file is a header's length, the JSON header, and the data. The
    file is opened once, so a save that removes it meanwhile does no harm.
    """
    with path.open("rb") as file:
        if _array_file_name(_crc(file)) != path.name:
            raise ValueError(f"{path.name} fails its checksum")
        # Copy-on-write arrays count as writable, so they fit the kernels that training compiled.
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    data = 8 + int.from_bytes(memory[:8], "little")

    def view(dtype: str, shape: list[int], data_offsets: list[int]) -> np.ndarray:
        number = f"<{dtype[0].lower()}{int(dtype[1:]) // 8}"  # from F32, I64 or U8
        return np.ndarray(shape, number, memory, data + data_offsets[0])

    return {name: view(**entry) for name, entry in json.loads(memory[8:data]).items()}


def checksum(path: Path, so_far: int = 0) -> int:
    """Returns the file's CRC-32, continued from `so_far`."""
    with path.open("rb") as file:
        return _crc(file, so_far)


def _crc(file: BinaryIO, so_far: int = 0) -> int:
    while piece := file.read(1 << 20):
        so_far = zlib.crc32(piece, so_far)
    return so_far


def _array_file_name(crc: int) -> str:
    return f"dvcos-{crc:08x}.safetensors"


def _stage(staging: Path, kind: str, fields: Mapping[str, Any], arrays: Mapping[str, Any]) -> str:
    """Writes both files through to the disk, and returns the name that the arrays must get."""
    # safetensors scrambles an array that is not contiguous.
    save_file({k: np.ascontiguousarray(v) for k, v in arrays.items()}, staging / "arrays")
    name = _array_file_name(checksum(staging / "arrays"))
    manifest = header(kind) | {"arrays": name, **fields}
    manifest = json.loads(json.dumps(manifest))  # as a reader will see it
    manifest["checksum"] = _manifest_checksum(manifest)
    (staging / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")
    shutil.copymode(staging / MANIFEST, staging / "arrays")  # safetensors ignores the umask
    for staged in ("arrays", MANIFEST):
        with (staging / staged).open("r+b") as file:
            os.fsync(file.fileno())
    return name


def _check_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    check_version(folder, manifest)
    if has_checksum(manifest) and manifest["checksum"] != _manifest_checksum(manifest):
        raise ValueError(f"{MANIFEST} has changed since it was saved")
    require(_ARRAY_FILE.fullmatch(manifest["arrays"]), "arrays")


def _manifest_checksum(manifest: Mapping[str, Any]) -> str:
    """Sums the manifest's values, so that other line ends or indentation change nothing."""
    values = {name: value for name, value in manifest.items() if name != "checksum"}
    return f"{zlib.crc32(json.dumps(values, sort_keys=True).encode()):08x}"


def _last_save(folder: Path) -> tuple[int, int] | None:
    """Returns a mark that every save changes, even a save of the same model."""
    try:
        status = (folder / MANIFEST).stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def _is_from_a_save(path: Path) -> bool:
    return path.name.startswith(_STAGING) or bool(_ARRAY_FILE.fullmatch(path.name))


def _is_occupied(folder: Path) -> bool:
    """Whether there is more at `folder` than an interrupted first save or run leaves."""
    if not folder.is_dir():
        return folder.is_symlink() or (folder.exists() and not folder.is_dir())
    return not all(
        _is_from_a_save(path) or path.name == UNFINISHED or path.name.startswith(LOCK_PREFIX)
        for path in folder.iterdir()
    )


@contextmanager
def _report_write_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise DvcosError(
            f"Cannot save a model in {folder}: {cause}. Choose a folder with room and permission."
        ) from error
