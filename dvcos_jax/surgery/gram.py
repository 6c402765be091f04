"""The two operations on whole gradients: their Gram matrix, and their weighted sum."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

_PIECE = 1 << 14  # columns, so that a piece of every task stays in the cache
# A gradient whose squared norm is outside these bounds is measured again, moved by a power of two.
_SMALLEST, _LARGEST, _SHIFT = 2.0**-80, 2.0**100, 2.0**80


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

    On a CPU one long product is several times slower, and copies 16-bit rows to widen them.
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
