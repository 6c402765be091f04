"""Chooses the back end, which takes a solver's steps. `base.py` says what it must do.

By the solver and the back end, the steps are taken in:

    alternating   xla                      xla.py, over `core.attraction` and `core.step`
                  cpu, the default cosine  cpu.py, over `cpu_kernels.step`; it needs no JAX
                  cpu, other objectives    cpu_jax.py, over `cpu_kernels.attraction` and `core.step`
    sgd           xla, or in batches       `core.take_steps`
                  cpu                      `cpu_sgd.descend`
"""

import sys
from functools import cache
from importlib.util import find_spec

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.docvec.backends.base import Backend
from dvcos_jax.runtime import process


def choose_backend(name: str, own_score: bool = False, alone: bool = False) -> Backend:
    """Returns the named back end. `auto` takes XLA where it has an accelerator or is needed.

    XLA is needed for a user's `own_score`, and to share work among processes. It takes the devices
    of every process, or if it works `alone`, only those of this one.
    """
    process.refuse_forked_jax()
    if name == "cpu" and own_score:
        raise DvcosError("The cpu kernel cannot run your own `objective`. Set `backend` to 'auto'.")
    needed = own_score or (process.is_distributed() and not alone)
    if name == "xla" or (name == "auto" and (needed or _has_accelerator())):
        import jax

        from dvcos_jax.docvec.backends.xla import XlaBackend
        from dvcos_jax.runtime.startup import start_jax

        start_jax()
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
    from dvcos_jax.runtime.startup import start_jax

    return start_jax() != "cpu"


@cache
def _jax_has_plugins() -> bool:
    return any(map(find_spec, ("jax_plugins", "libtpu")))
