"""CAGrad: conflict-averse gradient descent (Liu et al. 2021)."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from dvcos_jax.surgery.gram import norms_and_cosines, reciprocal
from dvcos_jax.surgery.masks import Mask
from dvcos_jax.surgery.quadratic import definite, nonnegative_minimum
from dvcos_jax.surgery.rules import Surgery, from_rule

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
