"""The plain sum of the gradients, against which to compare the other methods."""

import jax
import jax.numpy as jnp

from dvcos_jax.surgery.masks import Mask
from dvcos_jax.surgery.rules import Surgery, from_rule


def plain_sum(*, shared: Mask = None, num_tasks: int | None = None) -> Surgery:
    """Adds up the tasks' gradients, and keeps the same statistics as the other methods.

    The update is `sum_i g_i`, the gradient of the summed loss. `from_rule` describes the shapes,
    `shared` and `num_tasks`.

    >>> tx = plain_sum()
    >>> update, _ = tx.update(jnp.array([[1.0, 0.0], [-1.0, 1.0]]), tx.init(jnp.zeros(2)))
    >>> update.tolist()
    [0.0, 1.0]
    """

    def rule(gram: jax.Array, key: None, state: None) -> tuple[jax.Array, None]:
        return jnp.ones(len(gram)), state

    return from_rule(rule, shared=shared, num_tasks=num_tasks)
