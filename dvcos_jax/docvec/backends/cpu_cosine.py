"""The CPU back end's side for the default model, whose whole step is in `kernels.cosine`."""

import numpy as np

from dvcos_jax.common import simd
from dvcos_jax.common.compiling import compiled
from dvcos_jax.common.threads import thread_map
from dvcos_jax.docvec.backends.row_stream import RowStream
from dvcos_jax.docvec.backends.side import Fixed, Problem, Start
from dvcos_jax.docvec.host import noise
from dvcos_jax.docvec.kernels import attraction, cosine


class CosineSide:
    """A `Side` of unit rows, against a table whose noise is `Moments`.

    A block writes its part of the table and of the moments as soon as it has moved, while its rows
    are still in the cache.
    """

    def __init__(self, problem: Problem, start: Start, spans: list[slice]) -> None:
        self.noise_weights = problem.noise_weights
        self.spans = spans
        self._alpha, self._momentum = float(problem.objective.scale), float(problem.momentum)
        self._nonzeros = attraction.split(problem.counts, spans)
        self._weights = np.asarray(problem.noise_weights, np.float32)
        self._shares = problem.shares
        self._rows = [np.require(start(span), np.float32, ["C", "W", "O"]) for span in spans]
        self._velocities = [
            np.zeros_like(rows if self._momentum else rows[:0]) for rows in self._rows
        ]
        shape = len(self._weights), self._rows[0].shape[1]
        self._table = simd.aligned(shape, np.uint16)
        self._moments: noise.HostMoments | None = None  # of the rows, if the table is theirs too

    def improve(self, fixed: Fixed, *lengths: float) -> tuple[float, float]:
        assert isinstance(fixed.noise, noise.HostMoments)
        table, mean, covariance = map(np.asarray, (fixed.table, *fixed.noise))
        against = cosine.Against(table, mean, covariance, self._alpha)
        whitener = None if fixed.whitener is None else np.asarray(fixed.whitener)

        def improve_block(block: int) -> tuple[float, tuple[np.ndarray, np.ndarray]]:
            own = self._nonzeros[block], self._rows[block], self._velocities[block]
            weights = self._weights[self.spans[block]]
            for length in lengths:
                loss = cosine.step(*own, weights, against, whitener, length, self._momentum)
            return loss, self._freeze(block)

        losses, sums = zip(*thread_map(improve_block, range(len(self.spans))), strict=True)
        self._moments = noise.moments(sums)
        return sum(losses), 0.0

    def table(self) -> np.ndarray:
        self.moments()
        return self._table

    def moments(self) -> noise.HostMoments:
        if self._moments is None:
            self._moments = noise.moments(thread_map(self._freeze, range(len(self.spans))))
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
        """Writes a block's rows into the table, and returns its `noise.weighted_sums_on_host`."""
        span, rows = self.spans[block], self._rows[block]
        _round_to_bfloat16(rows.view(np.uint32).ravel(), self._table[span].ravel())
        return noise.weighted_sums_on_host(rows, self._shares[span])


@compiled
def _round_to_bfloat16(bits: np.ndarray, rounded: np.ndarray) -> None:
    """Keeps the upper half of each float32, rounded to the nearest, and a tie to the even one."""
    for i in range(len(bits)):
        rounded[i] = (
            bits[i] + np.uint32(0x7FFF) + (bits[i] >> np.uint32(16) & np.uint32(1))
        ) >> np.uint32(16)
