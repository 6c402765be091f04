"""Reads from a pipe, whose next line may be long in coming, without waiting for it."""

import time
from collections.abc import Iterator
from itertools import chain, islice, takewhile
from queue import Empty, Queue
from threading import Thread
from typing import Any, TypeVar

Item = TypeVar("Item")
_PATIENCE = 0.5  # seconds, for the lines that tell how a pipe is laid out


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


def take_ready(items: Iterator[Item], count: int) -> tuple[list[Item], Iterator[Item]]:
    """Returns those of the next `count` items that come within a moment, and all the later ones."""
    coming = with_ticks(islice(items, count), _PATIENCE)
    ready: list[Any] = list(takewhile(lambda item: item is not None, coming))
    return ready, chain((item for item in coming if item is not None), items)
