"""Gradient surgery for optax: PCGrad and its relatives.

A surgery combines several tasks' gradients into one update, so that the tasks harm each other less
than under a plain sum. This package imports only JAX and optax.
"""

from dvcos_jax.surgery.gradients import stacked_value_and_grad
from dvcos_jax.surgery.methods.loss_weights import dwa, famo, grad_norm, uncertainty
from dvcos_jax.surgery.methods.pareto import cagrad, dual_proj, fair_grad, mgda, nash_mtl, upgrad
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

__all__ = [
    "SurgeryState",
    "aligned_mtl",
    "cagrad",
    "config",
    "dual_proj",
    "dwa",
    "fair_grad",
    "famo",
    "from_elementwise_rule",
    "from_rule",
    "grad_drop",
    "grad_norm",
    "grad_vac",
    "imtl_g",
    "mgda",
    "nash_mtl",
    "pcgrad",
    "plain_sum",
    "random_weights",
    "stacked_value_and_grad",
    "task_statistics",
    "uncertainty",
    "upgrad",
]
