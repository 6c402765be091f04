"""The losses. Each is a pure function of a `Batch`, or of one example in it.

To write your own, copy the nearest, and pass it as a task's `batch_loss` or `loss`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from dvcos_jax.bert.layers import unit_length

__all__ = ["Batch", "cosent", "in_batch_negatives", "mean_of"]
_SCORE_SPAN = 5.0  # of STS


class Batch(NamedTuple):
    """What a `batch_loss` is given. The first axis of each array runs over the examples.

    Attributes:
      vectors: the encoder's, `[examples, 1 or 2, width]`.
      outputs: the head's logits `[examples, classes]`, or its scores `[examples]`.
      targets: class numbers, soft labels, zeros and ones for tags, or scores. For a pair with no
        label, they are a number for each of its two texts, which copies share.
      shares: of the loss, which sum to 1. They are equal, except in a task of words. Each token is
        then an example, and only one at which a word is read has a share.
    """

    vectors: jax.Array
    outputs: jax.Array
    targets: jax.Array
    shares: jax.Array


def mean_of(loss: Callable[[jax.Array, jax.Array], jax.Array]) -> Callable[[Batch], jax.Array]:
    """Makes a batch's loss of `loss(outputs, target)`, which is for one example."""
    return lambda batch: jnp.sum(jax.vmap(loss)(batch.outputs, batch.targets) * batch.shares)


def in_batch_negatives(batch: Batch, scale: float = 20.0) -> jax.Array:
    """Has each first text pick its own second among all the batch's (Henderson et al. 2017).

    SimCSE (Gao et al. 2021) is this, on pairs of one text under two draws of dropout.
    """
    first, second = jnp.unstack(unit_length(batch.vectors), axis=1)
    own = jnp.eye(len(first), dtype=bool)
    # A pair that shares a text with this one is no negative.
    shared = (batch.targets[:, None, :, None] == batch.targets[None, :, None, :]).any(axis=(2, 3))
    logits = scale * first @ second.T
    return -jnp.diagonal(jax.nn.log_softmax(logits, where=own | ~shared)).mean()


def cosent(batch: Batch, scale: float = 20.0) -> jax.Array:
    """Asks that the pairs' cosines be in the order of their scores (Su 2022)."""
    cosines = scale * unit_length(batch.vectors).prod(axis=1).sum(axis=1)
    is_lower = batch.targets[:, None] < batch.targets[None]
    excess = jnp.where(is_lower, cosines[:, None] - cosines[None], -jnp.inf)
    return jax.nn.logsumexp(jnp.append(excess, 0.0))


def cross_entropy(logits: jax.Array, target: jax.Array, weights: Any = None) -> jax.Array:
    """Scores one example against its class number or its soft label, with a weight by class."""
    if target.ndim:
        return optax.softmax_cross_entropy(logits, target if weights is None else weights * target)
    loss = optax.softmax_cross_entropy_with_integer_labels(logits, target)
    return loss if weights is None else jnp.asarray(weights)[target] * loss


def binary_cross_entropy(logits: jax.Array, target: jax.Array, weights: Any = None) -> jax.Array:
    """Sums over one example's tags. A tag's weight counts where the example has that tag."""
    losses = optax.sigmoid_binary_cross_entropy(logits, target)
    return jnp.sum(losses if weights is None else jnp.where(target > 0, weights, 1) * losses)


def squared_error(score: jax.Array, target: jax.Array, span: float) -> jax.Array:
    """Maps a range of that `span` to 0 to 5, so that scores out of 100 drown no other task."""
    return ((score - target) * (_SCORE_SPAN / span)) ** 2


BATCH_LOSSES = {"cosent": cosent}  # those that a task may name
