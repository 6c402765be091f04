"""The CPU back end: numba kernels, with blocks of rows on plain threads."""

from typing import Any

import numpy as np

from dvcos_jax.docvec import noise
from dvcos_jax.docvec.backends import cpu_kernels
from dvcos_jax.docvec.backends.base import Fixed, Problem, RowStream, Side, Start
from dvcos_jax.docvec.noise import AnyArray
from dvcos_jax.runtime import jit
from dvcos_jax.runtime.jit import compiled
from dvcos_jax.runtime.resources import thread_map

_BLOCK_NONZEROS = 1 << 20  # a block takes no further row once it holds this many


class CpuBackend:
    """A `Backend` that runs the numba kernels. It imports JAX only for work that needs it."""

    name = "cpu"
    block_rows = 2048

    @property
    def device(self) -> Any:
        import jax

        from dvcos_jax.runtime.startup import start_jax

        start_jax()
        return jax.local_devices(backend="cpu")[0]

    @property
    def devices(self) -> list[Any]:
        return [self.device]

    def side(self, problem: Problem, start: Start) -> Side:
        spans = _spans(problem.counts.indptr, problem.block_rows)
        if problem.objective.spherical and not problem.sampled_noise:
            return CosineSide(problem, start, spans)
        from dvcos_jax.docvec.backends.cpu_jax import JaxStepSide

        return JaxStepSide(problem, start, spans, self.device)

    def place(self, table: AnyArray) -> AnyArray:
        return table


class CosineSide:
    """A `Side` of unit rows, against a table whose noise is `Moments`: the default model.

    A block writes its part of the table and of the moments as soon as it has moved, while its rows
    are still in the cache.
    """

    def __init__(self, problem: Problem, start: Start, spans: list[slice]) -> None:
        self.noise_weights = problem.noise_weights
        self.spans = spans
        self._alpha, self._momentum = float(problem.objective.scale), float(problem.momentum)
        self._nonzeros = cpu_kernels.split(problem.counts, spans)
        self._weights = np.asarray(problem.noise_weights, np.float32)
        self._shares = problem.shares
        self._rows = [np.require(start(span), np.float32, ["C", "W", "O"]) for span in spans]
        self._velocities = [
            np.zeros_like(rows if self._momentum else rows[:0]) for rows in self._rows
        ]
        shape = len(self._weights), self._rows[0].shape[1]
        self._table = jit.aligned(shape, np.uint16)
        self._moments: noise.NoiseArrays | None = None  # of the rows, if the table is theirs too

    def improve(self, fixed: Fixed, *lengths: float) -> tuple[float, float]:
        assert not isinstance(fixed.noise, list)
        against = cpu_kernels.CosineTable(np.asarray(fixed.table), **fixed.noise, alpha=self._alpha)
        whitener = None if fixed.whitener is None else np.asarray(fixed.whitener)

        def improve_block(block: int) -> tuple[float, tuple[np.ndarray, np.ndarray]]:
            own = self._nonzeros[block], self._rows[block], self._velocities[block]
            weights = self._weights[self.spans[block]]
            for length in lengths:
                loss = cpu_kernels.step(*own, weights, against, whitener, length, self._momentum)
            return loss, self._freeze(block)

        losses, sums = zip(*thread_map(improve_block, range(len(self.spans))), strict=True)
        self._moments = noise.add_moments(sums)
        return sum(losses), 0.0

    def table(self) -> np.ndarray:
        self.moments()
        return self._table

    def moments(self) -> noise.NoiseArrays:
        if self._moments is None:
            self._moments = noise.add_moments(thread_map(self._freeze, range(len(self.spans))))
        return self._moments

    def rows(self) -> np.ndarray:
        return np.concatenate(self._rows)

    def state(self) -> list[np.ndarray]:
        return self._rows + (self._velocities if self._momentum else [])

    def restore(self, state: RowStream) -> None:
        for block in self.state():
            block[:] = state.take(len(block))
        self._moments = None

    def _freeze(self, block: int) -> tuple[np.ndarray, np.ndarray]:
        """Writes a block's rows into the table, and returns its `noise.weighted_sums`."""
        span, rows = self.spans[block], self._rows[block]
        _round_to_bfloat16(rows.view(np.uint32).ravel(), self._table[span].ravel())
        return noise.weighted_sums(rows, self._shares[span])


def _spans(offsets: np.ndarray, block_rows: int) -> list[slice]:
    """Cuts the rows into blocks. Heavy rows get shorter ones, or one thread would do most work."""
    offsets = offsets.astype(np.int64)
    spans, start, rows = [], 0, len(offsets) - 1
    while start < rows:
        full = np.searchsorted(offsets, offsets[start] + _BLOCK_NONZEROS)
        stop = min(start + block_rows, int(full), rows)
        spans.append(slice(start, stop))
        start = stop
    return spans


@compiled
def _round_to_bfloat16(bits: np.ndarray, rounded: np.ndarray) -> None:
    """Keeps the upper half of each float32, rounded to the nearest, and a tie to the even one."""
    for i in range(len(bits)):
        rounded[i] = (
            bits[i] + np.uint32(0x7FFF) + (bits[i] >> np.uint32(16) & np.uint32(1))
        ) >> np.uint32(16)
