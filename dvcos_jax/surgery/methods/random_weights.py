"""Random gradient weighting (Lin et al. 2022)."""

import jax
import jax.numpy as jnp

from dvcos_jax.surgery.masks import Mask
from dvcos_jax.surgery.rules import Surgery, from_rule, require_key


def random_weights(key: jax.Array, *, shared: Mask = None, num_tasks: int | None = None) -> Surgery:
    """Draws new weights at each step, as the softmax of standard normal numbers.

    Lin et al. (2022) offer it as the baseline that any other method should beat. `from_rule`
    describes the arguments.

    >>> tx = random_weights(jax.random.key(0))
    >>> update, _ = tx.update(jnp.eye(2), tx.init(jnp.zeros(2)))
    >>> round(float(update.sum()), 3)
    1.0
    """
    require_key(key, "Random weighting")

    def rule(gram: jax.Array, key: jax.Array, state: None) -> tuple[jax.Array, None]:
        return jax.nn.softmax(jax.random.normal(key, (len(gram),), jnp.float32)), state

    return from_rule(rule, key, shared=shared, num_tasks=num_tasks)
