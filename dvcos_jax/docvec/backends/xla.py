"""The XLA back end, for GPUs and TPUs. Each compiled call runs on every device at once.

The host loops over the blocks, and never waits until a half-epoch ends. Inside a program, a loop
whose length is known only at run time would make a GPU wait for the host at every turn.

Row `r` lives on device `r % devices`, which shares out the heavy rows evenly. Each device also has
a whole copy of the fixed table, in 16 bits. An array is `[devices * blocks, rows of a block, ...]`.
"""

import math
from collections.abc import Callable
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
from dvcos_jax.docvec.core.steps import Moments, Sample, State, Weights, noise_term, step
from dvcos_jax.docvec.noise import AnyArray, NoiseArrays, add_moments, widen
from dvcos_jax.docvec.objectives import Objective, as_objective, dot
from dvcos_jax.runtime import devices
from dvcos_jax.runtime.devices import AXIS, REPEATED, SPLIT

_PIECE_WIDTH = 16  # non-zeros
_MOST_BATCHES = 32  # in one call on a CPU, whose batches are small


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
        needed = np.max([count_pieces(own) for own in lengths], axis=0)[: len(self.spans)] / batch
        on_cpu = mesh.local_devices[0].platform == "cpu"
        batches = min(1 << int(needed.mean() / 8).bit_length(), _MOST_BATCHES) if on_cpu else 1
        # Block `b` takes the calls from `bounds[b]` to `bounds[b + 1]`.
        self._bounds = np.append(0, np.cumsum(np.ceil(needed / batches).astype(int)))
        shape = _rounded_up(int(self._bounds[-1])), batches, batch

        def cut_for(place: int) -> Pieces:
            own = counts[place :: mesh.size] if mesh.size > 1 else counts
            return cut(own, lengths[place][: len(self.spans)], self._bounds, shape)

        self._pieces = devices.split(mesh, cut_for)
        self._weights = Weights(*map(self._split, (problem.noise_weights, problem.penalty_weights)))
        self._shares = self._split(problem.shares)
        steps = problem.step_shares
        self._step_shares = None if steps is None else self._split(steps[:, None])
        rows = start(slice(0, size))
        self.sharded = State(self._split(rows), self._split(rows[:0]) if problem.momentum else None)
        zeros = np.zeros(own_rows, np.float32), np.zeros((own_rows, rows.shape[1]), np.float32)
        self._pull = devices.split(mesh, lambda _: jax.tree.map(np.copy, zeros))

    def improve(self, fixed: Fixed, *lengths: float) -> tuple[float, float]:
        common, noise = (self._mesh, self._objective), fixed.noise
        whole = None if isinstance(noise, list) else devices.repeat(self._mesh, noise_term(noise))
        whitener = devices.repeat(self._mesh, fixed.whitener)
        losses = []
        for block in range(len(self.spans)):
            term = noise[block].astype(np.int32) if isinstance(noise, list) else whole
            for length in lengths:
                for call in range(*self._bounds[block : block + 2]):
                    own = self.sharded.rows, self._pieces
                    place = np.array([block, call], np.int32)
                    self._pull = add_attraction(*common, self._pull, own, fixed.table, place)
                self.sharded, self._pull, loss = step_block(
                    *common,
                    (self.sharded, self._pull),
                    (self._weights, self._step_shares),
                    (fixed.table, term, whitener),
                    (block, np.float32(length), self._momentum),
                )
            losses.append(loss)
        fit, penalty = np.sum([devices.gather(x).sum(axis=0) for x in losses], axis=0)
        return float(fit), float(penalty)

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


@partial(jax.jit, static_argnames="mesh", donate_argnames="pull")
def add_attraction(
    mesh: Mesh, objective: Objective, pull: Any, own: tuple[Array, "Pieces"], table: Array, at: Any
) -> tuple[Array, Array]:
    """Adds to a block's losses and gradients. `at` has its number, and that of the call."""

    def on_device(pull: Any, own: Any, table: Array, at: Array) -> tuple[Array, Array]:
        (rows, pieces), (block, call) = own, at
        batches = jax.tree.map(lambda array: array[call], pieces)
        return attraction(objective, batches, lambda owners: rows[block, owners], table, pull)

    specs = (SPLIT, SPLIT, REPEATED, REPEATED), SPLIT
    return _on_devices(mesh, on_device, *specs)(pull, own, table, at)


@partial(jax.jit, static_argnames="mesh", donate_argnames="moving")
def step_block(
    mesh: Mesh,
    objective: Objective,
    moving: tuple[State, Any],
    own: tuple[Weights, Array | None],
    fixed: tuple[Array, Moments | Sample | Array, Array | None],
    plan: tuple[int, Any, float],
) -> tuple[State, Any, Array]:
    """Moves one block. Returns the state, the `pull` as zeros, and each device's two losses.

    `fixed` is as `Fixed`, where the noise may be the rows that this block has drawn. The `plan` has
    the block's number, the step's length and the momentum.
    """

    def on_device(moving: Any, own: Any, fixed: Any, plan: Any) -> tuple[State, Any, Array]:
        (state, pull), (all_weights, step_shares) = moving, own
        (table, term, whitener), (block, length, momentum) = fixed, plan
        before, weights = jax.tree.map(lambda array: array[block], (state, all_weights))
        if step_shares is not None:
            length = length * step_shares[block]
        if not isinstance(term, Moments | Sample):
            term = Sample(widen(table[term]))
        after, loss = step(objective, term, before, weights, pull, length, momentum, whitener)
        put = partial(jax.lax.dynamic_update_index_in_dim, index=block, axis=0)
        zeros = jax.tree.map(jnp.zeros_like, pull)
        return jax.tree.map(put, state, after), zeros, jnp.stack(loss)[None]

    specs = (SPLIT, SPLIT, REPEATED, REPEATED), SPLIT
    return _on_devices(mesh, on_device, *specs)(moving, own, fixed, plan)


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
    """Each row's non-zeros, cut into pieces of one width, so that XLA gathers in one shape."""

    columns: AnyArray  # `[calls, batches, pieces, width]`
    counts: AnyArray  # zero where a piece is padded
    owners: AnyArray  # `[calls, batches, pieces]`: the row within its block, in rising order


def count_pieces(lengths: np.ndarray) -> np.ndarray:
    """Counts each block's. `lengths` has each row's number of non-zeros: `[blocks, rows]`."""
    return (-(-lengths // _PIECE_WIDTH)).sum(axis=1, dtype=np.int64)


def cut(
    counts: sparse.csr_array, lengths: np.ndarray, starts: np.ndarray, shape: tuple[int, int, int]
) -> Pieces:
    """Cuts the counts into pieces of that `shape`, padded with zero counts.

    `lengths` is as for `count_pieces`, with zeros after the last row. `starts` has the first call
    of each block.
    """
    offsets = np.cumsum(lengths.sum(axis=1, dtype=np.int64))
    columns = np.zeros((*shape, _PIECE_WIDTH), np.int32)
    values = np.zeros((*shape, _PIECE_WIDTH), np.float32)
    owners = np.full(shape, lengths.shape[1] - 1, np.int32)
    for own, first, stop in zip(lengths.astype(np.int64), starts, offsets, strict=False):
        pieces = -(-own // _PIECE_WIDTH)
        source = slice(stop - own.sum(), stop)
        padding = pieces * _PIECE_WIDTH - own
        places = np.arange(own.sum()) + np.repeat(np.cumsum(padding) - padding, own)
        columns[first:].reshape(-1)[places] = counts.indices[source]
        values[first:].reshape(-1)[places] = counts.data[source]
        owners[first:].reshape(-1)[: pieces.sum()] = np.repeat(np.arange(len(own)), pieces)
    return Pieces(columns, values, owners)


def attraction(
    objective: Objective,
    batches: Pieces,
    rows_of: Callable[[Array], Array],
    table: Array,
    totals: tuple[Array, Array],
) -> tuple[Array, Array]:
    """Adds one call's pieces to the losses `[B]` and the gradients `[B, D]` of a block's rows."""

    def add_batch(totals: tuple[Array, Array], batch: Pieces) -> tuple[Any, None]:
        columns, counts, owners = map(jnp.asarray, batch)
        others = jnp.asarray(table).at[columns].get(mode="promise_in_bounds")
        parts = core.attraction(objective, rows_of(owners), jnp.asarray(widen(others)), counts)
        return jax.tree.map(
            lambda total, part: total.at[owners].add(part, indices_are_sorted=True), totals, parts
        ), None

    return jax.lax.scan(add_batch, totals, batches)[0]


def _on_devices(mesh: Mesh, function: Callable[..., Any], inputs: Any, outputs: Any) -> Any:
    return jax.shard_map(function, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False)


def _rounded_up(size: int) -> int:
    """Rounds up by at most a quarter, to one of few sizes, so that new texts rarely compile."""
    unit = 1 << max(size.bit_length() - 3, 0)
    return max(-(-size // unit) * unit, 1)
