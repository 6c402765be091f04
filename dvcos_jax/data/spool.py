"""Holds a corpus's texts. Those past the first 128 million characters wait in a temporary file."""

import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from threading import Lock
from typing import NamedTuple, overload

from dvcos_jax.common.errors import DvcosError

_IN_MEMORY = 1 << 27


class _File:
    """Stores texts in a temporary file, which has no name and goes when its last text does."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = Lock()
        self._size = 0
        weakref.finalize(self, self._file.close)

    def append(self, text: str) -> "_Place":
        size = self._file.write(text.encode(errors="surrogatepass"))
        self._file.flush()
        self._size += size
        return _Place(self, self._size - size, size)

    def read(self, start: int, size: int) -> str:
        with self._lock:
            self._file.seek(start)
            return self._file.read(size).decode(errors="surrogatepass")


class _Place(NamedTuple):
    """Locates one text in a `_File`, in bytes."""

    file: _File
    start: int
    size: int


class Spooled(Sequence[str]):
    """Acts as a list of texts, and reads those that are on disk as they are asked for."""

    def __init__(self, items: Iterable[str | _Place]) -> None:
        self._items = list(items)

    def __len__(self) -> int:
        return len(self._items)

    @overload
    def __getitem__(self, index: int) -> str: ...

    @overload
    def __getitem__(self, index: slice) -> "Spooled": ...

    def __getitem__(self, index: int | slice) -> "str | Spooled":
        found = self._items[index]
        return Spooled(found) if isinstance(found, list) else _text(found)

    def __iter__(self) -> Iterator[str]:
        return map(_text, self._items)


def kept(texts: Iterable[str]) -> Sequence[str]:
    """Reads the texts once. If they all fit in memory, the result is a list."""
    texts = iter(texts)
    held = []
    room = _IN_MEMORY
    for text in texts:
        held.append(text)
        room -= len(text)
        if room < 0:
            return Spooled([*held, *_written(texts)])
    return held


def joined(*parts: Sequence[str]) -> Sequence[str]:
    """Concatenates lists of texts, without reading those that are on disk."""
    if not any(isinstance(part, Spooled) for part in parts):
        return [text for part in parts for text in part]
    return Spooled(item for part in parts for item in getattr(part, "_items", part))


def taken(texts: Sequence[str], rows: Iterable[int]) -> Sequence[str]:
    """Selects the texts at `rows`, without reading those that are on disk."""
    if isinstance(texts, Spooled):
        return Spooled(texts._items[row] for row in rows)
    return [texts[row] for row in rows]


def _text(item: str | _Place) -> str:
    return item if isinstance(item, str) else item.file.read(item.start, item.size)


def _written(texts: Iterator[str]) -> Iterator[_Place]:
    """Writes the texts to a temporary file, and yields the place of each."""
    file = None
    for text in texts:
        try:
            file = file or _File()
            yield file.append(text)
        except OSError as error:
            raise DvcosError(
                f"Cannot keep this large corpus in {tempfile.gettempdir()}: {error.strerror}. Set "
                f"TMPDIR to a folder with room for its texts."
            ) from error
