"""CAGrad: conflict-averse gradient descent (Liu et al. 2021)."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from dvcos_jax.surgery.linalg import (
    definite,
    fair_weights,
    nonnegative_minimum,
    norms_and_cosines,
    reciprocal,
)
from dvcos_jax.surgery.rules import Surgery, from_rule, require_positive
from dvcos_jax.surgery.transformation import Mask

# FROM surgery.methods.mgda: MGDA: the multiple-gradient descent algorithm (Sener and Koltun 2018).


def mgda(*, shared: Mask = None, num_tasks: int | None = None) -> Surgery:
    """Takes the shortest convex combination of the tasks' gradients (Sener and Koltun 2018).

    The weights minimise `|sum_i w_i g_i|`, with `w >= 0` and `sum(w) = 1`. The gradients are not
    normalised first, so the smallest one dominates, and a gradient of zero stops the shared
    parameters for that step. `from_rule` describes the shapes, `shared` and `num_tasks`.

    >>> tx = mgda()
    >>> update, _ = tx.update(jnp.array([[1.0, 0.0], [-1.0, 1.0]]), tx.init(jnp.zeros(2)))
    >>> [round(x, 3) for x in update.tolist()]
    [0.2, 0.4]
    """

    def rule(gram: jax.Array, key: None, state: None, scale: Any) -> tuple[jax.Array, None]:
        return mgda_weights(gram), state

    return from_rule(rule, shared=shared, num_tasks=num_tasks)


@jax.jit
def mgda_weights(gram: jax.Array) -> jax.Array:
    """Returns MGDA's weights `[tasks]` for a Gram matrix `[tasks, tasks]`.

    The `y >= 0` that minimises `|y J|^2 + (sum(y) - 1)^2` is a multiple of them.
    """
    norms, cosines = norms_and_cosines(gram)
    scale = jnp.where(norms == norms.min(), 1, norms.min() * reciprocal(norms))
    y = scale * nonnegative_minimum(definite(cosines) + jnp.outer(scale, scale), scale)
    return y * reciprocal(y.sum())


# FROM surgery.methods.cagrad:

_BISECTIONS = 48


def cagrad(c: float = 0.5, *, shared: Mask = None, num_tasks: int | None = None) -> Surgery:
    """Takes the direction near the mean gradient that is best for the worst task.

    The update is the `d` that maximises `min_i g_i . d` in the ball `|d - mean| <= c |mean|` (Liu
    et al. 2021). As in TorchJD, it is not rescaled. `from_rule` describes the shapes, `shared` and
    `num_tasks`.

    >>> tx = cagrad(0.5)
    >>> update, _ = tx.update(jnp.array([[1.0, 0.0], [-1.0, 1.0]]), tx.init(jnp.zeros(2)))
    >>> [round(x, 3) for x in update.tolist()]
    [0.25, 0.5]
    """
    if not isinstance(c, jax.core.Tracer) and not (jnp.shape(c) == () and 0 <= c < math.inf):
        raise ValueError(f"`c` must be a number of at least 0, not {c!r}.")

    def rule(gram: jax.Array, key: None, state: None, scale: Any) -> tuple[jax.Array, None]:
        return cagrad_weights(gram, jnp.float32(c)), state

    return from_rule(rule, shared=shared, num_tasks=num_tasks)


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


# FROM surgery.methods.upgrad: UPGrad: the unconflicting projection of gradients (Quinton and Rey
# 2024).


def upgrad(*, shared: Mask = None, num_tasks: int | None = None) -> Surgery:
    """Averages the gradients' projections onto the directions that harm no task.

    Those directions are the cone of `d` with `g_j . d >= 0` for every `j` (Quinton and Rey 2024).
    TorchJD's default regulariser is larger than ours, which blurs a task with a small gradient.
    `from_rule` describes the shapes, `shared` and `num_tasks`.

    >>> import jax.numpy as jnp
    >>> tx = upgrad()
    >>> update, _ = tx.update(jnp.array([[1.0, 0.0], [-1.0, 1.0]]), tx.init(jnp.zeros(2)))
    >>> [round(x, 3) for x in update.tolist()]
    [0.25, 0.75]
    """

    def rule(gram: jax.Array, key: None, state: None, scale: Any) -> tuple[jax.Array, None]:
        return upgrad_weights(gram), state

    return from_rule(rule, shared=shared, num_tasks=num_tasks)


@jax.jit
def upgrad_weights(gram: jax.Array) -> jax.Array:
    """Returns UPGrad's weights `[tasks]` for a Gram matrix `[tasks, tasks]`.

    The projection of `g_i` is the shortest `g_i + y J` with `y >= 0`.
    """
    norms, cosines = norms_and_cosines(gram)
    added = jax.vmap(nonnegative_minimum, (None, 0))(definite(cosines), -cosines)
    return (1 + (norms @ added) * reciprocal(norms)) / len(gram)


# FROM surgery.methods.dual_proj: DualProj: the projection of gradient episodic memory (Lopez-Paz
# and Ranzato 2017).


def dual_proj(*, shared: Mask = None, num_tasks: int | None = None) -> Surgery:
    """Projects the mean gradient onto the directions that harm no task.

    The update is the `d` nearest to the mean for which every `g_j . d >= 0` (Lopez-Paz and Ranzato
    2017, equation 11). `from_rule` describes the arguments.

    >>> import jax.numpy as jnp
    >>> tx = dual_proj()
    >>> update, _ = tx.update(jnp.array([[1.0, 0.0], [-1.0, 1.0]]), tx.init(jnp.zeros(2)))
    >>> [round(x, 3) + 0 for x in update.tolist()]
    [0.0, 0.5]
    """

    def rule(gram: jax.Array, key: None, state: None, scale: Any) -> tuple[jax.Array, None]:
        norms, cosines = norms_and_cosines(gram)
        added = nonnegative_minimum(definite(cosines), -cosines @ norms)
        return (1 + added * reciprocal(norms)) / len(gram), state

    return from_rule(rule, shared=shared, num_tasks=num_tasks)


# FROM surgery.methods.nash_mtl: Nash-MTL: multi-task learning as a bargaining game (Navon et al.
# 2022).


def nash_mtl(
    max_norm: float | None = 1.0, *, shared: Mask = None, num_tasks: int | None = None
) -> Surgery:
    """Takes the direction that maximises the product of the tasks' progress.

    The weights solve `G w = 1 / w` (Navon et al. 2022), here exactly and at every step. No task's
    scale matters, and the update has the length `sqrt(tasks)` until it is cut to `max_norm`, as in
    TorchJD. `from_rule` describes the other arguments.

    >>> tx = nash_mtl()
    >>> update, _ = tx.update(jnp.array([[1.0, 0.0], [-1.0, 1.0]]), tx.init(jnp.zeros(2)))
    >>> [round(x, 3) for x in update.tolist()]
    [0.383, 0.924]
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


# FROM surgery.methods.fair_grad: FairGrad: fair resource allocation among tasks (Ban and Ji 2024).


def fair_grad(alpha: float = 2.0, *, shared: Mask = None, num_tasks: int | None = None) -> Surgery:
    """Takes the direction that shares progress among the tasks by alpha-fairness.

    The weights solve `G w = w^(-1 / alpha)` (Ban and Ji 2024, equation 4). A small `alpha` is near
    the sum, 1 is Nash-MTL, and a large one is near MGDA's direction. The update's length is not in
    proportion to the gradients'. `from_rule` describes the other arguments.

    >>> tx = fair_grad()
    >>> update, _ = tx.update(jnp.array([[1.0, 0.0], [-1.0, 1.0]]), tx.init(jnp.zeros(2)))
    >>> [round(x, 3) for x in update.tolist()]
    [0.678, 1.496]
    """
    require_positive(alpha=alpha)

    def rule(gram: jax.Array, key: None, state: None, scale: Any) -> tuple[jax.Array, None]:
        return fair_weights(gram, scale, jnp.float32(alpha)), state

    return from_rule(rule, shared=shared, num_tasks=num_tasks)
