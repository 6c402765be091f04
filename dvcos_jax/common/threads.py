"""Plain threads, for work that releases the interpreter's lock."""

from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

from joblib import cpu_count

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def cores() -> int:
    """Counts the cores that this process may use, within its affinity and its container's quota."""
    return int(cpu_count())


def thread_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Maps on every core, and keeps the order. An error or Ctrl-C cancels the items not begun."""
    if isinstance(items, Sized) and len(items) == 1:  # A thread would cost more than a small job.
        return list(map(function, items))
    with ThreadPoolExecutor(cores()) as pool:
        return list(pool.map(function, items))


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keeps each matrix product on one thread, so that it rounds alike on any number of cores.

    Our own threads share out the work instead.
    """
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        yield
