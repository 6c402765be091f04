"""Solves the small quadratic problems behind the methods. They work on the cosines."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from dvcos_jax.surgery.gram import reciprocal

_RIDGE = 1e-6  # about ten times float32's rounding
_FLAT = 1e-6  # a slope counts as zero below this share of the terms that make it up


class _Search(NamedTuple):
    x: jax.Array
    free: jax.Array  # which entries may be above zero
    settled: jax.Array  # whether x is the best point with those entries
    steps: jax.Array


def definite(cosines: jax.Array) -> jax.Array:
    """Adds a ridge that outweighs rounding, so that dependent gradients have one solution."""
    deficit = jnp.maximum(-jnp.linalg.eigvalsh(cosines)[0], 0)
    return cosines + (_RIDGE + 2 * deficit) * jnp.eye(len(cosines), dtype=cosines.dtype)


def least_squares(cosines: jax.Array, b: jax.Array) -> jax.Array:
    """Returns the shortest `x` for which `cosines @ x` is nearest to `b`."""
    values, vectors = spectrum(cosines)
    return vectors @ (reciprocal(values) * (b @ vectors))


def spectrum(cosines: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the rising eigenvalues and their vectors. A value within rounding of 0 is 0."""
    values, vectors = jnp.linalg.eigh(cosines)
    return jnp.where(values < _RIDGE * len(values), 0, values), vectors


def equal_angles(cosines: jax.Array) -> jax.Array:
    """Returns the mix of the unit gradients whose dot product with each of them is 1.

    It is zero where the gradients cancel out, since no direction then helps them all.
    """
    mix = least_squares(cosines, jnp.diag(cosines))
    return jnp.where(mix @ cosines @ mix < _FLAT, 0, mix)


def nonnegative_minimum(a: jax.Array, b: jax.Array) -> jax.Array:
    """Returns the `x >= 0` that minimises `x'ax / 2 - b'x`, for a positive definite `a`.

    This is the active-set method of Lawson and Hanson. It ends at the exact solution, after about
    one step for each positive entry, so no step size or count of iterations needs tuning.
    """
    size = len(b)

    def descent(search: _Search) -> jax.Array:
        """Returns how fast each entry held at zero would lower the value, beyond rounding."""
        rounding = _FLAT * (jnp.abs(b) + jnp.abs(a) @ search.x)
        return jnp.where(search.free, 0, b - a @ search.x - rounding)

    def unfinished(search: _Search) -> jax.Array:
        # Rounding could free and hold one entry for ever, so the steps are bounded.
        return (search.steps < 8 * size) & (~search.settled | (descent(search).max() > 0))

    def step(search: _Search) -> _Search:
        x = search.x
        # Once x is settled, free the held entry that would lower the value fastest.
        steepest = jnp.arange(size) == descent(search).argmax()
        free = search.free | (search.settled & steepest)
        system = jnp.where(free[:, None] & free[None, :], a, jnp.eye(size, dtype=a.dtype))
        goal = jnp.linalg.solve(system, jnp.where(free, b, 0))
        # Go towards the goal until an entry reaches zero, and hold that one there.
        crossing = free & (goal < 0)
        reach = jnp.where(crossing, x / jnp.where(crossing, x - goal, 1), 1)
        free &= ~(crossing & (reach == reach.min()))
        x = jnp.where(crossing.any(), x + reach.min() * (goal - x), goal)
        x = jnp.where(free, jnp.maximum(x, 0), 0)
        return _Search(x, free, settled=~crossing.any(), steps=search.steps + 1)

    start = _Search(jnp.zeros_like(b), jnp.zeros(size, bool), jnp.array(True), jnp.array(0))
    return jax.lax.while_loop(unfinished, step, start).x
