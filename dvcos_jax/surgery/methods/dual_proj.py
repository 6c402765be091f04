"""DualProj: the projection of gradient episodic memory (Lopez-Paz and Ranzato 2017)."""

from typing import Any

import jax

from dvcos_jax.surgery.gram import norms_and_cosines, reciprocal
from dvcos_jax.surgery.masks import Mask
from dvcos_jax.surgery.quadratic import definite, nonnegative_minimum
from dvcos_jax.surgery.rules import Surgery, from_rule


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
