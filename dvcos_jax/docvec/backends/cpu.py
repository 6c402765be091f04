"""The CPU back end: the numba `kernel`, with blocks of rows on plain threads."""

from collections.abc import Sequence
from itertools import accumulate

import jax
import numpy as np
from ml_dtypes import bfloat16

from dvcos_jax.common.threads import thread_map
from dvcos_jax.docvec import kernel
from dvcos_jax.docvec.backends import AnyArray
from dvcos_jax.docvec.objectives import Objective


class CpuBackend:
    name = "cpu"
    block_rows = 2048
    block_nonzeros = 1 << 20
    map = staticmethod(thread_map)
    prepare = staticmethod(kernel.split)

    def __init__(self) -> None:
        self.device = jax.local_devices(backend="cpu")[0]

    def table(self, blocks: Sequence[tuple[jax.Array, int]]) -> np.ndarray:
        rows, sizes = zip(*blocks, strict=True)
        starts = [0, *accumulate(sizes)]
        table = kernel.aligned((starts[-1], rows[0].shape[1]), np.dtype(bfloat16))

        def write(i: int) -> None:
            table[starts[i] : starts[i + 1]] = np.asarray(rows[i])[: sizes[i]]

        thread_map(write, range(len(rows)))
        return table.view(np.uint16)

    def place(self, table: np.ndarray) -> np.ndarray:
        return table

    def attraction(
        self, nonzeros: kernel.Nonzeros, rows: jax.Array, table: AnyArray, objective: Objective
    ) -> tuple[np.ndarray, np.ndarray]:
        return kernel.attraction(nonzeros, np.asarray(rows), np.asarray(table), objective.scale)
