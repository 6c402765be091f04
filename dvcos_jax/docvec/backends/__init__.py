"""Back ends of the alternating solver.

A back end supplies one thing: for a block of rows against a fixed table, each row's

    sum over its non-zeros of count * softplus(-score(row, table[column]))

and the gradient of that sum in the row. Both vectors are already projected (see `Objective`),
so a built-in score is a scaled dot product.

Rows and sums are float32. A table holds the bits of
bfloat16 numbers as uint16: numba has no such float, and XLA on a CPU would convert the whole table
to float32 on every call.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

import jax
import numpy as np
from scipy import sparse

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.docvec.objectives import Objective

Item = TypeVar("Item")
Result = TypeVar("Result")
AnyArray = jax.Array | np.ndarray


class Backend(Protocol):
    name: str
    device: Any
    """The JAX device that holds the rows, and so runs the noise term and the step."""
    block_rows: int
    """The rows in a block of n-grams. Documents, which are longer, get an eighth as many."""
    block_nonzeros: int
    """A block takes no further row once it holds this many non-zeros."""

    def table(self, blocks: Sequence[tuple[jax.Array, int]]) -> AnyArray:
        """Joins so many first rows of each float32 block into one table."""

    def place(self, table: np.ndarray) -> AnyArray:
        """A stored table, in this back end's memory."""

    def prepare(self, counts: sparse.csr_array, spans: Sequence[slice]) -> Sequence[Any]:
        """The non-zeros of each span of rows, in the form that `attraction` takes."""

    def attraction(
        self, nonzeros: Any, rows: jax.Array, table: AnyArray, objective: Objective
    ) -> tuple[AnyArray, AnyArray]:
        """The losses `[B]` and gradients `[B, D]`. Both are zero for rows past the span's end."""

    def map(self, function: Callable[[Item], Result], blocks: Iterable[Item]) -> list[Result]:
        """Runs independent blocks, and returns their results in order."""


def widen(bits: AnyArray) -> AnyArray:
    """Rows of a table as float32, of which bfloat16 is the upper half."""
    return (bits.astype(np.uint32) << 16).view(np.float32)


def choose_backend(name: str, own_score: bool = False) -> Backend:
    """`cpu`, `xla`, or for `auto` the numba kernel, unless XLA has an accelerator or is needed."""
    if name == "cpu" and own_score:
        raise DvcosError("The cpu kernel cannot run your own `objective`. Set `backend` to 'auto'.")
    if name == "xla" or (name == "auto" and (own_score or jax.default_backend() != "cpu")):
        from dvcos_jax.docvec.backends.xla import XlaBackend

        return XlaBackend(own_score)
    from dvcos_jax.docvec.backends.cpu import CpuBackend

    return CpuBackend()
