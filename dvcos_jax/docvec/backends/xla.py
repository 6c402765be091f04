"""The XLA back end, for GPUs and TPUs. A half-epoch is one compiled call, on every device at once.

Row `r` lives on device `r % devices`, which shares out the heavy rows evenly. Each device also has
a whole copy of the fixed table, in 16 bits. An array is `[devices * blocks, rows of a block, ...]`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from scipy import sparse

from dvcos_jax.docvec import core
from dvcos_jax.docvec.backends.base import Fixed, Problem, RowStream, Start
from dvcos_jax.docvec.core.steps import Loss, Moments, Sample, State, Weights, noise_term, step
from dvcos_jax.docvec.noise import AnyArray, NoiseArrays, add_moments, widen
from dvcos_jax.docvec.objectives import Objective, as_objective, dot
from dvcos_jax.runtime import devices
from dvcos_jax.runtime.devices import AXIS, REPEATED, SPLIT

_PIECE_WIDTH = 16  # non-zeros


class XlaBackend:
    """A `Backend` that shares each table's rows among some devices."""

    name = "xla"

    def __init__(self, shared: list[Any], own_score: bool = False) -> None:
        self.devices = shared
        self._mesh = devices.mesh_of(shared)
        self.device = self._mesh.local_devices[0]
        # A CPU wants a batch's gathered rows in its cache, and an accelerator wants few launches.
        on_cpu = self.device.platform == "cpu"
        self.block_rows = 2048 if on_cpu else 32_768 * len(shared)
        if own_score:  # its noise term is costly, and a block's heaviest row sets the sample's size
            self.block_rows //= 8
        self._batch_pieces = 96 if on_cpu else 16_384

    def side(self, problem: Problem, start: Start) -> "XlaSide":
        return XlaSide(problem, start, self._mesh, self._batch_pieces)

    def place(self, table: AnyArray) -> Array:
        return table if isinstance(table, Array) else devices.repeat(self._mesh, table)


class XlaSide:
    """A `Side` whose rows are split over a mesh of devices, as `sharded` holds them."""

    def __init__(self, problem: Problem, start: Start, mesh: Mesh, batch: int) -> None:
        self._objective = as_objective(problem.objective)
        self._momentum = problem.momentum
        self._mesh = mesh
        self.noise_weights = problem.noise_weights
        counts = problem.counts
        size = counts.shape[0]
        own_rows = math.ceil(problem.block_rows / mesh.size)  # of a block, on each device
        block = own_rows * mesh.size
        self.spans = [slice(first, min(first + block, size)) for first in range(0, size, block)]
        self._shape = _rounded_up(len(self.spans)), own_rows

        all_lengths = np.diff(counts.indptr)
        lengths = [self._part(all_lengths, place) for place in range(mesh.size)]
        batches = _rounded_up(max(int(batch_bounds(own, batch)[-1]) for own in lengths))

        def cut_for(place: int) -> Pieces:
            own = counts[place :: mesh.size] if mesh.size > 1 else counts
            return cut(own, lengths[place], batch, batches)

        self._pieces = devices.split(mesh, cut_for)
        self._weights = Weights(*map(self._split, (problem.noise_weights, problem.penalty_weights)))
        self._shares = self._split(problem.shares)
        steps = problem.step_shares
        self._step_shares = None if steps is None else self._split(steps[:, None])
        rows = start(slice(0, size))
        self.sharded = State(self._split(rows), self._split(rows[:0]) if problem.momentum else None)

    def improve(self, fixed: Fixed, *lengths: float) -> tuple[float, float]:
        noise = fixed.noise
        term = _Draws.of(noise) if isinstance(noise, list) else noise_term(noise)
        self.sharded, loss = improve(
            self._mesh,
            self._objective,
            self.sharded,
            (self._weights, self._pieces, self._step_shares),
            (fixed.table, term, fixed.whitener),
            (len(self.spans), np.array(lengths, np.float32), self._momentum),
        )
        return float(loss.fit), float(loss.penalty)

    def table(self) -> Array:
        return table_of(self._mesh, self.sharded.rows)

    def moments(self) -> NoiseArrays:
        sums = weighted_sums(self._mesh, self.sharded.rows, self._shares)
        return add_moments([jax.device_get(sums)])

    def rows(self) -> np.ndarray:
        return self._gathered(self.sharded.rows)

    def state(self) -> list[np.ndarray]:
        return list(map(self._gathered, jax.tree.leaves(self.sharded)))

    def restore(self, state: RowStream) -> None:
        size = len(self.noise_weights)
        self.sharded = jax.tree.map(lambda _: self._split(state.take(size)), self.sharded)

    def _part(self, values: np.ndarray, place: int) -> np.ndarray:
        """Returns one device's rows, padded with zeros to its blocks."""
        own, rest = values[place :: self._mesh.size], values.shape[1:]
        part = np.zeros((*self._shape, *rest), values.dtype)
        part.reshape(-1, *rest)[: len(own)] = own
        return part

    def _split(self, values: np.ndarray) -> Array:
        return devices.split(self._mesh, partial(self._part, np.asarray(values, np.float32)))

    def _gathered(self, array: Array) -> np.ndarray:
        by_device = devices.gather(array).reshape(self._mesh.size, -1, array.shape[-1])
        return np.stack(list(by_device), axis=1).reshape(-1, array.shape[-1])[: self.spans[-1].stop]


@partial(jax.jit, static_argnames="mesh", donate_argnames="state")
def improve(
    mesh: Mesh,
    objective: Objective,
    state: State,
    own: tuple[Weights, "Pieces", Array | None],
    fixed: tuple[Array, "Moments | Sample | _Draws", Array | None],
    plan: tuple[int, Array, float],
) -> tuple[State, Loss]:
    """Takes a step of each length for every block, on all the devices at once.

    `fixed` is as `Fixed`. The `plan` has the number of blocks, the lengths and the momentum.
    """

    def on_device(state: State, own: Any, fixed: Any, plan: Any) -> tuple[State, Loss]:
        all_weights, nonzeros, step_shares = own
        table, term, whitener = fixed
        blocks, lengths, momentum = plan

        def improve_block(block: Array, carried: tuple[State, Loss]) -> tuple[State, Loss]:
            state, total = carried
            before, weights = jax.tree.map(lambda array: array[block], (state, all_weights))
            share = 1.0 if step_shares is None else step_shares[block]

            def take_step(now: State, length: Array) -> tuple[State, Loss]:
                pull = attraction(nonzeros, block, now.rows, table, objective)

                def move(term: Moments | Sample) -> tuple[State, Loss]:
                    own = length * share
                    return step(objective, term, now, weights, pull, own, momentum, whitener)

                return term.apply(move, block, table) if isinstance(term, _Draws) else move(term)

            after, losses = jax.lax.scan(take_step, before, lengths)
            put = partial(jax.lax.dynamic_update_index_in_dim, index=block, axis=0)
            total = jax.tree.map(lambda so_far, each: so_far + each[-1], total, losses)
            return jax.tree.map(put, state, after), total

        zero = jnp.zeros((), jnp.float32)
        state, total = jax.lax.fori_loop(0, blocks, improve_block, (state, Loss(zero, zero)))
        return state, jax.lax.psum(total, AXIS)

    specs = (SPLIT, SPLIT, REPEATED, REPEATED), (SPLIT, REPEATED)
    return _on_devices(mesh, on_device, *specs)(state, own, fixed, plan)


@partial(jax.jit, static_argnames="mesh")
def table_of(mesh: Mesh, rows: Array) -> Array:
    """Gathers the rows into a whole bfloat16 table on each device."""

    def on_device(rows: Array) -> Array:
        bits = rows.astype(jnp.bfloat16).view(jnp.uint16)
        whole = jax.lax.all_gather(bits, AXIS, axis=2) if mesh.size > 1 else bits
        return whole.reshape(-1, rows.shape[-1])

    return _on_devices(mesh, on_device, SPLIT, REPEATED)(rows)


@partial(jax.jit, static_argnames="mesh")
def weighted_sums(mesh: Mesh, rows: Array, shares: Array) -> tuple[Array, Array]:
    """Does what `noise.weighted_sums` does, over all the blocks of all the devices."""

    def add(totals: tuple[Array, Array], block: tuple[Array, Array]) -> tuple[Any, None]:
        rows, shares = block
        sums = dot(shares, rows), dot((shares[:, None] * rows).T, rows)
        return jax.tree.map(jnp.add, totals, sums), None

    def on_device(rows: Array, shares: Array) -> tuple[Array, Array]:
        width = rows.shape[-1]
        zeros = jnp.zeros(width, rows.dtype), jnp.zeros((width, width), rows.dtype)
        return jax.lax.psum(jax.lax.scan(add, zeros, (rows, shares))[0], AXIS)

    return _on_devices(mesh, on_device, SPLIT, REPEATED)(rows, shares)


class Pieces(NamedTuple):
    """Each row's non-zeros, cut into pieces of one width, so that XLA gathers in one shape.

    Block `b` has the batches from `bounds[b]` to `bounds[b + 1]`.
    """

    columns: AnyArray  # `[batches, pieces, width]`
    counts: AnyArray  # zero where a piece is padded
    owners: AnyArray  # `[batches, pieces]`: the row within its block, in rising order
    bounds: AnyArray


def batch_bounds(lengths: np.ndarray, batch: int) -> np.ndarray:
    """Returns `Pieces.bounds`. `lengths` has each row's number of non-zeros: `[blocks, rows]`."""
    pieces = (-(-lengths // _PIECE_WIDTH)).sum(axis=1, dtype=np.int64)
    return np.append(0, np.cumsum(-(-pieces // batch)))


def cut(counts: sparse.csr_array, lengths: np.ndarray, batch: int, batches: int) -> Pieces:
    """Cuts the counts into `batches` batches of `batch` pieces, padded with zero counts.

    `lengths` is as for `batch_bounds`, with zeros after the last row.
    """
    bounds = batch_bounds(lengths, batch)
    offsets = np.cumsum(lengths.sum(axis=1, dtype=np.int64))
    columns = np.zeros((batches, batch, _PIECE_WIDTH), np.int32)
    values = np.zeros((batches, batch, _PIECE_WIDTH), np.float32)
    owners = np.full((batches, batch), lengths.shape[1] - 1, np.int32)
    for own, first, stop in zip(lengths.astype(np.int64), bounds, offsets, strict=False):
        pieces = -(-own // _PIECE_WIDTH)
        source = slice(stop - own.sum(), stop)
        padding = pieces * _PIECE_WIDTH - own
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


@jax.tree_util.register_dataclass
@dataclass
class _Draws:
    """Each block's noise sample.

    Block `b` has drawn the `sizes[kinds[b]]` rows of the table from `rows[starts[b]]` on.
    """

    rows: AnyArray
    starts: AnyArray
    kinds: AnyArray
    sizes: tuple[int, ...] = field(metadata={"static": True})

    @classmethod
    def of(cls, drawn: list[np.ndarray]) -> "_Draws":
        lengths = np.array(list(map(len, drawn)))
        sizes, kinds = np.unique(lengths, return_inverse=True)
        rows = np.concatenate(drawn, dtype=np.int32)
        starts = np.cumsum(lengths) - lengths
        return cls(rows, starts.astype(np.int32), kinds.astype(np.int32), tuple(sizes.tolist()))

    def apply(self, function: Callable[[Sample], Any], block: Array, table: Array) -> Any:
        """Calls the function with a block's sample. Each size is a branch of its own."""

        def with_size(size: int) -> Any:
            drawn = jax.lax.dynamic_slice_in_dim(self.rows, self.starts[block], size)
            return function(Sample(widen(table[drawn])))

        return jax.lax.switch(self.kinds[block], [partial(with_size, n) for n in self.sizes])


def _on_devices(mesh: Mesh, function: Callable[..., Any], inputs: Any, outputs: Any) -> Any:
    return jax.shard_map(function, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False)


def _rounded_up(size: int) -> int:
    """Rounds up by at most a quarter, to one of few sizes, so that new texts rarely compile."""
    unit = 1 << max(size.bit_length() - 3, 0)
    return max(-(-size // unit) * unit, 1)
