"""Refuses to run JAX in a fork of a process that has already run it, where it would hang.

A fork copies JAX's state but not its threads, and then waits for those threads for ever.
"""

import os
from functools import cache

from dvcos_jax.common.errors import DvcosError


def refuse_forked_jax() -> None:
    """Call this before each piece of work in JAX."""
    if _first_process_to_run_jax() != os.getpid():
        raise DvcosError(
            "This process was forked from one that had already run JAX, and JAX would hang here. "
            "Start workers with multiprocessing.get_context('spawn'), or use joblib."
        )


@cache
def _first_process_to_run_jax() -> int:
    return os.getpid()
