"""IMTL-G: impartial multi-task learning, by the gradients (Liu et al. 2021)."""

from typing import Any

import jax

from dvcos_jax.surgery.gram import norms_and_cosines, reciprocal
from dvcos_jax.surgery.masks import Mask
from dvcos_jax.surgery.quadratic import equal_angles
from dvcos_jax.surgery.rules import Surgery, from_rule


def imtl_g(*, shared: Mask = None, num_tasks: int | None = None) -> Surgery:
    """Takes weights that sum to 1 and give the update the same projection on every gradient.

    A weight may be negative (Liu et al. 2021). `from_rule` describes the arguments.

    >>> import jax.numpy as jnp
    >>> tx = imtl_g()
    >>> update, _ = tx.update(jnp.array([[1.0, 0.0], [-1.0, 1.0]]), tx.init(jnp.zeros(2)))
    >>> [round(x, 3) for x in update.tolist()]
    [0.172, 0.414]
    """

    def rule(gram: jax.Array, key: None, state: None, scale: Any) -> tuple[jax.Array, None]:
        norms, cosines = norms_and_cosines(gram)
        weights = equal_angles(cosines) * reciprocal(norms)
        return weights * reciprocal(weights.sum()), state

    return from_rule(rule, shared=shared, num_tasks=num_tasks)
