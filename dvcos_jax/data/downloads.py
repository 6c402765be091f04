"""Finds a benchmark's file: in `DVCOS_DATA`, in the cache, or at its official source."""

import hashlib
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.progress import say


@dataclass(frozen=True)
class Source:
    """Describes an official download, and names the repacked copies that `DVCOS_DATA` may hold.

    A file is known by its `sha256`, or failing that, by the id that git gives it, its `git_blob`.
    """

    name: str
    url: str
    sha256: str | None
    copies: tuple[str, ...] = ()
    git_blob: str | None = None


def locate(source: Source) -> Path:
    """Returns the file's path. A download is checked against its hash and cached."""
    if folder := os.environ.get("DVCOS_DATA"):
        for name in (source.name, *source.copies):
            if (path := Path(folder, name).expanduser()).is_file():
                return path

    return _download(source, folder)


def _download(source: Source, folder: str | None) -> Path:
    """Returns the cached file, fetching it if need be. `folder` is `DVCOS_DATA`, for messages."""
    import pooch

    cache = Path(os.environ.get("DVCOS_CACHE") or pooch.os_cache("dvcos_jax")).expanduser()
    looked = f"DVCOS_DATA ({folder}) does not hold it" if folder else "DVCOS_DATA is not set"
    remedy = (
        f"Download {source.url} yourself and put it in {cache}, or in a folder named by DVCOS_DATA."
    )
    download = pooch.HTTPDownloader(progressbar=sys.stderr.isatty())
    try:
        if source.git_blob:
            return _retrieve_blob(source, cache / source.name, download)
        known_hash = f"sha256:{source.sha256}"
        return Path(pooch.retrieve(source.url, known_hash, source.name, cache, downloader=download))
    except OSError as error:
        raise DvcosError(
            f"Cannot get {source.name}: {looked}, and the download failed "
            f"({error.strerror or type(error).__name__}). {remedy}"
        ) from error
    except ValueError as error:
        expected = f"git id {source.git_blob}" if source.git_blob else f"SHA-256 {source.sha256}"
        raise DvcosError(
            f"The download of {source.name} does not have the {expected}, so it was discarded. "
            f"{remedy}"
        ) from error


def _retrieve_blob(source: Source, path: Path, download: Callable[..., object]) -> Path:
    """Does what `pooch.retrieve` does, for a kind of hash that pooch lacks."""
    if path.is_file() and _git_blob(path) == source.git_blob:
        return path
    say(f"Downloading {source.url} to {path}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent) as staging:
        staged = Path(staging, path.name)
        download(source.url, str(staged), None)
        if _git_blob(staged) != source.git_blob:
            raise ValueError(source.url)
        return staged.replace(path)


def _git_blob(path: Path) -> str:
    """Returns what `git hash-object` prints for the file."""
    content = path.read_bytes()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
