"""The CPU's sum over non-zeros (see `backends`), as a vectorised numba kernel."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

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
    gradients = aligned(rows.shape, np.dtype(float32))
    rows = rows.view()
    rows.flags.writeable = False  # as JAX's are, so that one compilation serves both
    _kernel(rows.shape[1])(*nonzeros, rows, table, scale, losses, gradients)
    return losses, gradients


def aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Allocates an array on a cache line, so that rows span fewer lines and JAX needs no copy."""
    size = shape[0] * shape[1] * dtype.itemsize
    memory = np.empty(size + simd.CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % simd.CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


@numba.njit(inline="always")
def _softplus_and_sigmoid(x: float32) -> tuple[float32, float32]:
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
        minus_scale, last = float32(-scale), offsets[-1] - 1
        scores, slopes = np.zeros(_TILE, float32), np.zeros(_TILE, float32)
        weights = np.zeros(_TILE, float32)
        for i in range(len(rows)):
            loss, gradient = 0.0, simd.zeros(width)
            start, stop = offsets[min(i, len(offsets) - 1)], offsets[min(i + 1, len(offsets) - 1)]
            for first in range(start, stop, _TILE):
                size = min(_TILE, stop - first)
                row = simd.load(rows, i, width)
                for j in range(size):
                    simd.prefetch(table, columns[min(first + j + _AHEAD, last)], width)
                    scores[j] = simd.dot(row, simd.load(table, columns[first + j], width))
                    weights[j] = counts[first + j]
                tile_loss = float32(0)
                for j in range(_TILE):
                    softplus, sigmoid = _softplus_and_sigmoid(minus_scale * scores[j])
                    tile_loss += weights[j] * softplus if j < size else float32(0)
                    slopes[j] = minus_scale * weights[j] * sigmoid
                loss += float(tile_loss)
                for j in range(size):
                    other = simd.load(table, columns[first + j], width)
                    gradient = simd.add_scaled(gradient, slopes[j], other)
            losses[i] = loss
            simd.store(gradients, i, gradient)

    return kernel
