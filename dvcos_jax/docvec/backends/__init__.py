"""Back ends of the alternating solver.

A back end holds a `Side` in blocks of rows, and supplies at least one piece of maths: each row's

    sum over its non-zeros of count * softplus(-score(row, table[column]))

and the gradient of that sum in the row. Both vectors are already projected (see `Objective`),
so a built-in score is a scaled dot product.

Rows and sums are float32, and a fixed table is bfloat16 (see `host.tables`).
"""

import sys
from functools import cache
from importlib.util import find_spec
from typing import Any, Protocol

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.docvec.backends.base import Problem, Side, Start
from dvcos_jax.docvec.noise import AnyArray
from dvcos_jax.runtime import process
from dvcos_jax.runtime.process import refuse_forked_jax


class Backend(Protocol):
    name: str
    block_rows: int
    """The rows in a block of n-grams. Documents, which are longer, get an eighth as many."""

    @property
    def devices(self) -> list[Any]:
        """Those that share a side's rows."""

    @property
    def device(self) -> Any:
        """One of this process's, for work that is not shared."""

    def side(self, problem: Problem, start: Start) -> Side:
        """Puts one table's rows and their counts into this back end's memory."""

    def place(self, table: AnyArray) -> AnyArray:
        """Puts a stored table into this back end's memory, unless it is there."""


def choose_backend(name: str, own_score: bool = False, alone: bool = False) -> Backend:
    """Returns the named back end. `auto` takes XLA where it has an accelerator or is needed.

    XLA is needed for a user's `own_score`, and to share work among processes. It takes the devices
    of every process, or if it works `alone`, only those of this one.
    """
    refuse_forked_jax()
    if name == "cpu" and own_score:
        raise DvcosError("The cpu kernel cannot run your own `objective`. Set `backend` to 'auto'.")
    needed = own_score or (process.several() and not alone)
    if name == "xla" or (name == "auto" and (needed or _has_accelerator())):
        import jax

        from dvcos_jax.docvec.backends.xla import XlaBackend

        return XlaBackend(jax.local_devices() if alone else jax.devices(), own_score)
    from dvcos_jax.docvec.backends.cpu import CpuBackend

    return CpuBackend()


def runs_on_cpu(name: str) -> bool:
    """Whether the named back end is our CPU kernel. Without a plug-in, JAX is not even started."""
    return name == "cpu" or (name == "auto" and not (_jax_has_plugins() and _has_accelerator()))


def _has_accelerator() -> bool:
    """JAX finds an accelerator only through a plug-in. With none, there is no need to import it."""
    if "jax" not in sys.modules and not _jax_has_plugins():
        return False
    import jax

    return jax.default_backend() != "cpu"


@cache
def _jax_has_plugins() -> bool:
    return any(map(find_spec, ("jax_plugins", "libtpu")))
