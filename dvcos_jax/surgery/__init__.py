"""Gradient surgery for optax: PCGrad, in `methods/pcgrad.py`, and its relatives.

A surgery combines several tasks' gradients into one update, so that the tasks harm each other less
than under a plain sum. This package needs only JAX and optax. It imports them at the first use of a
name, so that `dvcos --help` can list the `METHODS` at once.
"""

# ruff: noqa: F401, as `__all__` follows from the tables

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dvcos_jax.surgery.gradients import stacked_value_and_grad
    from dvcos_jax.surgery.methods.loss_weights import dwa, famo, grad_norm, uncertainty
    from dvcos_jax.surgery.methods.pareto import (
        cagrad,
        dual_proj,
        fair_grad,
        mgda,
        nash_mtl,
        upgrad,
    )
    from dvcos_jax.surgery.methods.pcgrad import pcgrad
    from dvcos_jax.surgery.methods.relatives import (
        aligned_mtl,
        config,
        grad_drop,
        grad_vac,
        imtl_g,
        plain_sum,
        random_weights,
    )
    from dvcos_jax.surgery.rules import from_elementwise_rule, from_rule
    from dvcos_jax.surgery.transformation import SurgeryState, task_statistics

# The names that the setting `surgery` takes beside "sum". Each is a factory in that module.
METHODS = {
    "pcgrad": "methods.pcgrad",
    "mgda": "methods.pareto",
    "cagrad": "methods.pareto",
    "upgrad": "methods.pareto",
    "aligned_mtl": "methods.relatives",
    "config": "methods.relatives",
    "dual_proj": "methods.pareto",
    "fair_grad": "methods.pareto",
    "grad_drop": "methods.relatives",
    "grad_vac": "methods.relatives",
    "imtl_g": "methods.relatives",
    "nash_mtl": "methods.pareto",
    "random_weights": "methods.relatives",
    "uncertainty": "methods.loss_weights",
    "famo": "methods.loss_weights",
    "dwa": "methods.loss_weights",
    "grad_norm": "methods.loss_weights",
}
_LAZY = METHODS | {
    "plain_sum": "methods.relatives",
    "from_rule": "rules",
    "from_elementwise_rule": "rules",
    "stacked_value_and_grad": "gradients",
    "task_statistics": "transformation",
    "SurgeryState": "transformation",
}
__all__ = sorted(_LAZY)


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_LAZY]
