"""Keeps an encoder's vectors of a pool on disk, so that each round of labelling need not make them.

A file holds some texts' hashes and vectors, and no text. It lies in a folder that only its owner
can open. A cache that cannot be read or written costs only time.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

import numpy as np

from dvcos_jax.common.files import atomic_write, cache_folder

_DAYS_KEPT, _MOST_BYTES = 30, 2 << 30
_FAULTS = (OSError, RuntimeError, ValueError, EOFError)


def read(encoder: str, texts: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
    """Yields those of the texts that are kept under the encoder's digest, with their vectors."""
    text_of = dict(zip(_keys(texts).tolist(), texts, strict=True))
    paths: list[Path] = []
    with suppress(*_FAULTS):
        paths = sorted(_folder().glob(f"{encoder}-*.npy"))
    for path in paths:
        with suppress(*_FAULTS):
            kept = np.load(path, mmap_mode="r")
            keys = kept["key"].tolist()
            if rows := [row for row, key in enumerate(keys) if key in text_of]:
                found = [text_of[keys[row]] for row in rows]
                yield from zip(found, np.array(kept["vector"][rows]), strict=True)
                path.touch()


def write(encoder: str, texts: Sequence[str], vectors: np.ndarray) -> None:
    """Keeps the vectors, and removes the files that are old, or the oldest of too many."""
    kept = np.empty(len(texts), [("key", "<u8"), ("vector", "<f4", vectors.shape[1:])])
    kept["key"], kept["vector"] = _keys(texts), vectors
    name = f"{encoder}-{blake2b(kept['key'].tobytes(), digest_size=8).hexdigest()}.npy"
    with suppress(*_FAULTS):
        (folder := _folder()).mkdir(0o700, parents=True, exist_ok=True)
        with atomic_write(folder / name) as staged:
            np.save(staged, kept)
        room, oldest = _MOST_BYTES, time.time() - _DAYS_KEPT * 24 * 3600
        for path in sorted(folder.glob("*.npy"), key=lambda path: -path.stat().st_mtime):
            room -= (status := path.stat()).st_size
            if room < 0 or status.st_mtime < oldest:
                path.unlink()


def _folder() -> Path:
    return cache_folder() / "vectors"


def _keys(texts: Sequence[str]) -> np.ndarray:
    hashes = (blake2b(text.encode(errors="surrogatepass"), digest_size=8) for text in texts)
    return np.frombuffer(b"".join(found.digest() for found in hashes), "<u8")
