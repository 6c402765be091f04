"""ConFIG: conflict-free inverse gradients (Liu, Chu and Thuerey 2025)."""

from typing import Any

import jax

from dvcos_jax.surgery.gram import norms_and_cosines, reciprocal
from dvcos_jax.surgery.masks import Mask
from dvcos_jax.surgery.quadratic import equal_angles
from dvcos_jax.surgery.rules import Surgery, from_rule


def config(*, shared: Mask = None, num_tasks: int | None = None) -> Surgery:
    """Takes the direction that has the same angle with every gradient.

    The update's length is the sum of the gradients' projections on that direction (Liu, Chu and
    Thuerey 2025). `from_rule` describes the arguments.

    >>> import jax.numpy as jnp
    >>> tx = config()
    >>> update, _ = tx.update(jnp.array([[1.0, 0.0], [-1.0, 1.0]]), tx.init(jnp.zeros(2)))
    >>> [round(x, 3) for x in update.tolist()]
    [0.354, 0.854]
    """

    def rule(gram: jax.Array, key: None, state: None, scale: Any) -> tuple[jax.Array, None]:
        norms, cosines = norms_and_cosines(gram)
        mix = equal_angles(cosines)
        along = cosines @ mix
        return (norms @ along) * reciprocal(mix @ along) * mix * reciprocal(norms), state

    return from_rule(rule, shared=shared, num_tasks=num_tasks)
