"""The CPU back end: numba kernels, with blocks of rows on plain threads."""

from typing import Any

import numpy as np

from dvcos_jax.docvec.backends.cpu_cosine import CosineSide
from dvcos_jax.docvec.backends.side import Problem, Side, Start
from dvcos_jax.docvec.host.tables import AnyArray

_BLOCK_NONZEROS = 1 << 20  # a block takes no further row once it holds this many


class CpuBackend:
    """A `Backend` that runs the numba kernels. It imports JAX only for work that needs it."""

    name = "cpu"
    block_rows = 2048

    @property
    def device(self) -> Any:
        import jax

        return jax.local_devices(backend="cpu")[0]

    @property
    def devices(self) -> list[Any]:
        return [self.device]

    def side(self, problem: Problem, start: Start) -> Side:
        spans = _spans(problem.counts.indptr, problem.block_rows)
        if problem.objective.spherical and not problem.sampled_noise:
            return CosineSide(problem, start, spans)
        from dvcos_jax.docvec.backends.cpu_jax import CpuSide

        return CpuSide(problem, start, spans, self.device)

    def place(self, table: AnyArray) -> AnyArray:
        return table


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
