"""GradDrop: gradient sign dropout (Chen et al. 2020)."""

import jax
import jax.numpy as jnp
import numpy as np

from dvcos_jax.surgery.masks import Mask
from dvcos_jax.surgery.rules import Surgery, from_elementwise_rule, require_key


def grad_drop(key: jax.Array, *, shared: Mask = None, num_tasks: int | None = None) -> Surgery:
    """Keeps, for each element, either the tasks' positive gradients or their negative ones.

    The positive ones are kept with the chance `(1 + sum(g) / sum(|g|)) / 2`, which is their share
    of the total size (Chen et al. 2020). Nothing leaks. `from_rule` describes the arguments.

    >>> tx = grad_drop(jax.random.key(0))
    >>> update, _ = tx.update(jnp.array([[1.0, 2.0], [-3.0, 1.0]]), tx.init(jnp.zeros(2)))
    >>> update.tolist() in ([1.0, 3.0], [-3.0, 3.0])
    True
    """
    require_key(key, "GradDrop")

    def rule(stack: jax.Array, key: jax.Array) -> jax.Array:
        # Python's sum fuses into one pass, where XLA's reduction on a CPU would copy the stack.
        positive = sum(jnp.maximum(row, 0) for row in stack)
        negative = sum(jnp.minimum(row, 0) for row in stack)
        chance = _uniform(key, stack.shape[1:]).astype(stack.dtype)
        size = positive - negative
        kept = jnp.where(chance * size < positive, positive, negative)
        return jnp.where(jnp.isfinite(size), kept, size)  # so that an overflow is never dropped

    return from_elementwise_rule(rule, key, shared=shared, num_tasks=num_tasks)


def _uniform(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Draws numbers from 0 to under 1 by hashing each element's place, as BERT's dropout does.

    On a CPU, `jax.random.uniform` would take longer than the rest of the update.
    """
    first, second = jax.random.bits(key, (2,), jnp.uint32)
    bits = jax.lax.iota(jnp.uint32, int(np.prod(shape))).reshape(shape)
    for word, factor in ((first, 0x9E3779B1), (second, 0x85EBCA6B), (first, 0xC2B2AE35)):
        bits = (bits ^ (bits >> 15)) * np.uint32(factor) + word
    return (bits >> 8).astype(jnp.float32) * 2.0**-24
