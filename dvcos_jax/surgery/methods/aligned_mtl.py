"""Aligned-MTL: independent component alignment (Senushkin et al. 2023)."""

from typing import Any

import jax
import jax.numpy as jnp

from dvcos_jax.surgery.gram import norms_and_cosines
from dvcos_jax.surgery.masks import Mask
from dvcos_jax.surgery.quadratic import spectrum
from dvcos_jax.surgery.rules import Surgery, from_rule


def aligned_mtl(*, shared: Mask = None, num_tasks: int | None = None) -> Surgery:
    """Averages the gradients after making them orthogonal and of one length.

    With `J = U S V'`, the aligned gradients are the rows of `s U V'`, where `s` is the least
    singular value above zero (Senushkin et al. 2023). `from_rule` describes the arguments.

    >>> tx = aligned_mtl()
    >>> update, _ = tx.update(jnp.array([[1.0, 0.0], [-1.0, 1.0]]), tx.init(jnp.zeros(2)))
    >>> [round(x, 3) for x in update.tolist()]
    [0.138, 0.415]
    """

    def rule(gram: jax.Array, key: None, state: None, scale: Any) -> tuple[jax.Array, None]:
        norms, cosines = norms_and_cosines(gram)
        # This factor of `gram` has the singular values of J, and loses fewer digits than `gram`.
        values, vectors = spectrum(cosines)
        left, singular, _ = jnp.linalg.svd(norms[:, None] * vectors * jnp.sqrt(values)[None, :])
        is_real = (values[::-1] > 0) & (singular > 0)
        least = singular.min(where=is_real, initial=jnp.inf)
        return left @ (jnp.where(is_real, least / singular, 0) * left.mean(axis=0)), state

    return from_rule(rule, shared=shared, num_tasks=num_tasks)
