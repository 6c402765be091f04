"""Gradient surgery for optax: PCGrad and its relatives.

A surgery combines several tasks' gradients into one update, so that the tasks harm each other less
than under a plain sum. This package imports only JAX and optax.
"""

from dvcos_jax.surgery.gradients import stacked_value_and_grad
from dvcos_jax.surgery.methods.cagrad import cagrad
from dvcos_jax.surgery.methods.mgda import mgda
from dvcos_jax.surgery.methods.pcgrad import pcgrad
from dvcos_jax.surgery.methods.plain_sum import plain_sum
from dvcos_jax.surgery.methods.upgrad import upgrad
from dvcos_jax.surgery.transformation import SurgeryState, from_rule, task_statistics

__all__ = [
    "SurgeryState",
    "cagrad",
    "from_rule",
    "mgda",
    "pcgrad",
    "plain_sum",
    "stacked_value_and_grad",
    "task_statistics",
    "upgrad",
]
