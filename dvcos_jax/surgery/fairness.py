"""Solves the bargaining problem behind FairGrad and Nash-MTL."""

import jax
import jax.numpy as jnp

from dvcos_jax.surgery.gram import norms_and_cosines
from dvcos_jax.surgery.quadratic import definite

_NEWTON_STEPS = 60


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
