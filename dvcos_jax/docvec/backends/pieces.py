"""The sum over non-zeros (see `backends`) in XLA: gathers and `jax.grad`, in one shape.

Each row's non-zeros are cut into pieces of one width, and the pieces' results are added up.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from dvcos_jax.docvec import core
from dvcos_jax.docvec.host.tables import AnyArray, widen
from dvcos_jax.docvec.objectives import Objective

WIDTH = 16


class Pieces(NamedTuple):
    """The non-zeros in pieces. Block `b` has the batches from `bounds[b]` to `bounds[b + 1]`."""

    columns: AnyArray  # `[batches, pieces, width]`
    counts: AnyArray  # zero where a piece is padded
    owners: AnyArray  # `[batches, pieces]`: the row within its block, in rising order
    bounds: AnyArray


def batch_bounds(lengths: np.ndarray, batch: int) -> np.ndarray:
    """Returns `Pieces.bounds`. `lengths` has each row's number of non-zeros: `[blocks, rows]`."""
    pieces = (-(-lengths // WIDTH)).sum(axis=1, dtype=np.int64)
    return np.append(0, np.cumsum(-(-pieces // batch)))


def cut(counts: sparse.csr_array, lengths: np.ndarray, batch: int, batches: int) -> Pieces:
    """Cuts the counts into `batches` batches of `batch` pieces, padded with zero counts.

    `lengths` is as for `batch_bounds`, with zeros after the last row.
    """
    bounds = batch_bounds(lengths, batch)
    offsets = np.cumsum(lengths.sum(axis=1, dtype=np.int64))
    columns = np.zeros((batches, batch, WIDTH), np.int32)
    values = np.zeros((batches, batch, WIDTH), np.float32)
    owners = np.full((batches, batch), lengths.shape[1] - 1, np.int32)
    for own, first, stop in zip(lengths.astype(np.int64), bounds, offsets, strict=False):
        pieces = -(-own // WIDTH)
        source = slice(stop - own.sum(), stop)
        padding = pieces * WIDTH - own
        places = np.arange(own.sum()) + np.repeat(np.cumsum(padding) - padding, own)
        columns[first:].reshape(-1)[places] = counts.indices[source]
        values[first:].reshape(-1)[places] = counts.data[source]
        owners[first:].reshape(-1)[: pieces.sum()] = np.repeat(np.arange(len(own)), pieces)
    return Pieces(columns, values, owners, bounds.astype(np.int32))


def attraction(
    pieces: Pieces, block: Array | int, rows: Array, table: Array, objective: Objective
) -> tuple[Array, Array]:
    """Returns the losses `[B]` and gradients `[B, D]` of a block's rows, summed over the pieces."""
    columns, counts, all_owners, bounds = map(jnp.asarray, pieces)

    def add_batch(batch: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
        owners = all_owners[batch]
        others = jnp.asarray(table).at[columns[batch]].get(mode="promise_in_bounds")
        parts = core.attraction(objective, rows[owners], jnp.asarray(widen(others)), counts[batch])
        return jax.tree.map(
            lambda total, part: total.at[owners].add(part, indices_are_sorted=True), totals, parts
        )

    zeros = jnp.zeros(len(rows), jnp.float32), jnp.zeros_like(rows)
    return jax.lax.fori_loop(bounds[block], bounds[block + 1], add_batch, zeros)
