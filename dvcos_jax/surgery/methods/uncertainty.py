"""Weighting the losses by each task's uncertainty (Kendall, Gal and Cipolla 2018)."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from dvcos_jax.surgery.masks import Mask
from dvcos_jax.surgery.rules import Surgery, from_rule_by_task, require_positive


def uncertainty(
    learning_rate: float = 0.025, *, shared: Mask = None, num_tasks: int | None = None
) -> Surgery:
    """Weights each loss by `exp(-s) / 2`, and learns the log-variances `s`.

    They start at 0, and an Adam of their own lowers `sum(exp(-s) loss + s) / 2` (Kendall, Gal and
    Cipolla 2018). So each weight tends to `1 / (2 loss)`. `update` needs `losses`. `from_rule`
    describes the other arguments.

    >>> tx = uncertainty()
    >>> update, _ = tx.update(jnp.eye(2), tx.init(jnp.zeros(2)), losses=[1.0, 3.0])
    >>> [round(x, 3) for x in update.tolist()]
    [0.5, 0.5]
    """
    require_positive(learning_rate=learning_rate)
    adam = optax.adam(learning_rate)

    def start(tasks: int) -> tuple[jax.Array, Any]:
        log_variances = jnp.zeros(tasks, jnp.float32)
        return log_variances, adam.init(log_variances)

    def rule(gram: jax.Array, key: None, state: Any, losses: jax.Array) -> tuple[jax.Array, Any]:
        log_variances, adam_state = state
        weights = jnp.exp(-log_variances) / 2
        change, adam_state = adam.update(0.5 - weights * losses, adam_state)
        return weights, (log_variances + change, adam_state)

    return from_rule_by_task(rule, start, shared=shared, num_tasks=num_tasks, weights_losses=True)
