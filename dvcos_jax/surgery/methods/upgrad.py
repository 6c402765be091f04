"""UPGrad: the unconflicting projection of gradients (Quinton and Rey 2024)."""

from typing import Any

import jax

from dvcos_jax.surgery.gram import norms_and_cosines, reciprocal
from dvcos_jax.surgery.masks import Mask
from dvcos_jax.surgery.quadratic import definite, nonnegative_minimum
from dvcos_jax.surgery.rules import Surgery, from_rule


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
