"""Opens a file, a pipe or an archive's member, compressed or not, as bytes or as lines of text.

A small compressed file can hold a line that would fill the memory, so readers count as they read,
and refuse a text that is far too long before all of it has been read.
"""

import bz2
import codecs
import gzip
import io
import lzma
import sys
import tarfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import chain, islice, takewhile
from pathlib import Path, PurePath
from queue import Empty, Queue
from threading import Thread
from typing import Any, TextIO, TypeVar

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.files import as_path
from dvcos_jax.data.tables import MAX_CHARACTERS

STANDARD_INPUT = "-"
_DECOMPRESS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_FAULTS = (OSError, EOFError, lzma.LZMAError, zlib.error, tarfile.TarError, zipfile.BadZipFile)
# A decoder fails a whole buffer at once. Marking the bad bytes instead lets us name their line.
_BAD_BYTES = "\udcff"
codecs.register_error("dvcos_mark", lambda error: (_BAD_BYTES, error.end))  # type: ignore[attr-defined]
# A row has its other cells too, and its quotes may be doubled.
LONGEST_ROW = 2 * MAX_CHARACTERS
PIECE = 1 << 20  # how much of a long line is read at a time
_PATIENCE = 0.5  # seconds, for the lines that tell how a pipe is laid out

Item = TypeVar("Item")


@dataclass(frozen=True)
class File:
    """Opens a file on disk, a file in an archive, or a pipe.

    A pipe is `live`: it opens only once, and its next line may be long in coming. It is
    `prompt` too if each line should be answered as it comes.
    """

    name: str
    opener: Callable[[], AbstractContextManager[Any]]
    live: bool = False
    prompt: bool = False

    @classmethod
    def at(cls, path: str | Path) -> "File":
        """Returns the file at a path, or standard input for `-`. Nothing is opened yet."""
        if path == STANDARD_INPUT:
            return cls("standard input", _open_standard_input, live=True)
        return cls(str(path), lambda: as_path(path).open("rb"), live=_is_pipe(as_path(path)))

    @property
    def suffix(self) -> str:
        """Returns the suffix that tells the format: `.csv` for `a.CSV.gz`."""
        path = PurePath(self.name.lower())
        return (path.with_suffix("") if path.suffix in _DECOMPRESS else path).suffix

    @contextmanager
    def open(self) -> Iterator[Any]:
        """Opens the file as a stream of decompressed bytes."""
        decompress = _DECOMPRESS.get(PurePath(self.name.lower()).suffix, nullcontext)
        with report_read_errors(self.name), self.opener() as raw, decompress(raw) as stream:
            yield stream

    def lines(self, encoding: str | None) -> Iterator[str]:
        """Yields the lines with their ends, decoded from `encoding`.

        The default is UTF-8, or UTF-16 after its byte order mark, as in Excel's Unicode text. The
        mark of UTF-8 wins over `encoding`, which may be meant for another file of the run.
        """
        with self.open() as stream:
            utf16 = stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            if encoding is None or stream.peek(3).startswith(codecs.BOM_UTF8):
                encoding = "utf-16" if utf16 else "utf-8"
            try:
                text = io.TextIOWrapper(stream, encoding, "dvcos_mark", newline="")
            except LookupError as error:
                message = f"`encoding={encoding!r}` is unknown. Try utf-8 or cp1252."
                raise DvcosError(message) from error
            number = 0
            with text:
                try:
                    while line := text.readline(PIECE):
                        if len(line) == PIECE:
                            line = _read_long_line(line, text, f"{self.name}, line {number + 1}")
                        if _BAD_BYTES in line or (number == 0 and "\0" in line.rstrip("\0\r\n")):
                            raise UnicodeError
                        number += 1
                        # Files joined end to end keep each one's mark.
                        yield line.removeprefix("\N{BYTE ORDER MARK}")
                except UnicodeError as error:
                    raise DvcosError(
                        f"{self.name}, line {number + 1}: the text is not {encoding}. Save the "
                        f"file as UTF-8, or name its encoding, as in `encoding='cp1252'`. A "
                        f"workbook or a compressed file needs its suffix, as in .xlsx or .gz."
                    ) from error

    def look_ahead(self, items: Iterator[Item], count: int) -> tuple[list[Item], Iterator[Item]]:
        """Returns the next `count` lines or rows, and the rest. A `prompt` pipe may give fewer."""
        if not self.prompt:
            return list(islice(items, count)), items
        coming = with_ticks(islice(items, count), _PATIENCE)
        ready: list[Any] = list(takewhile(lambda item: item is not None, coming))
        return ready, chain((item for item in coming if item is not None), items)


def _read_long_line(start: str, text: TextIO, where: str) -> str:
    """Reads the rest of a long line a piece at a time, so that an endless one is refused."""

    def pieces() -> Iterator[str]:
        yield (piece := start)
        # A piece may end between the two halves of a Windows line end, so a return is no end.
        while len(piece) == PIECE and not piece.endswith("\n"):
            yield (piece := text.readline(PIECE))

    is_json = start.lstrip("\N{BYTE ORDER MARK} \t").startswith(("{", "["))
    return join_row(pieces(), where, is_json)


@contextmanager
def report_read_errors(name: str) -> Iterator[None]:
    """Turns a fault in reading or unpacking the file `name` into a `DvcosError`."""
    try:
        yield
    except _FAULTS as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0].rstrip(":")
        raise DvcosError(
            f"Cannot read {name}: {cause}. Check its name, and that it is whole."
        ) from error


def _open_standard_input() -> AbstractContextManager[Any]:
    """Opens standard input with a reader of our own.

    A thread may still wait in the reader when the command ends, and Python aborts if it finds one
    waiting in `sys.stdin`.
    """
    try:
        return open(sys.stdin.fileno(), "rb", closefd=False)
    except io.UnsupportedOperation:  # A program has put an object of its own there.
        return nullcontext(sys.stdin.buffer)


def _is_pipe(path: Path) -> bool:
    """Whether the path is a pipe, as /dev/stdin and a shell's <(command) are."""
    with report_read_errors(str(path)):
        return path.is_fifo()


def check_row(characters: int, where: str) -> None:
    """Refuses a row of which so many characters have been read, if that is too many."""
    if characters > LONGEST_ROW:
        raise DvcosError(
            f"{where}: a text there is longer than the limit of {MAX_CHARACTERS:,} characters. "
            f"Split it into several texts."
        )


def join_row(pieces: Iterable[str], where: str, json: bool = False) -> str:
    """Joins the pieces of one row. JSON may be a whole table, so only its strings are limited."""
    whole = io.StringIO(newline="")
    characters = 0
    for piece in pieces:
        if json and piece.count('"') > piece.count('\\"'):  # A string starts or ends here.
            characters = 0
        else:
            characters += len(piece) - (5 * piece.count("\\u") if json else 0)
        check_row(characters, where)
        whole.write(piece)
    return whole.getvalue()


def check_bytes(size: int, where: str) -> None:
    """Refuses a cell of so many bytes, if even the widest characters could not fill them."""
    check_row(size // 2, where)  # four bytes to a character, and a row is twice a text


def with_ticks(items: Iterator[Item], seconds: float) -> Iterator[Item | None]:
    """Yields the items, and `None` each time that `seconds` pass, however quickly the rest come."""
    queue: Queue[Item | Exception] = Queue(256)

    def fill() -> None:
        try:
            while True:
                queue.put(next(items))
        except Exception as error:  # StopIteration too, which tells the reader of the end
            queue.put(error)

    Thread(target=fill, daemon=True).start()
    while True:
        tick = time.monotonic() + seconds
        while (left := tick - time.monotonic()) > 0:
            try:
                item = queue.get(timeout=left)
            except Empty:
                break
            if isinstance(item, StopIteration):
                return
            if isinstance(item, Exception):
                raise item
            yield item
        yield None
