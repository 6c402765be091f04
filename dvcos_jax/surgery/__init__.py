"""Gradient surgery for optax: PCGrad and its relatives.

A surgery combines several tasks' gradients into one update, so that the tasks harm each other less
than under a plain sum. This package imports only JAX and optax.
"""

from dvcos_jax.surgery.gradients import stacked_value_and_grad
from dvcos_jax.surgery.methods.aligned_mtl import aligned_mtl
from dvcos_jax.surgery.methods.cagrad import cagrad
from dvcos_jax.surgery.methods.config import config
from dvcos_jax.surgery.methods.dual_proj import dual_proj
from dvcos_jax.surgery.methods.dwa import dwa
from dvcos_jax.surgery.methods.fair_grad import fair_grad
from dvcos_jax.surgery.methods.famo import famo
from dvcos_jax.surgery.methods.grad_drop import grad_drop
from dvcos_jax.surgery.methods.grad_norm import grad_norm
from dvcos_jax.surgery.methods.grad_vac import grad_vac
from dvcos_jax.surgery.methods.imtl_g import imtl_g
from dvcos_jax.surgery.methods.mgda import mgda
from dvcos_jax.surgery.methods.nash_mtl import nash_mtl
from dvcos_jax.surgery.methods.pcgrad import pcgrad
from dvcos_jax.surgery.methods.plain_sum import plain_sum
from dvcos_jax.surgery.methods.random_weights import random_weights
from dvcos_jax.surgery.methods.uncertainty import uncertainty
from dvcos_jax.surgery.methods.upgrad import upgrad
from dvcos_jax.surgery.rules import from_elementwise_rule, from_rule
from dvcos_jax.surgery.state import SurgeryState, task_statistics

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
