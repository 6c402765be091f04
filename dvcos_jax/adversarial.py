"""Virtual adversarial smoothness: how far a small, well-aimed change of the inputs moves a model.

It needs no labels. Added to a loss, it gives SMART's regulariser (Jiang et al. 2020), or with
other arguments, virtual adversarial training (Miyato et al. 2017).
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

__all__ = ["kl_from_fixed", "max_normed", "smoothness", "symmetric_kl", "unit_normed"]


def symmetric_kl(logits: jax.Array, moved: jax.Array) -> jax.Array:
    """Returns `KL(p, q) + KL(q, p)` for two arrays of logits, over their last axis."""
    p, q = jax.nn.log_softmax(logits), jax.nn.log_softmax(moved)
    return ((jnp.exp(p) - jnp.exp(q)) * (p - q)).sum(axis=-1)


def kl_from_fixed(logits: jax.Array, moved: jax.Array) -> jax.Array:
    """Returns `KL(p, q)` over the last axis, with no gradient through `p`."""
    p, q = jax.nn.log_softmax(jax.lax.stop_gradient(logits)), jax.nn.log_softmax(moved)
    return (jnp.exp(p) * (p - q)).sum(axis=-1)


def as_two_classes(logits: jax.Array) -> jax.Array:
    """Gives each logit of a sigmoid a last axis, over which a softmax is the same."""
    return jnp.stack([jnp.zeros_like(logits), logits], axis=-1)


def max_normed(directions: jax.Array) -> jax.Array:
    """Scales each vector along the last axis, such as a token's, to a largest entry of 1."""
    largest = jnp.abs(directions).max(axis=-1, keepdims=True)
    return directions / jnp.where(largest > 0, largest, 1)


def unit_normed(directions: jax.Array) -> jax.Array:
    """Scales each example along the first axis, such as a whole sequence, to length 1."""
    flat = max_normed(directions.reshape(len(directions), -1))  # or its squares could underflow
    lengths = jnp.maximum(jnp.linalg.norm(flat, axis=1, keepdims=True), 1)
    return (flat / lengths).reshape(directions.shape)


def smoothness(
    apply: Callable[[Any, jax.Array], Any],
    params: Any,
    inputs: jax.Array,
    key: jax.Array,
    *,
    divergence: Callable[[Any, Any], jax.Array] = symmetric_kl,
    normalize: Callable[[jax.Array], jax.Array] = max_normed,
    noise: float = 1e-5,
    radius: float = 1e-3,
    outputs: Any = None,
) -> jax.Array:
    """Returns each example's `divergence(apply(params, x), apply(params, x + r))`.

    `r` has the size `radius`, and points up the divergence's gradient at a random step of the size
    `noise`. That is one power iteration towards the direction to which the model is most sensitive.
    No gradient passes through `r`. The defaults are SMART's.

    >>> weights, inputs = jnp.array([[1.0, -1.0], [0.0, 0.0]]), jnp.zeros((3, 2))
    >>> found = smoothness(lambda w, x: x @ w, weights, inputs, jax.random.key(0), radius=0.1)
    >>> [round(x, 3) for x in found.tolist()]
    [0.01, 0.01, 0.01]

    Args:
      apply: takes the `params` and inputs to outputs. Give each of its calls the same dropout.
      params: any pytree.
      inputs: real numbers, such as word vectors.
      key: for the random step.
      divergence: takes two outputs to a number for each example.
      normalize: scales an array of the inputs' shape to the size 1.
      noise: the size of the random step.
      radius: the size of the adversarial one.
      outputs: `apply(params, inputs)`, if it is at hand.
    """
    outputs = apply(params, inputs) if outputs is None else outputs
    fixed_params, fixed_inputs, fixed_outputs = jax.lax.stop_gradient((params, inputs, outputs))

    def total(step: jax.Array) -> jax.Array:
        return divergence(fixed_outputs, apply(fixed_params, fixed_inputs + step)).sum()

    probe = noise * normalize(jax.random.normal(key, inputs.shape, inputs.dtype))
    step = jax.lax.stop_gradient(radius * normalize(jax.grad(total)(probe)))
    return divergence(outputs, apply(params, inputs + step))
