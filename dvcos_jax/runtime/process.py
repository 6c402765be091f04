"""The running process: its peers under `jax.distributed`, its forks, and its memory's tuning.

Only the first of a run's processes touches the run's folder. `import dvcos_jax` imports this
module, so whatever is slow to import is imported where it is used.
"""

import gc
import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from dvcos_jax.common.errors import DvcosError

_PIECE = 1 << 25  # bytes of a file that are sent at a time
_OBJECTS_BETWEEN_SEARCHES = 100_000
_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # from malloc.h
_processes_that_ran_jax: set[int] = set()


def is_distributed() -> bool:
    """Whether this process has joined others."""
    jax = sys.modules.get("jax")
    return jax is not None and jax.distributed.is_initialized() and jax.process_count() > 1


def is_first() -> bool:
    """Whether this is process 0, as a lone process is."""
    return not is_distributed() or _process_id() == 0


def broadcast(value: Any, source: int = 0) -> Any:
    """Gives every process the first one's value, which must be JSON. All must call this."""
    return (
        json.loads(_broadcast_bytes(json.dumps(value).encode(), source))
        if is_distributed()
        else value
    )


def require_same(identity: Mapping[str, Any]) -> None:
    """Refuses processes that differ in their run. They would hang, or train a wrong model."""
    if not is_distributed():
        return
    first, *others = (broadcast(identity, p) for p in range(sys.modules["jax"].process_count()))
    for number, other in enumerate(others, 1):
        if changed := [name for name in first | other if other.get(name) != first.get(name)]:
            raise DvcosError(
                f"Processes 0 and {number} differ in their {', '.join(changed)}. Give every "
                f"process the same data, settings and seed."
            )


@contextmanager
def mirror_folder(folder: Path) -> Iterator[Path]:
    """Gives the first process the folder itself, and each other one a temporary copy of it.

    So a run resumes on hosts that share no disk. Every process must call this.
    """
    if not is_distributed():
        yield folder
        return
    from tempfile import TemporaryDirectory

    paths = (path for path in folder.rglob("*") if path.is_file()) if is_first() else ()
    sizes = broadcast({str(path.relative_to(folder)): path.stat().st_size for path in paths})
    with TemporaryDirectory() as scratch:
        own = folder if is_first() else Path(scratch, folder.name)
        for name, size in sizes.items():
            _broadcast_file(own / name, size)
        yield own


def _process_id() -> int:
    """Returns the `process_id` that this process joined with.

    On a TPU pod `jax.process_index()` follows the chips' layout instead, and may change on a
    restart. JAX has no public name for the id.
    """
    from jax._src.distributed import global_state

    return global_state.process_id


def _broadcast_file(path: Path, size: int) -> None:
    first = is_first()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("rb" if first else "wb") as file:
        for _ in range(0, size, _PIECE):
            piece = _broadcast_bytes(file.read(_PIECE) if first else b"", 0)
            if not first:
                file.write(piece)


def _broadcast_bytes(data: bytes, source: int) -> bytes:
    """Broadcasts the bytes of process `source`."""
    import numpy as np
    from jax.experimental.multihost_utils import broadcast_one_to_all

    sends = _process_id() == source
    size = int(broadcast_one_to_all(np.int32(len(data)), sends))
    padded = np.zeros(1 << max(12, (size - 1).bit_length()), np.uint8)  # each length compiles
    if sends:
        padded[:size] = np.frombuffer(data, np.uint8)
    return broadcast_one_to_all(padded.view(np.int32), sends).tobytes()[:size]


def watch_forks() -> None:
    """Notes at each fork whether JAX is running. The package calls this when it is imported."""
    if hasattr(os, "register_at_fork"):  # Windows has no forks.
        os.register_at_fork(before=_note_running_jax)


def refuse_forked_jax() -> None:
    """Refuses a fork of a process that has run JAX. Call it before each piece of work in JAX.

    A fork copies JAX's state but not its threads, and then waits for those threads for ever.
    """
    if _processes_that_ran_jax - {os.getpid()}:
        raise DvcosError(
            "This process was forked from one that had already run JAX, and JAX would hang here. "
            "Start workers with multiprocessing.get_context('spawn'), or use joblib."
        )


def _note_running_jax() -> None:
    # JAX has no public way to ask this that would not start it.
    bridge = sys.modules.get("jax._src.xla_bridge")
    if bridge is not None and bridge.backends_are_initialized():
        _processes_that_ran_jax.add(os.getpid())


@contextmanager
def defer_garbage_collection() -> Iterator[None]:
    """Makes Python search for garbage less often, during a command or a heavy import.

    Importing JAX and compiling a kernel make millions of objects, and each search visits them all.
    """
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_SEARCHES, *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def import_quickly(name: str) -> ModuleType:
    """Imports a heavy module on its first use."""
    with defer_garbage_collection():
        return import_module(name)


def keep_freed_memory() -> None:
    """Stops glibc from handing freed memory back to the kernel.

    XLA allocates its scratch memory anew at each call, and glibc hands blocks that large back.
    Each step would then fault that memory in again.

    This holds for the whole process, so only programs call it. It must come before any thread
    starts, as NumPy's and pyarrow's do on import: a thread's own arena ignores it.
    """
    if glibc := _glibc():
        for option, value in ((_ARENA_MAX, 1), (_MMAP_MAX, 0), (_TRIM_THRESHOLD, 2**31 - 1)):
            glibc.mallopt(option, value)


def return_freed_memory() -> None:
    """Hands freed memory back to the kernel.

    glibc would keep the small blocks that one stage frees, and no large array can reuse them.
    """
    if glibc := _glibc():
        glibc.malloc_trim(0)


def _glibc() -> Any:
    """Returns the C library if it is glibc, and else `None`."""
    import ctypes
    import platform

    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
