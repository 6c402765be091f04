"""Back ends of the alternating solver.

A back end holds a `Side` in blocks of rows, and supplies one piece of maths: each row's

    sum over its non-zeros of count * softplus(-score(row, table[column]))

and the gradient of that sum in the row. Both vectors are already projected (see `Objective`),
so a built-in score is a scaled dot product.

Rows and sums are float32. A table holds the bits of bfloat16 numbers as uint16: numba has no such
float, and XLA on a CPU would convert the whole table to float32 on every call.
"""

from typing import TYPE_CHECKING, Any, Protocol

import jax
import numpy as np

from dvcos_jax.common import processes
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.forks import refuse_forked_jax

if TYPE_CHECKING:
    from dvcos_jax.docvec.backends.side import Problem, Side, Start

AnyArray = jax.Array | np.ndarray


class Backend(Protocol):
    name: str
    devices: list[Any]
    """Those that share a side's rows."""
    device: Any
    """One of this process's, for work that is not shared."""
    block_rows: int
    """The rows in a block of n-grams. Documents, which are longer, get an eighth as many."""

    def side(self, problem: "Problem", start: "Start") -> "Side": ...

    def place(self, table: np.ndarray) -> AnyArray:
        """A stored table, in this back end's memory."""


def widen(bits: AnyArray) -> AnyArray:
    """Rows of a table as float32, of which bfloat16 is the upper half."""
    return (bits.astype(np.uint32) << 16).view(np.float32)


def choose_backend(name: str, own_score: bool = False, alone: bool = False) -> Backend:
    """`cpu`, `xla`, or for `auto` the numba kernel, unless XLA has an accelerator or is needed.

    XLA takes the devices of every process, or if it works `alone`, those of this one.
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
