"""The machine's cores and memory: threads for work that releases the GIL, and checks of size.

Libraries are imported where they are used, so that `dvcos --help` does not wait for them.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from threading import Thread
from typing import TypeVar

from dvcos_jax.common.errors import DvcosError

Item = TypeVar("Item")
Result = TypeVar("Result")
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
# XLA has no class for this fault, on a CPU or on an accelerator. Python has none for a thread.
_EXHAUSTED = ("resource_exhausted", "out of memory", "bad_alloc", "can't start new thread")


@cache
def cores() -> int:
    """Counts the cores that this process may use, within its affinity and its container's quota."""
    from joblib import cpu_count

    return int(cpu_count())


def thread_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Maps on every core, and keeps the order. An error or Ctrl-C cancels the items not begun."""
    if isinstance(items, Sized) and len(items) == 1:  # A thread would cost more than a small job.
        return list(map(function, items))
    with ThreadPoolExecutor(cores()) as pool:
        return list(pool.map(function, items))


def thread_stream(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Does `thread_map`, but only a few items ahead of the reader, which saves memory."""
    if isinstance(items, Sized) and len(items) == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(cores()) as pool:
        begun: deque[Future[Result]] = deque()
        for item in items:
            begun.append(pool.submit(function, item))
            if len(begun) > 2 * cores():
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()


def in_background(work: Callable[[], Result]) -> Callable[[], Result]:
    """Starts the work, and returns a function that waits for it. Ctrl-C does not wait for it."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future.result


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keeps each matrix product on one thread, so that it rounds alike on any number of cores.

    Our own threads share out the work instead.
    """
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        yield


def require_memory(size: float, purpose: str, remedy: str) -> None:
    """Refuses work of `size` bytes that will not fit. The message names its purpose and remedy."""
    free = available_memory()
    if size > free:
        raise DvcosError(
            f"{purpose} needs about {size / 2**30:,.1f} GiB of memory, "
            f"and {free / 2**30:,.1f} GiB is free. {remedy}"
        )


@contextmanager
def explain_out_of_memory(remedy: str) -> Iterator[None]:
    """Reports that memory ran out in spite of the estimates, with the settings to lower."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        if isinstance(error, DvcosError) or not is_out_of_memory(error):
            raise
        raise DvcosError(f"Out of memory. {remedy}") from error


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in _EXHAUSTED)


def available_memory() -> float:
    """Returns the free bytes of the machine, or of its container if that has fewer."""
    import psutil

    in_container = _container_limit() - psutil.Process().memory_info().rss
    return min(psutil.virtual_memory().available, in_container)


def total_memory() -> float:
    """Returns all the bytes of the machine, or of its container if that has fewer."""
    import psutil

    return min(psutil.virtual_memory().total, _container_limit())


def _container_limit() -> float:
    try:
        return int(_CONTAINER_LIMIT.read_text())
    except (OSError, ValueError):  # no container, or one whose limit reads "max"
        return math.inf
