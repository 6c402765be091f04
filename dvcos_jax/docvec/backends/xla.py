"""The XLA back end, for GPUs and TPUs: gathers and `jax.grad`, with one shape for a whole table.

Each row's non-zeros are cut into pieces of one width, and the pieces' results are added up.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from dvcos_jax.docvec.backends import AnyArray, Item, Result, widen
from dvcos_jax.docvec.objectives import Objective

_WIDTH = 16


class Pieces(NamedTuple):
    """Batches `[first, stop)` of `[batches, pieces, width]` arrays that all blocks share."""

    columns: Array
    counts: Array  # zero where a piece is padded
    owners: Array  # `[batches, pieces]`: the row within its block, in rising order
    first: int
    stop: int


class XlaBackend:
    name = "xla"
    device = None  # the default
    block_nonzeros = 1 << 30

    def __init__(self, own_score: bool = False) -> None:
        # A CPU wants a batch's gathered rows in its cache, and an accelerator wants few launches.
        on_cpu = jax.default_backend() == "cpu"
        self.block_rows = 2048 if on_cpu else 32_768
        if own_score:  # its noise term is costly, and a block's heaviest row sets the sample's size
            self.block_rows //= 8
        self._batch_pieces = 128 if on_cpu else 16_384

    def table(self, blocks: Sequence[tuple[Array, int]]) -> Array:
        rows, sizes = zip(*blocks, strict=True)
        table = jnp.zeros((sum(sizes) + len(rows[0]), rows[0].shape[1]), jnp.uint16)
        for block, start in zip(rows, accumulate(sizes, initial=0), strict=False):
            table = _write(table, block, start)  # over the padding of the block before
        return table[: sum(sizes)]

    def place(self, table: np.ndarray) -> Array:
        return jax.device_put(table)

    def prepare(self, counts: sparse.csr_array, spans: Sequence[slice]) -> list[Pieces]:
        blocks = [_cut(counts[span], self._batch_pieces) for span in spans]
        bounds = np.cumsum([0, *(len(owners) for _, _, owners in blocks)]).tolist()
        arrays = [_joined(parts, bounds[-1]) for parts in zip(*blocks, strict=True)]
        columns, values, owners = map(jnp.asarray, arrays)
        return [Pieces(columns, values, owners, *pair) for pair in pairwise(bounds)]

    def attraction(
        self, nonzeros: Pieces, rows: Array, table: AnyArray, objective: Objective
    ) -> tuple[Array, Array]:
        return _attraction(nonzeros, rows, table, objective)

    def map(self, function: Callable[[Item], Result], blocks: Iterable[Item]) -> list[Result]:
        return [function(block) for block in blocks]


def _cut(counts: sparse.csr_array, batch: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The columns, counts and owners of a block's pieces, padded to whole batches."""
    lengths = np.diff(counts.indptr)
    pieces = -(-lengths // _WIDTH)
    batches = -(-int(pieces.sum()) // batch)
    padded_starts = (np.cumsum(pieces) - pieces) * _WIDTH
    places = np.arange(counts.nnz) + np.repeat(padded_starts - counts.indptr[:-1], lengths)
    columns = np.zeros((batches, batch, _WIDTH), np.int32)
    values = np.zeros((batches, batch, _WIDTH), np.float32)
    owners = np.full((batches, batch), len(lengths) - 1, np.int32)
    columns.reshape(-1)[places] = counts.indices
    values.reshape(-1)[places] = counts.data
    owners.reshape(-1)[: pieces.sum()] = np.repeat(np.arange(len(lengths)), pieces)
    return columns, values, owners


def _joined(parts: Sequence[np.ndarray], batches: int) -> np.ndarray:
    """Pads the number of batches to a power of two, so that new texts rarely compile anew."""
    spare = (1 << max(batches - 1, 0).bit_length()) - batches
    return np.concatenate([*parts, np.zeros((spare, *parts[0].shape[1:]), parts[0].dtype)])


@partial(jax.jit, donate_argnames="table")
def _write(table: Array, rows: Array, start: int) -> Array:
    bits = rows.astype(jnp.bfloat16).view(jnp.uint16)
    return jax.lax.dynamic_update_slice_in_dim(table, bits, start, axis=0)


def _piece_loss(row: Array, others: Array, counts: Array, objective: Objective) -> Array:
    if objective.similarity:
        scores = jax.vmap(partial(objective.score, row))(jnp.asarray(widen(others)))
    else:
        scores = objective.scale * jnp.sum(widen(others) * row[None, :], axis=1)
    return jnp.sum(counts * jax.nn.softplus(-scores))


@jax.jit
def _attraction(
    pieces: Pieces, rows: Array, table: Array, objective: Objective
) -> tuple[Array, Array]:
    each_piece = jax.vmap(jax.value_and_grad(partial(_piece_loss, objective=objective)))

    def add_batch(batch: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
        owners = pieces.owners[batch]
        parts = each_piece(rows[owners], table[pieces.columns[batch]], pieces.counts[batch])
        return jax.tree.map(
            lambda total, part: total.at[owners].add(part, indices_are_sorted=True), totals, parts
        )

    zeros = jnp.zeros(len(rows), jnp.float32), jnp.zeros_like(rows)
    return jax.lax.fori_loop(pieces.first, pieces.stop, add_batch, zeros)
