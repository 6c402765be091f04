"""GradVac: gradient vaccine (Wang et al. 2021)."""

from typing import Any

import jax
import jax.numpy as jnp

from dvcos_jax.surgery.gram import norms_and_cosines, reciprocal
from dvcos_jax.surgery.masks import Mask
from dvcos_jax.surgery.methods.pcgrad import random_orders
from dvcos_jax.surgery.rules import (
    Surgery,
    from_rule_by_task,
    require_key,
)

_MOST_ALIKE = 1 - 1e-4  # A target of 1 would take an endless step to reach.


def grad_vac(
    key: jax.Array, beta: float = 0.01, *, shared: Mask = None, num_tasks: int | None = None
) -> Surgery:
    """Turns each gradient towards the others until it is as like them as it usually is.

    Each pair of tasks has a target, a running mean of their cosine, which starts at 0 and moves by
    `beta` at each step. Each `p_i` starts as `g_i` and meets the other tasks in a random order.
    Where its cosine with `g_j` is under the target, it gains enough of `g_j` to reach it (Wang et
    al. 2021). The first step is therefore PCGrad's. `beta` is the paper's, and TorchJD's is 0.5.
    `from_rule` describes the other arguments.

    >>> tx = grad_vac(jax.random.key(0))
    >>> update, _ = tx.update(jnp.array([[1.0, 0.0], [-1.0, 1.0]]), tx.init(jnp.zeros(2)))
    >>> [round(x, 3) for x in update.tolist()]
    [0.5, 1.5]
    """
    require_key(key, "GradVac")
    if not isinstance(beta, jax.core.Tracer) and not (jnp.isscalar(beta) and 0 <= beta <= 1):
        raise ValueError(f"`beta` must be a number from 0 to 1, not {beta!r}.")

    def rule(gram: jax.Array, key: jax.Array, targets: jax.Array, scale: Any) -> tuple:
        weights, met = grad_vac_weights(gram, targets, random_orders(key, len(gram)))
        return weights, targets + beta * (met - targets)

    def start(tasks: int) -> jax.Array:
        return jnp.zeros((tasks, tasks), jnp.float32)

    return from_rule_by_task(rule, start, key=key, shared=shared, num_tasks=num_tasks)


@jax.jit
def grad_vac_weights(
    gram: jax.Array, targets: jax.Array, orders: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Returns the weights `[tasks]`, and the cosine that each task had as it met each other."""
    norms, cosines = norms_and_cosines(gram)
    targets = jnp.clip(targets, -_MOST_ALIKE, _MOST_ALIKE)

    def turned(task: jax.Array, order: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns `p_i / |g_i|` as a mix of the unit gradients."""

        def meet(mix: jax.Array, other: jax.Array) -> tuple[jax.Array, jax.Array]:
            length = jnp.sqrt(jnp.maximum(mix @ cosines @ mix, 0))
            cosine = jnp.clip(mix @ cosines[other] * reciprocal(length), -1, 1)
            target = targets[task, other]
            gain = length * (target * jnp.sqrt((1 - cosine**2) / (1 - target**2)) - cosine)
            return mix.at[other].add(
                jnp.where((other != task) & (cosine < target), gain, 0)
            ), cosine

        mix, met = jax.lax.scan(meet, jax.nn.one_hot(task, len(gram), dtype=gram.dtype), order)
        return mix, jnp.zeros_like(met).at[order].set(met)

    mixes, met = jax.vmap(turned)(jnp.arange(len(gram)), orders)
    return (norms @ mixes) * reciprocal(norms), met
