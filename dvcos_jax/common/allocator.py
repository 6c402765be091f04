"""Tunes glibc's allocator for training."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # from malloc.h


def keep_freed_memory() -> None:
    """Stops glibc from handing freed memory back to the kernel.

    XLA allocates its scratch memory anew at each call. glibc hands blocks that large back to
    the kernel, and faulting them in again slows every training step.

    This holds for the whole process, so only programs call it. It must come before any thread
    starts, as NumPy's and pyarrow's do on import: a thread's own arena ignores it.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((_ARENA_MAX, 1), (_MMAP_MAX, 0), (_TRIM_THRESHOLD, 2**31 - 1)):
            ctypes.CDLL(None).mallopt(option, value)


def return_freed_memory() -> None:
    """Hands freed memory back to the kernel.

    glibc would keep the small blocks that one stage frees, and no large array can reuse them.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
