"""Refuses work that will not fit in memory before it starts, and explains a shortage after."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from dvcos_jax.common.errors import DvcosError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
# XLA has no class for this fault, on a CPU or on an accelerator. Python has none for a thread.
_EXHAUSTED = ("resource_exhausted", "out of memory", "bad_alloc", "can't start new thread")


def require_memory(size: float, purpose: str, remedy: str) -> None:
    """Refuses work of `size` bytes that will not fit. The message names its purpose and remedy."""
    free = available_memory()
    if size > free:
        raise DvcosError(
            f"{purpose} needs about {size / 2**30:,.1f} GiB of memory, "
            f"and {free / 2**30:,.1f} GiB is free. {remedy}"
        )


@contextmanager
def explaining_exhaustion(remedy: str) -> Iterator[None]:
    """Reports that memory ran out in spite of the estimates, with the settings to lower."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        if isinstance(error, DvcosError) or not is_exhaustion(error):
            raise
        raise DvcosError(f"Out of memory. {remedy}") from error


def is_exhaustion(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in _EXHAUSTED)


def available_memory() -> int:
    """Returns the free bytes of the machine, or of its container if that has fewer."""
    free = psutil.virtual_memory().available
    try:
        return min(free, int(_CONTAINER_LIMIT.read_text()) - psutil.Process().memory_info().rss)
    except (OSError, ValueError):  # no container, or one whose limit reads "max"
        return free
