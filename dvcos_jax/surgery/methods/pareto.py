"""The methods that solve a small convex problem, for a direction that harms no task.

They lead towards the Pareto front, where no task can gain unless another loses. On two gradients
that conflict, where PCGrad gives `[0.5, 1.5]`:

>>> grads = jnp.array([[1.0, 0.0], [-1.0, 1.0]])
>>> for tx in mgda(), cagrad(0.5), upgrad(), dual_proj(), nash_mtl(), fair_grad():
...     print([round(x, 3) + 0 for x in tx.update(grads, tx.init(jnp.zeros(2)))[0].tolist()])
[0.2, 0.4]
[0.25, 0.5]
[0.25, 0.75]
[0.0, 0.5]
[0.383, 0.924]
[0.678, 1.496]
"""

from typing import Any

import jax
import jax.numpy as jnp

from dvcos_jax.surgery.linalg import definite, nonnegative_minimum, norms_and_cosines, reciprocal
from dvcos_jax.surgery.rules import (
    Surgery,
    from_gram,
    from_rule,
    require_nonnegative,
    require_positive,
)
from dvcos_jax.surgery.transformation import Mask

_BISECTIONS = 48
_NEWTON_STEPS = 60


def mgda(*, shared: Mask = None, num_tasks: int | None = None) -> Surgery:
    """Takes the shortest convex combination of the tasks' gradients (Sener and Koltun 2018).

    The weights minimise `|sum_i w_i g_i|`, with `w >= 0` and `sum(w) = 1`. The gradients are not
    normalised first, so the smallest one dominates, and a gradient of zero stops the shared
    parameters for that step.
    """
    return from_gram(mgda_weights, shared, num_tasks)


@jax.jit
def mgda_weights(gram: jax.Array) -> jax.Array:
    """Returns MGDA's weights `[tasks]` for a Gram matrix `[tasks, tasks]`.

    The `y >= 0` that minimises `|y J|^2 + (sum(y) - 1)^2` is a multiple of them.
    """
    norms, cosines = norms_and_cosines(gram)
    scale = jnp.where(norms == norms.min(), 1, norms.min() * reciprocal(norms))
    y = scale * nonnegative_minimum(definite(cosines) + jnp.outer(scale, scale), scale)
    return y * reciprocal(y.sum())


def cagrad(c: float = 0.5, *, shared: Mask = None, num_tasks: int | None = None) -> Surgery:
    """Takes the direction near the mean gradient that is best for the worst task.

    The update is the `d` that maximises `min_i g_i . d` in the ball `|d - mean| <= c |mean|` (Liu
    et al. 2021). As in TorchJD, it is not rescaled.
    """
    require_nonnegative("c", c)
    return from_gram(lambda gram: cagrad_weights(gram, jnp.float32(c)), shared, num_tasks)


@jax.jit
def cagrad_weights(gram: jax.Array, c: float) -> jax.Array:
    """Returns CAGrad's weights `[tasks]` for a Gram matrix `[tasks, tasks]`.

    It bisects for the highest level `t` that every `g_i . d` can reach inside the ball. For one
    level, the `d` nearest to the mean is `mean + y J`, where `y >= 0` minimises
    `y'Gy / 2 - y'(t - J mean)`. A task with a zero gradient sets no bound.
    """
    norms, cosines = norms_and_cosines(gram)
    norms *= reciprocal(norms.max())  # The weights do not depend on the scale.
    ridged = definite(cosines)
    inverse_norms = reciprocal(norms)
    along = cosines @ norms / len(gram)  # the mean's component along each gradient
    radius = c * jnp.sqrt(jnp.maximum(along @ norms / len(gram), 0))

    def move_to(level: jax.Array) -> jax.Array:
        return nonnegative_minimum(ridged, level * inverse_norms - along)

    def halve(_: int, bounds: jax.Array) -> jax.Array:
        middle = bounds.mean()
        move = move_to(middle)
        inside = move @ ridged @ move <= radius**2
        return jnp.where(inside, bounds.at[0].set(middle), bounds.at[1].set(middle))

    levels = norms[None, :] * jnp.stack([along, along + radius])
    bounds = jnp.where(norms[None, :] > 0, levels, levels.max()).min(axis=1)
    highest_level = jax.lax.fori_loop(0, _BISECTIONS, halve, bounds)[0]
    return 1 / len(gram) + inverse_norms * move_to(highest_level)


def upgrad(*, shared: Mask = None, num_tasks: int | None = None) -> Surgery:
    """Averages the gradients' projections onto the directions that harm no task.

    Those directions are the cone of `d` with `g_j . d >= 0` for every `j` (Quinton and Rey 2024).
    TorchJD's default regulariser is larger than ours, which blurs a task with a small gradient.
    """
    return from_gram(upgrad_weights, shared, num_tasks)


@jax.jit
def upgrad_weights(gram: jax.Array) -> jax.Array:
    """Returns UPGrad's weights `[tasks]` for a Gram matrix `[tasks, tasks]`.

    The projection of `g_i` is the shortest `g_i + y J` with `y >= 0`.
    """
    norms, cosines = norms_and_cosines(gram)
    added = jax.vmap(nonnegative_minimum, (None, 0))(definite(cosines), -cosines)
    return (1 + (norms @ added) * reciprocal(norms)) / len(gram)


def dual_proj(*, shared: Mask = None, num_tasks: int | None = None) -> Surgery:
    """Projects the mean gradient onto the directions that harm no task.

    The update is the `d` nearest to the mean for which every `g_j . d >= 0` (Lopez-Paz and Ranzato
    2017, equation 11).
    """

    def weights(gram: jax.Array) -> jax.Array:
        norms, cosines = norms_and_cosines(gram)
        added = nonnegative_minimum(definite(cosines), -cosines @ norms)
        return (1 + added * reciprocal(norms)) / len(gram)

    return from_gram(weights, shared, num_tasks)


def nash_mtl(
    max_norm: float | None = 1.0, *, shared: Mask = None, num_tasks: int | None = None
) -> Surgery:
    """Takes the direction that maximises the product of the tasks' progress.

    The weights solve `G w = 1 / w` (Navon et al. 2022), here exactly and at every step. No task's
    scale matters, and the update has the length `sqrt(tasks)` until it is cut to `max_norm`, as in
    TorchJD.
    """
    if max_norm is not None:
        require_positive(max_norm=max_norm)

    def rule(gram: jax.Array, key: None, state: None, scale: Any) -> tuple[jax.Array, None]:
        weights = fair_weights(gram, scale, 1.0)
        if max_norm is None:
            return weights, state
        length = jnp.sqrt(jnp.sum(weights > 0, dtype=jnp.float32))
        return weights * jnp.minimum(1, max_norm / length), state

    return from_rule(rule, shared=shared, num_tasks=num_tasks)


def fair_grad(alpha: float = 2.0, *, shared: Mask = None, num_tasks: int | None = None) -> Surgery:
    """Takes the direction that shares progress among the tasks by alpha-fairness.

    The weights solve `G w = w^(-1 / alpha)` (Ban and Ji 2024, equation 4). A small `alpha` is near
    the sum, 1 is Nash-MTL, and a large one is near MGDA's direction. The update's length is not in
    proportion to the gradients'.
    """
    require_positive(alpha=alpha)

    def rule(gram: jax.Array, key: None, state: None, scale: Any) -> tuple[jax.Array, None]:
        return fair_weights(gram, scale, jnp.float32(alpha)), state

    return from_rule(rule, shared=shared, num_tasks=num_tasks)


@jax.jit
def fair_weights(gram: jax.Array, scale: jax.Array, alpha: float) -> jax.Array:
    """Returns the `w > 0` for which `G w = w^(-1 / alpha)`, where `G = scale^2 gram`.

    That `w` minimises a convex function, so Newton's method finds it. The unknowns are the ratios
    `z` of `w` to the solution for orthogonal gradients. A zero gradient gets the weight 0.
    """
    norms, cosines = norms_and_cosines(gram)
    has_gradient = norms != 0
    cosines = definite(cosines + jnp.diag(jnp.where(has_gradient, 0.0, 1.0)))
    norms = jnp.where(has_gradient, norms, 1)
    lengths = norms ** ((1 - alpha) / (1 + alpha))  # of `w_i g_i`, where `z` is 1

    def improve(_: int, z: jax.Array) -> jax.Array:
        wanted = z ** (-1 / alpha)
        residual = lengths * wanted - cosines @ (lengths * z)
        move = jnp.linalg.solve(cosines + jnp.diag(wanted / z / alpha), residual) / lengths
        return z + move / jnp.maximum(1, (-move / z).max() / 0.75)  # No entry may reach zero.

    z = jax.lax.fori_loop(0, _NEWTON_STEPS, improve, jnp.ones_like(norms))
    return jnp.where(has_gradient, z * (norms * scale) ** (-2 * alpha / (1 + alpha)), 0)
