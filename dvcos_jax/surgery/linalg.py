"""The linear algebra of the methods.

Only two operations touch whole gradients: their Gram matrix, and their weighted sum. The solvers
that follow work on the cosines, a small matrix `[tasks, tasks]`.
"""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_PIECE = 1 << 14  # columns, so that a piece of every task stays in the cache
# A gradient whose squared norm is outside these bounds is measured again, moved by a power of two.
_SMALLEST, _LARGEST, _SHIFT = 2.0**-80, 2.0**100, 2.0**80
_FEW_TASKS = 6
_RIDGE = 1e-6  # about ten times float32's rounding
_FLAT = 1e-6  # a slope counts as zero below this share of the terms that make it up


class Geometry(NamedTuple):
    """The lengths of the tasks' gradients and the angles between them, in float32."""

    gram: jax.Array  # `[tasks, tasks]`: `g_i . g_j`, which can leave float32's range
    scale: jax.Array  # a power of two near the middle of the norms
    scaled_gram: jax.Array  # the Gram matrix of `g / scale`
    norms: jax.Array
    cosines: jax.Array


def measure(stacks: Sequence[jax.Array], tasks: int) -> Geometry:
    """Measures gradients of any size that float32 holds. Most need only one pass."""

    def factors_for(gram: jax.Array) -> jax.Array:
        squares = jnp.diag(gram)
        return jnp.where(squares < _SMALLEST, _SHIFT, jnp.where(squares > _LARGEST, 1 / _SHIFT, 1))

    def attempt(found: tuple[jax.Array, jax.Array], is_first: jax.Array) -> tuple:
        factors = jnp.where(is_first, 1, factors_for(found[0])).astype(jnp.float32)
        is_due = is_first | (factors != 1).any()
        gram = jax.lax.cond(is_due, lambda: gram_matrix(stacks, factors), lambda: found[0])
        return (gram, factors), None

    # A loop of two, so that the pass compiles once.
    start = jnp.zeros((tasks, tasks), jnp.float32), jnp.ones(tasks, jnp.float32)
    (gram, factors), _ = jax.lax.scan(attempt, start, jnp.array([True, False]))
    norms, cosines = norms_and_cosines(gram)
    norms /= factors
    _, powers = jnp.frexp(jax.lax.stop_gradient(norms))
    has_size = norms > 0
    highest = powers.max(where=has_size, initial=-126)
    lowest = powers.min(where=has_size, initial=126)
    scale = jnp.ldexp(jnp.float32(1), (highest + lowest) // 2)

    def times(by: jax.Array) -> jax.Array:
        by = jnp.where(norms == 0, 1, by)
        return gram * by[:, None] * by[None, :]

    return Geometry(times(1 / factors), scale, times(1 / (factors * scale)), norms, cosines)


def gram_matrix(stacks: Iterable[jax.Array], factors: jax.Array) -> jax.Array:
    """Returns the float32 Gram matrix of `factors[i] g_i`, over leaves `[tasks, ...]`."""
    tasks = len(factors)
    gram = jnp.zeros((tasks, tasks), jnp.float32)
    for stack in stacks:
        rows = stack.reshape(tasks, stack.size // tasks)
        if rows.shape[1] > _PIECE:
            ways = {"cpu": _products_in_pieces, "default": _products}
            gram += jax.lax.platform_dependent(rows, factors, **ways)
        else:
            gram += _products(rows, factors)
    return gram


def _products(rows: jax.Array, factors: jax.Array) -> jax.Array:
    rows = rows.astype(wide(rows)) * factors.astype(wide(rows))[:, None]
    return jnp.einsum("in,jn->ij", rows, rows, precision="highest").astype(jnp.float32)


def _products_in_pieces(rows: jax.Array, factors: jax.Array) -> jax.Array:
    """Computes `_products` over a few columns at a time.

    On a CPU one long product is slower, and copies 16-bit rows to widen them.
    """
    pieces = rows.shape[1] // _PIECE

    def add(piece: jax.Array, gram: jax.Array) -> jax.Array:
        # Without the barrier, XLA hoists that copy out of the loop and widens the whole rows.
        pinned, piece = jax.lax.optimization_barrier((rows, piece))
        columns = jax.lax.dynamic_slice_in_dim(pinned, piece * _PIECE, _PIECE, 1)
        return gram + _products(columns, factors)

    return jax.lax.fori_loop(0, pieces, add, _products(rows[:, pieces * _PIECE :], factors))


def weighted_sum(weights: jax.Array, stack: jax.Array) -> jax.Array:
    """Returns `sum_i weights[i] stack[i]` in the stack's type, added up in at least float32."""
    dtype = wide(stack)
    terms = [w * row.astype(dtype) for w, row in zip(weights.astype(dtype), stack, strict=True)]
    return sum(terms[1:], terms[0]).astype(stack.dtype)


def norms_and_cosines(gram: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the gradients' norms `[tasks]` and cosines `[tasks, tasks]`, from their Gram matrix.

    A zero gradient has the cosine 0 with every gradient, itself included.
    """
    norms = jnp.sqrt(jnp.diag(gram))
    inverse = reciprocal(norms)
    return norms, jnp.clip(gram * inverse[:, None] * inverse[None, :], -1, 1)


def reciprocal(x: jax.Array) -> jax.Array:
    """Returns `1 / x`, and 0 where `x` is 0."""
    return jnp.where(x == 0, 0, 1 / jnp.where(x == 0, 1, x))


def wide(array: jax.Array) -> jnp.dtype:
    """Returns the type in which to add up the array's numbers: float32, or its own if wider."""
    return array.dtype if array.dtype.itemsize > 4 else jnp.dtype(jnp.float32)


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


class _Search(NamedTuple):
    x: jax.Array
    free: jax.Array  # which entries may be above zero
    settled: jax.Array  # whether x is the best point with those entries
    steps: jax.Array


def nonnegative_minimum(a: jax.Array, b: jax.Array) -> jax.Array:
    """Returns the `x >= 0` that minimises `x'ax / 2 - b'x`, for a positive definite `a`.

    This is the active-set method of Lawson and Hanson. It ends at the exact solution, after about
    one step for each positive entry, so no step size or count of iterations needs tuning.
    """
    size = len(b)
    if size <= _FEW_TASKS:
        return _try_every_support(a, b)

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


def _try_every_support(a: jax.Array, b: jax.Array) -> jax.Array:
    """Solves for each set of positive entries at once, and keeps the answer that is optimal.

    A GPU waits for the host at each turn of a loop whose length is unknown, and this has none.
    """
    free = np.array(list(product((False, True), repeat=len(b))))
    systems = jnp.where(free[:, :, None] & free[:, None, :], a[None], np.eye(len(b), dtype=a.dtype))
    x = jnp.linalg.solve(systems, jnp.where(free, b[None], 0)[..., None])[..., 0]
    # At the minimum no free entry is negative, and no held one would lower the value.
    rounding = _FLAT * (jnp.abs(b)[None] + jnp.abs(x) @ jnp.abs(a))
    faults = jnp.maximum(jnp.where(free, -x, b[None] - x @ a - rounding), 0)
    return jnp.maximum(x[faults.max(axis=1).argmin()], 0)
