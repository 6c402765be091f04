"""Refuses to run JAX in a fork of a process that has already run it, where it would hang.

A fork copies JAX's state but not its threads, and then waits for those threads for ever.
"""

import os
import sys

from dvcos_jax.common.errors import DvcosError

_processes_that_ran_jax: set[int] = set()


def watch_forks() -> None:
    """Notes at each fork whether JAX is running. The package calls this when it is imported."""
    if hasattr(os, "register_at_fork"):  # Windows has no forks.
        os.register_at_fork(before=_note_running_jax)


def refuse_forked_jax() -> None:
    """Raises a `DvcosError` in such a fork. Call it before each piece of work in JAX."""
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
