"""Starts JAX for our work: on a device that is free, and with compiled programs kept on disk."""

import os
import platform
import time
import warnings
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache

from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.common.files import cache_folder
from dvcos_jax.runtime.process import is_distributed, refuse_forked_jax

_DAYS_KEPT = 30
_SLOW_SCATTERS = ("0.10.2", "0.11.0")  # of jaxlib on CUDA; see openxla/xla issue 46225


def start_jax() -> str:
    """Returns the default platform: "cpu", "gpu" or "tpu". Call it before any work in JAX."""
    refuse_forked_jax()
    try:
        backend = jax.default_backend()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0].partition(" (set JAX_PLATFORMS")[0].rstrip(". ")
        raise DvcosError(
            f"JAX cannot open its device ({cause}). A TPU serves one process at a time, and JAX "
            f"takes most of a GPU's memory. End the other process, or set JAX_PLATFORMS=cpu."
        ) from error
    _prepare()
    return backend


@cache
def _prepare() -> None:
    _keep_compiled_programs()
    if jax.local_devices()[0].platform == "gpu" and version("jaxlib") in _SLOW_SCATTERS:
        warnings.warn(
            f"jaxlib {version('jaxlib')} adds up repeated rows hundreds of times too slowly on "
            f"NVIDIA GPUs, and training does that at every step. Install dvcos-jax[cuda], which "
            f"takes another version.",
            DvcosWarning,
            stacklevel=3,
        )


def _keep_compiled_programs() -> None:
    """Turns on JAX's persistent cache, in our cache folder, unless the user has set their own."""
    config: Any = jax.config
    if config.jax_compilation_cache_dir or not config.jax_enable_compilation_cache:
        return
    if is_distributed():  # Only one host would write, and hosts that compile wait for each other.
        return
    # Home folders are shared between machines, and a program for one CPU can crash another.
    features = sorted(name for name, has in cpu_features().items() if has)
    machine = sha256(ascii((platform.machine(), features)).encode()).hexdigest()[:8]
    try:
        root = cache_folder() / "compiled"
        folder = root / f"{version('jaxlib')}-{machine}"
        root.mkdir(0o700, parents=True, exist_ok=True)
        if not _is_private(root):  # Whoever can write there can run code here.
            return
        folder.mkdir(exist_ok=True)
    except (OSError, RuntimeError):  # Without a folder, each process compiles for itself.
        return
    if not os.access(folder, os.W_OK):
        return
    _remove_old_programs(root)
    jax.config.update("jax_compilation_cache_dir", str(folder))
    if config.jax_persistent_cache_min_compile_time_secs == 1:  # JAX's default
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    compilation_cache.reset_cache()  # JAX may have compiled already, and found that it had none.
    # A full disk, or an entry that is half written, costs only a compilation.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache entry")


def _is_private(folder: Path) -> bool:
    status = folder.stat()
    return os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def _remove_old_programs(root: Path) -> None:
    oldest = time.time() - _DAYS_KEPT * 24 * 3600
    for path in root.glob("*/*-cache"):
        with suppress(OSError):  # Another process may have got there first.
            if path.stat().st_mtime < oldest:
                path.unlink()


@cache
def cpu_features() -> Mapping[str, bool]:
    """Tells which instructions the CPU has, under LLVM's names."""
    from llvmlite import binding

    try:
        return binding.get_host_cpu_features()
    except RuntimeError:  # LLVM cannot tell on some systems.
        return {}
