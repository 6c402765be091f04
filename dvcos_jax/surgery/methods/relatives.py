"""PCGrad's relatives, which turn, mask or align the gradients, and the two baselines.

On two gradients that conflict, where PCGrad gives `[0.5, 1.5]`:

>>> grads, key = jnp.array([[1.0, 0.0], [-1.0, 1.0]]), jax.random.key(0)
>>> for tx in plain_sum(), grad_vac(key), imtl_g(), config(), aligned_mtl():
...     print([round(x, 3) for x in tx.update(grads, tx.init(jnp.zeros(2)))[0].tolist()])
[0.0, 1.0]
[0.5, 1.5]
[0.172, 0.414]
[0.354, 0.854]
[0.138, 0.415]
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dvcos_jax.surgery.linalg import equal_angles, norms_and_cosines, reciprocal, spectrum
from dvcos_jax.surgery.methods.pcgrad import random_orders
from dvcos_jax.surgery.rules import (
    Surgery,
    from_elementwise_rule,
    from_gram,
    from_rule,
    from_rule_by_task,
    require_key,
    require_nonnegative,
)
from dvcos_jax.surgery.transformation import Mask

_MOST_ALIKE = 1 - 1e-4  # A target of 1 would take an endless step to reach.


def plain_sum(*, shared: Mask = None, num_tasks: int | None = None) -> Surgery:
    """Adds up the tasks' gradients, and keeps the same statistics as the other methods.

    The update is `sum_i g_i`, the gradient of the summed loss.
    """
    return from_gram(lambda gram: jnp.ones(len(gram)), shared, num_tasks)


def random_weights(key: jax.Array, *, shared: Mask = None, num_tasks: int | None = None) -> Surgery:
    """Draws new weights at each step, as the softmax of standard normal numbers.

    Lin et al. (2022) offer it as the baseline that any other method should beat.
    """
    require_key(key, "Random weighting")

    def rule(gram: jax.Array, key: jax.Array, state: None) -> tuple[jax.Array, None]:
        return jax.nn.softmax(jax.random.normal(key, (len(gram),), jnp.float32)), state

    return from_rule(rule, key, shared=shared, num_tasks=num_tasks)


def grad_vac(
    key: jax.Array, beta: float = 0.01, *, shared: Mask = None, num_tasks: int | None = None
) -> Surgery:
    """Turns each gradient towards the others until it is as like them as it usually is.

    Each pair of tasks has a target, a running mean of their cosine, which starts at 0 and moves by
    `beta` at each step. Each `p_i` starts as `g_i` and meets the other tasks in a random order.
    Where its cosine with `g_j` is under the target, it gains enough of `g_j` to reach it (Wang et
    al. 2021). The first step is therefore PCGrad's. `beta` is the paper's, and TorchJD's is 0.5.
    """
    require_key(key, "GradVac")
    require_nonnegative("beta", beta, most=1)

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

    def turn(task: jax.Array, order: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns `p_i / |g_i|` as a mix of the unit gradients."""

        def meet(mix: jax.Array, other: jax.Array) -> tuple[jax.Array, jax.Array]:
            length = jnp.sqrt(jnp.maximum(mix @ cosines @ mix, 0))
            cosine = jnp.clip(mix @ cosines[other] * reciprocal(length), -1, 1)
            target = targets[task, other]
            gain = length * (target * jnp.sqrt((1 - cosine**2) / (1 - target**2)) - cosine)
            gain = jnp.where((other != task) & (cosine < target), gain, 0)
            return mix.at[other].add(gain), cosine

        mix, met = jax.lax.scan(meet, jax.nn.one_hot(task, len(gram), dtype=gram.dtype), order)
        return mix, jnp.zeros_like(met).at[order].set(met)

    mixes, met = jax.vmap(turn)(jnp.arange(len(gram)), orders)
    return (norms @ mixes) * reciprocal(norms), met


def grad_drop(key: jax.Array, *, shared: Mask = None, num_tasks: int | None = None) -> Surgery:
    """Keeps, for each element, either the tasks' positive gradients or their negative ones.

    The positive ones are kept with the chance `(1 + sum(g) / sum(|g|)) / 2`, which is their share
    of the total size (Chen et al. 2020). Nothing leaks.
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


def imtl_g(*, shared: Mask = None, num_tasks: int | None = None) -> Surgery:
    """Takes weights that sum to 1 and give the update the same projection on every gradient.

    A weight may be negative (Liu et al. 2021).
    """

    def weights(gram: jax.Array) -> jax.Array:
        norms, cosines = norms_and_cosines(gram)
        mix = equal_angles(cosines) * reciprocal(norms)
        return mix * reciprocal(mix.sum())

    return from_gram(weights, shared, num_tasks)


def config(*, shared: Mask = None, num_tasks: int | None = None) -> Surgery:
    """Takes the direction that has the same angle with every gradient.

    The update's length is the sum of the gradients' projections on that direction (Liu, Chu and
    Thuerey 2025).
    """

    def weights(gram: jax.Array) -> jax.Array:
        norms, cosines = norms_and_cosines(gram)
        mix = equal_angles(cosines)
        along = cosines @ mix
        return (norms @ along) * reciprocal(mix @ along) * mix * reciprocal(norms)

    return from_gram(weights, shared, num_tasks)


def aligned_mtl(*, shared: Mask = None, num_tasks: int | None = None) -> Surgery:
    """Averages the gradients after making them orthogonal and of one length.

    With `J = U S V'`, the aligned gradients are the rows of `s U V'`, where `s` is the least
    singular value above zero (Senushkin et al. 2023).
    """

    def weights(gram: jax.Array) -> jax.Array:
        norms, cosines = norms_and_cosines(gram)
        # This factor of `gram` has the singular values of J, and loses fewer digits than `gram`.
        values, vectors = spectrum(cosines)
        left, singular, _ = jnp.linalg.svd(norms[:, None] * vectors * jnp.sqrt(values)[None, :])
        is_real = (values[::-1] > 0) & (singular > 0)
        least = singular.min(where=is_real, initial=jnp.inf)
        return left @ (jnp.where(is_real, least / singular, 0) * left.mean(axis=0))

    return from_gram(weights, shared, num_tasks)
