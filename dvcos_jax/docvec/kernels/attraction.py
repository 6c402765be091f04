"""The CPU's sum over non-zeros (see `backends`), as a vectorised numba kernel.

numba's cache watches only a kernel's own file: after editing `pull_on`, touch `cosine.py`.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy import float32
from scipy import sparse

from dvcos_jax.common import simd
from dvcos_jax.common.compiling import compiled

_TILE = 32  # non-zeros scored together; their table rows stay in the first-level cache
_AHEAD = 16  # how many non-zeros ahead the table's rows are prefetched


class Nonzeros(NamedTuple):
    """Row `i` holds `columns` and `counts` from `offsets[i]` to `offsets[i + 1]`."""

    offsets: np.ndarray
    columns: np.ndarray
    counts: np.ndarray


def split(counts: sparse.csr_array, spans: Sequence[slice]) -> list[Nonzeros]:
    """Returns the non-zeros of each span of rows. They all share one copy of the counts."""
    offsets = counts.indptr.astype(np.int64)
    columns = counts.indices.astype(np.int32, copy=False)
    values = counts.data.astype(float32, copy=False)
    return [Nonzeros(offsets[span.start : span.stop + 1], columns, values) for span in spans]


def attraction(
    nonzeros: Nonzeros, rows: np.ndarray, table: np.ndarray, scale: float
) -> tuple[np.ndarray, np.ndarray]:
    """Returns what `core.attraction` does, for sparse counts against a bfloat16 table."""
    losses = np.empty(len(rows), float32)
    gradients = simd.aligned(rows.shape, float32)
    rows = rows.view()
    rows.flags.writeable = False  # as JAX's are, so that one compilation serves both
    _kernel(rows.shape[1])(*nonzeros, rows, table, scale, losses, gradients)
    return losses, gradients


@numba.njit(inline="always")
def softplus_and_sigmoid(x: float32) -> tuple[float32, float32]:
    """Returns both to within 1e-5, in arithmetic that vectorises, as `exp` and `log` do not."""
    one = float32(1)
    # e = exp(-|x|), as the 32nd power of a Taylor series.
    t = min(abs(x), float32(30)) * float32(-1 / 32)
    e = float32(1 / 24) + t * (float32(1 / 120) + t * float32(1 / 720))
    e = one + t * (one + t * (float32(1 / 2) + t * (float32(1 / 6) + t * e)))
    for _ in range(5):
        e *= e
    # log(1 + e) = 2 atanh(s), for s = e / (2 + e) <= 1 / 3.
    s = e / (float32(2) + e)
    q = s * s
    series = float32(1 / 5) + q * (float32(1 / 7) + q * float32(1 / 9))
    atanh = s * (one + q * (float32(1 / 3) + q * series))
    return max(x, float32(0)) + float32(2) * atanh, (one if x > 0 else e) / (one + e)


@numba.njit(inline="always")
def new_tile() -> np.ndarray:
    """Returns the room that `pull_on` works in."""
    return np.zeros((3, _TILE), float32)


@numba.njit(inline="always")
def pull_on(
    row: Any,
    start: int,
    stop: int,
    columns: np.ndarray,
    counts: np.ndarray,
    table: np.ndarray,
    scale: float,
    tile: np.ndarray,
    width: int,
) -> tuple[float, Any]:
    """Returns the loss and the gradient of one `simd` row, whose non-zeros lie in that range."""
    minus_scale, last = float32(-scale), len(columns) - 1
    shuffled = simd.shuffle(row)
    loss, gradient = 0.0, simd.zeros(width)
    for first in range(start, stop, _TILE):
        size = min(_TILE, stop - first)
        for j in range(size):
            simd.prefetch(table, columns[min(first + j + _AHEAD, last)], width)
            tile[0, j] = simd.dot(shuffled, simd.load_bfloat16(table, columns[first + j], width))
            tile[1, j] = counts[first + j]
        tile_loss = float32(0)
        for j in range(_TILE):
            softplus, sigmoid = softplus_and_sigmoid(minus_scale * tile[0, j])
            tile_loss += tile[1, j] * softplus if j < size else float32(0)
            tile[2, j] = minus_scale * tile[1, j] * sigmoid
        loss += float(tile_loss)
        for j in range(size):
            gradient = gradient + tile[2, j] * simd.load_bfloat16(table, columns[first + j], width)
    return loss, simd.unshuffle(gradient)


@cache
def _kernel(width: int) -> Callable[..., None]:
    """Compiles the kernel with the vectors' width as a constant, so that rows live in registers."""

    @compiled
    def kernel(
        offsets: np.ndarray,
        columns: np.ndarray,
        counts: np.ndarray,
        rows: np.ndarray,
        table: np.ndarray,
        scale: float,
        losses: np.ndarray,
        gradients: np.ndarray,
    ) -> None:
        tile = new_tile()
        for i in range(len(rows)):
            start, stop = offsets[min(i, len(offsets) - 1)], offsets[min(i + 1, len(offsets) - 1)]
            row = simd.load(rows, i, width)
            loss, gradient = pull_on(row, start, stop, columns, counts, table, scale, tile, width)
            losses[i] = loss
            simd.store(gradients, i, gradient)

    return kernel
