"""Dropout whose mask is a hash of each element's place.

`jax.random.bernoulli` runs twenty rounds of a cipher for each element, and on a CPU writes them
all to memory. This hash fuses into the arithmetic around it, and is the same on every device.
"""

import jax
import jax.numpy as jnp
import numpy as np


def draw_seeds(key: jax.Array, *shape: int) -> jax.Array:
    """Returns uint32 seeds `[*shape, 2]`, each of which serves one call of `dropout`."""
    return jax.random.bits(key, (*shape, 2), jnp.uint32)


def dropout(x: jax.Array, rate: float, seed: jax.Array | None) -> jax.Array:
    """Zeroes a share `rate` of `x`, and scales the rest to keep the mean.

    Without a seed, it returns `x` as it is.
    """
    if seed is None or rate == 0:
        return x
    # Two rounds of MurmurHash3's finaliser, with one word of the seed going into each.
    bits = jax.lax.iota(jnp.uint32, x.size).reshape(x.shape) * np.uint32(0x9E3779B1) + seed[0]
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B) + seed[1]
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return jnp.where(bits >= np.uint32(rate * 2**32), x * (1 / (1 - rate)), 0)
