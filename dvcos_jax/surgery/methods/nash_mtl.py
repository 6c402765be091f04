"""Nash-MTL: multi-task learning as a bargaining game (Navon et al. 2022)."""

from typing import Any

import jax
import jax.numpy as jnp

from dvcos_jax.surgery.fairness import fair_weights
from dvcos_jax.surgery.masks import Mask
from dvcos_jax.surgery.rules import Surgery, from_rule, require_positive


def nash_mtl(
    max_norm: float | None = 1.0, *, shared: Mask = None, num_tasks: int | None = None
) -> Surgery:
    """Takes the direction that maximises the product of the tasks' progress.

    The weights solve `G w = 1 / w` (Navon et al. 2022), here exactly and at every step. No task's
    scale matters, and the update has the length `sqrt(tasks)` until it is cut to `max_norm`, as in
    TorchJD. `from_rule` describes the other arguments.

    >>> tx = nash_mtl()
    >>> update, _ = tx.update(jnp.array([[1.0, 0.0], [-1.0, 1.0]]), tx.init(jnp.zeros(2)))
    >>> [round(x, 3) for x in update.tolist()]
    [0.383, 0.924]
    """
    if max_norm is not None:
        require_positive(max_norm=max_norm)

    def rule(gram: jax.Array, key: None, state: None, scale: Any) -> tuple[jax.Array, None]:
        weights = fair_weights(gram, scale, 1.0)
        if max_norm is None:
            return weights, state
        length = jnp.sqrt(jnp.sum(weights > 0, dtype=jnp.float32))
        return weights * jnp.minimum(1, max_norm / length), state

    return from_rule(rule, shared=shared, num_tasks=num_tasks)
