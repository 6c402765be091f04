"""FairGrad: fair resource allocation among tasks (Ban and Ji 2024)."""

from typing import Any

import jax
import jax.numpy as jnp

from dvcos_jax.surgery.fairness import fair_weights
from dvcos_jax.surgery.masks import Mask
from dvcos_jax.surgery.rules import Surgery, from_rule, require_positive


def fair_grad(alpha: float = 2.0, *, shared: Mask = None, num_tasks: int | None = None) -> Surgery:
    """Takes the direction that shares progress among the tasks by alpha-fairness.

    The weights solve `G w = w^(-1 / alpha)` (Ban and Ji 2024, equation 4). A small `alpha` is near
    the sum, 1 is Nash-MTL, and a large one is near MGDA's direction. The update's length is not in
    proportion to the gradients'. `from_rule` describes the other arguments.

    >>> tx = fair_grad()
    >>> update, _ = tx.update(jnp.array([[1.0, 0.0], [-1.0, 1.0]]), tx.init(jnp.zeros(2)))
    >>> [round(x, 3) for x in update.tolist()]
    [0.678, 1.496]
    """
    require_positive(alpha=alpha)

    def rule(gram: jax.Array, key: None, state: None, scale: Any) -> tuple[jax.Array, None]:
        return fair_weights(gram, scale, jnp.float32(alpha)), state

    return from_rule(rule, shared=shared, num_tasks=num_tasks)
