"""Back ends of the alternating solver.

A back end holds a `Side` in blocks of rows, and supplies one piece of maths: each row's

    sum over its non-zeros of count * softplus(-score(row, table[column]))

and the gradient of that sum in the row. Both vectors are already projected (see `Objective`),
so a built-in score is a scaled dot product.

Rows and sums are float32, and a fixed table is bfloat16 (see `core.tables`).
"""

from typing import Any, Protocol

import jax
import numpy as np

from dvcos_jax.common import processes
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.forks import refuse_forked_jax
from dvcos_jax.docvec.backends.side import Problem, Side, Start
from dvcos_jax.docvec.core.tables import AnyArray


class Backend(Protocol):
    name: str
    devices: list[Any]
    """Those that share a side's rows."""
    device: Any
    """One of this process's, for work that is not shared."""
    block_rows: int
    """The rows in a block of n-grams. Documents, which are longer, get an eighth as many."""

    def side(self, problem: Problem, start: Start) -> Side:
        """Puts one table's rows and their counts into this back end's memory."""

    def place(self, table: np.ndarray) -> AnyArray:
        """Puts a stored table into this back end's memory."""


def choose_backend(name: str, own_score: bool = False, alone: bool = False) -> Backend:
    """Returns the named back end. `auto` takes XLA where it has an accelerator or is needed.

    XLA is needed for a user's `own_score`, and to share work among processes. It takes the devices
    of every process, or if it works `alone`, only those of this one.
    """
    refuse_forked_jax()
    if name == "cpu" and own_score:
        raise DvcosError("The cpu kernel cannot run your own `objective`. Set `backend` to 'auto'.")
    needed = own_score or (processes.several() and not alone)
    if name == "xla" or (name == "auto" and (needed or jax.default_backend() != "cpu")):
        from dvcos_jax.docvec.backends.xla import XlaBackend

        return XlaBackend(jax.local_devices() if alone else jax.devices(), own_score)
    from dvcos_jax.docvec.backends.cpu import CpuBackend

    return CpuBackend()
