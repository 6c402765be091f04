"""GradNorm: gradient normalisation (Chen et al. 2018)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from dvcos_jax.surgery.gram import reciprocal
from dvcos_jax.surgery.masks import Mask
from dvcos_jax.surgery.rules import (
    Surgery,
    from_rule_by_task,
    require_positive,
)

_LEAST_LOSS, _LEAST_WEIGHT = 1e-8, 1e-3


class GradNormState(NamedTuple):
    weights: jax.Array
    adam: Any
    first_losses: jax.Array  # zeros before the first step


def grad_norm(
    alpha: float = 1.5,
    learning_rate: float = 0.025,
    *,
    shared: Mask = None,
    num_tasks: int | None = None,
) -> Surgery:
    """Weights the losses so that the tasks which have learnt least get the longest gradients.

    Task `i` aims at the mean weighted norm times `r_i^alpha`, where `r_i` is its loss over its
    first loss, relative to the tasks' mean. An Adam of their own moves the weights towards that,
    and they are then scaled to sum to the number of tasks (Chen et al. 2018).

    The norms are over `shared`, which in the paper is the last shared layer. Adam sees them
    relative to their mean. `update` needs `losses`, which must be positive. `from_rule` describes
    the other arguments.

    >>> tx = grad_norm()
    >>> update, _ = tx.update(jnp.eye(2), tx.init(jnp.zeros(2)), losses=[1.0, 3.0])
    >>> [round(x, 3) for x in update.tolist()]
    [1.0, 1.0]
    """
    require_positive(learning_rate=learning_rate)
    if not isinstance(alpha, jax.core.Tracer) and not (jnp.isscalar(alpha) and alpha >= 0):
        raise ValueError(f"`alpha` must be a number of at least 0, not {alpha!r}.")
    adam = optax.adam(learning_rate)

    def start(tasks: int) -> GradNormState:
        ones = jnp.ones(tasks, jnp.float32)
        return GradNormState(ones, adam.init(ones), 0 * ones)

    def rule(
        gram: jax.Array, key: None, state: GradNormState, losses: jax.Array, scale: Any
    ) -> tuple[jax.Array, GradNormState]:
        losses = jnp.maximum(losses, _LEAST_LOSS)
        first_losses = jnp.where(state.first_losses == 0, losses, state.first_losses)
        unlearnt = losses / first_losses
        norms = jnp.sqrt(jnp.diag(gram))
        norms *= reciprocal(norms.mean())
        weighted = state.weights * norms
        aims = weighted.mean() * (unlearnt / unlearnt.mean()) ** alpha
        change, adam_state = adam.update(jnp.sign(weighted - aims) * norms, state.adam)
        moved = jnp.maximum(state.weights + change, _LEAST_WEIGHT)
        return state.weights, GradNormState(moved / moved.mean(), adam_state, first_losses)

    return from_rule_by_task(rule, start, shared=shared, num_tasks=num_tasks, weights_losses=True)
