"""The only two operations on whole gradients: their Gram matrix, and their weighted sum."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp

_PIECE = 1 << 14  # columns, so that a piece of every task stays in the cache


def gram_matrix(stacks: Iterable[jax.Array], tasks: int) -> jax.Array:
    """Returns `G[i, j] = g_i . g_j` in float32, summed over leaves of the shape `[tasks, ...]`."""
    gram = jnp.zeros((tasks, tasks), jnp.float32)
    for stack in stacks:
        rows = stack.reshape(tasks, stack.size // tasks)
        if rows.shape[1] > _PIECE:
            gram += jax.lax.platform_dependent(rows, cpu=_products_in_pieces, default=_products)
        else:
            gram += _products(rows)
    return gram


def _products(rows: jax.Array) -> jax.Array:
    return jnp.einsum(
        "in,jn->ij", rows, rows, precision="highest", preferred_element_type=wide(rows)
    ).astype(jnp.float32)


def _products_in_pieces(rows: jax.Array) -> jax.Array:
    """Computes `_products` over a few columns at a time.

    On a CPU one long product is several times slower, and copies 16-bit rows to widen them.
    """
    pieces = rows.shape[1] // _PIECE

    def add(piece: jax.Array, gram: jax.Array) -> jax.Array:
        # Without the barrier, XLA hoists that copy out of the loop and widens the whole rows.
        pinned, piece = jax.lax.optimization_barrier((rows, piece))
        return gram + _products(jax.lax.dynamic_slice_in_dim(pinned, piece * _PIECE, _PIECE, 1))

    return jax.lax.fori_loop(0, pieces, add, _products(rows[:, pieces * _PIECE :]))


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
