"""PCGrad: projecting conflicting gradients (Yu et al. 2020; equation 7 of the minBERT report)."""

from typing import Any

import jax
import jax.numpy as jnp

from dvcos_jax.surgery.linalg import reciprocal
from dvcos_jax.surgery.rules import Surgery, from_rule, require_key
from dvcos_jax.surgery.transformation import Mask


def pcgrad(key: jax.Array, *, shared: Mask = None, num_tasks: int | None = None) -> Surgery:
    """Projects each task's gradient off those that it conflicts with (Yu et al. 2020).

    Each `p_i` starts as `g_i` and meets the other tasks in an order of its own, drawn from `key`.
    Wherever `p_i . g_j < 0`, it loses `(p_i . g_j / |g_j|^2) g_j`. The update is the sum of the
    `p_i`, as in the paper and TorchJD; Pytorch-PCGrad takes their mean. `from_rule` describes the
    shapes, `shared` and `num_tasks`.

    >>> tx = pcgrad(jax.random.key(0))
    >>> update, _ = tx.update(jnp.array([[1.0, 0.0], [-1.0, 1.0]]), tx.init(jnp.zeros(2)))
    >>> update.tolist()
    [0.5, 1.5]

    To train with it, put it before an optimiser:

    >>> import optax
    >>> tx = optax.chain(pcgrad(jax.random.key(0)), optax.adamw(1e-5))
    """
    require_key(key, "PCGrad")

    def rule(gram: jax.Array, key: jax.Array, state: None, scale: Any) -> tuple[jax.Array, None]:
        return pcgrad_weights(gram, random_orders(key, len(gram))), state

    return from_rule(rule, key, shared=shared, num_tasks=num_tasks)


@jax.jit
def pcgrad_weights(gram: jax.Array, orders: jax.Array) -> jax.Array:
    """Returns PCGrad's weights `[tasks]` for a Gram matrix `[tasks, tasks]`.

    Row `i` of `orders` is the order in which task `i` meets the tasks. It passes over itself.
    Each `p_i` is kept as its weights on the gradients, so that `p_i . g_j` is `weights @ gram[j]`.
    """
    inverse_squares = reciprocal(jnp.diag(gram))

    def project(task: jax.Array, order: jax.Array) -> jax.Array:
        def meet(weights: jax.Array, other: jax.Array) -> tuple[jax.Array, None]:
            conflict = jnp.where(other == task, 0, jnp.minimum(weights @ gram[other], 0))
            return weights.at[other].add(-conflict * inverse_squares[other]), None

        own_gradient = jax.nn.one_hot(task, len(gram), dtype=gram.dtype)
        return jax.lax.scan(meet, own_gradient, order)[0]

    return jax.vmap(project)(jnp.arange(len(gram)), orders).sum(axis=0)


def random_orders(key: jax.Array, tasks: int) -> jax.Array:
    """Draws `[tasks, tasks]`, in which each row is its own order of the tasks."""
    in_turn = jnp.broadcast_to(jnp.arange(tasks), (tasks, tasks))
    return jax.random.permutation(key, in_turn, axis=1, independent=True)
