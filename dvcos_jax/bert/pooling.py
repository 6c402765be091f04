"""Poolings, which turn one sequence's hidden states `[length, hidden]` and mask into a vector."""

import jax
import jax.numpy as jnp


def _sum(states: jax.Array, mask: jax.Array) -> jax.Array:
    return jnp.where(mask[:, None], states, 0).sum(axis=0)


def _count(states: jax.Array, mask: jax.Array) -> jax.Array:
    return jnp.maximum(mask.sum(dtype=states.dtype), 1)


def _largest(states: jax.Array, mask: jax.Array) -> jax.Array:
    return jnp.where(mask.any(), jnp.where(mask[:, None], states, -jnp.inf).max(axis=0), 0)


# The names are those of sentence-transformers.
POOLINGS = {
    "cls": lambda states, mask: states[0],
    "mean": lambda states, mask: _sum(states, mask) / _count(states, mask),
    "max": _largest,
    "mean_sqrt_len_tokens": lambda states, mask: _sum(states, mask) / _count(states, mask) ** 0.5,
}


def unit_length(vectors: jax.Array) -> jax.Array:
    """Scales vectors to length 1 along the last axis. Zero stays zero, with a finite gradient."""
    squares = jnp.sum(vectors * vectors, axis=-1, keepdims=True)
    return vectors * jax.lax.rsqrt(jnp.maximum(squares, 1e-24))
