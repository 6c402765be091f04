"""MGDA: the multiple-gradient descent algorithm (Sener and Koltun 2018)."""

from typing import Any

import jax
import jax.numpy as jnp

from dvcos_jax.surgery.gram import norms_and_cosines, reciprocal
from dvcos_jax.surgery.masks import Mask
from dvcos_jax.surgery.quadratic import definite, nonnegative_minimum
from dvcos_jax.surgery.rules import Surgery, from_rule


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
