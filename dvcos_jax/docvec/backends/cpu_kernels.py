"""The numba twins of the alternating solver's JAX functions, for the CPU.

    attraction   `core.attraction`, for any built-in objective
    step         `core.step` with its attraction, for a cosine whose noise is `Moments`
    embed        all the steps of a new text, for that cosine

JAX would pass over each block of rows a dozen times, and importing it and compiling its step would
slow one prediction. The gradients are therefore written out here, and tests hold
them to those that JAX derives. Vectors are already projected, so a score is a scaled dot product.
"""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy import float32, uint64
from scipy import sparse

from dvcos_jax.predictor.features import EMBEDDING_MOMENTUM, EMBEDDING_STEPS
from dvcos_jax.runtime import jit
from dvcos_jax.runtime.jit import compiled
from dvcos_jax.runtime.resources import thread_map

_BLOCK_NONZEROS = 1 << 17  # that one thread embeds at a time
_TILE = 32  # non-zeros scored together; their table rows stay in the first-level cache
_AHEAD = 16  # how many non-zeros ahead the table's rows are prefetched


class Nonzeros(NamedTuple):
    """Row `i` holds `columns` and `counts` from `offsets[i]` to `offsets[i + 1]`."""

    offsets: np.ndarray
    columns: np.ndarray
    counts: np.ndarray


class CosineTable(NamedTuple):
    """A fixed bfloat16 table, its two moments, and the scale of the cosine."""

    table: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray
    alpha: float


def split(counts: sparse.csr_array, spans: Sequence[slice]) -> list[Nonzeros]:
    """Returns the non-zeros of each span of rows. They all share one copy of the counts."""
    offsets = counts.indptr.astype(np.int64)
    columns = counts.indices.astype(np.int32, copy=False)
    values = counts.data if counts.dtype == np.uint16 else counts.data.astype(float32, copy=False)
    return [Nonzeros(offsets[span.start : span.stop + 1], columns, values) for span in spans]


def step(
    nonzeros: Nonzeros,
    rows: np.ndarray,
    velocity: np.ndarray,
    noise_weights: np.ndarray,
    against: CosineTable,
    whitener: np.ndarray | None,
    length: float,
    momentum: float,
) -> float:
    """Moves the unit `rows` and their `velocity` in place, and returns their loss before the move.

    With no momentum, `velocity` is not read, and may be empty.
    """
    table, mean, covariance, alpha = against
    find_gradients, move = _training_kernels(len(mean))
    gradients = rows @ covariance
    tile = _new_tile()
    loss = find_gradients(*nonzeros, rows, noise_weights, table, mean, alpha, gradients, tile)
    if whitener is not None:
        gradients = gradients @ whitener
    move(rows, velocity, gradients, length, momentum)
    return loss


def embed(
    counts: sparse.csr_array, against: CosineTable, start: np.ndarray, negatives: float
) -> np.ndarray:
    """Returns a unit vector for each row of weighted counts, or zeros for an empty row."""
    vectors = np.zeros((counts.shape[0], len(start)), float32)
    cuts = np.searchsorted(counts.indptr, np.arange(0, counts.nnz, _BLOCK_NONZEROS))
    spans = [slice(*ends) for ends in pairwise(np.unique([*cuts, len(vectors)]))]
    jobs = list(zip(spans, split(counts, spans), strict=True))
    settle, shared = _embedding_kernel(len(start)), (*against, start, float(negatives))
    thread_map(lambda job: settle(*job[1], *shared, vectors[job[0]], _new_tile()), jobs)
    return vectors


def embed_one(
    against: CosineTable, start: np.ndarray, negatives: float, rows: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """Does `embed` for one text's int32 `rows` of the table, without a batch's fixed costs."""
    vectors, offsets = np.zeros((1, len(start)), float32), np.array([0, len(rows)], np.int64)
    settle = _embedding_kernel(len(start))
    settle(offsets, rows, counts, *against, start, float(negatives), vectors, _new_tile())
    return vectors[0]


def attraction(
    nonzeros: Nonzeros, rows: np.ndarray, table: np.ndarray, scale: float
) -> tuple[np.ndarray, np.ndarray]:
    """Returns what `core.attraction` does, for sparse counts against a bfloat16 table."""
    losses = np.empty(len(rows), float32)
    gradients = jit.aligned(rows.shape, float32)
    rows = rows.view()
    rows.flags.writeable = False  # as JAX's are, so that one compilation serves both
    _attraction_kernel(rows.shape[1])(*nonzeros, rows, table, scale, losses, gradients, _new_tile())
    return losses, gradients


@cache
def _training_kernels(width: int) -> tuple[Callable[..., float], Callable[..., None]]:
    """Compiles the two parts of `step` that lie between its matrix products."""

    @compiled
    def find_gradients(
        offsets: np.ndarray,
        columns: np.ndarray,
        counts: np.ndarray,
        rows: np.ndarray,
        noise_weights: np.ndarray,
        table: np.ndarray,
        mean: np.ndarray,
        alpha: float,
        products: np.ndarray,
        tile: np.ndarray,
    ) -> float:
        """Replaces each row's product with the covariance by its gradient, and sums the losses."""
        total = 0.0
        for i in range(len(rows)):
            row, start, stop = jit.load(rows, i, width), offsets[i], offsets[i + 1]
            loss, pull = _pull_on(row, start, stop, columns, counts, table, alpha, tile, width)
            product = jit.load(products, i, width)
            noise, push = _push_on(row, product, jit.load(mean, 0, width), float32(alpha))
            jit.store(products, i, _along_sphere(pull + noise_weights[i] * push, row))
            total += loss + noise_weights[i] * noise
        return total

    @compiled
    def move(
        rows: np.ndarray,
        velocities: np.ndarray,
        gradients: np.ndarray,
        length: float,
        momentum: float,
    ) -> None:
        for i in range(len(rows)):
            row = jit.load(rows, i, width)
            velocity = _unit(_along_sphere(jit.load(gradients, i, width), row))
            if momentum:
                velocity = velocity + momentum * jit.load(velocities, i, width)
                jit.store(velocities, i, velocity)
            jit.store(rows, i, _unit(row - length * velocity))

    return find_gradients, move


@cache
def _embedding_kernel(width: int) -> Callable[..., None]:
    """Compiles all the steps of a new text, which finds its table rows in the cache after one."""

    @compiled
    def settle(
        offsets: np.ndarray,
        columns: np.ndarray,
        counts: np.ndarray,
        table: np.ndarray,
        mean: np.ndarray,
        covariance: np.ndarray,
        alpha: float,
        start: np.ndarray,
        negatives: float,
        vectors: np.ndarray,
        tile: np.ndarray,
    ) -> None:
        first_row = jit.load(start, 0, width)
        start_length = np.sqrt(jit.dot(first_row, first_row))
        for i in range(len(vectors)):
            first, stop = offsets[i], offsets[i + 1]
            if first == stop:
                continue
            weight = 0.0
            for j in range(first, stop):
                weight += negatives * counts[j]
            jit.store(vectors, i, first_row)
            velocity = jit.zeros(width)
            for number in range(len(EMBEDDING_STEPS)):
                row = jit.load(vectors, i, width)
                _, pull = _pull_on(row, first, stop, columns, counts, table, alpha, tile, width)
                # BLAS would round a row differently in batches of other sizes.
                product = jit.zeros(width)
                for j in range(width):
                    product = product + vectors[i, j] * jit.load(covariance, j, width)
                _, push = _push_on(row, product, jit.load(mean, 0, width), float32(alpha))
                downhill = _unit(_along_sphere(pull + weight * push, row))
                velocity = downhill + EMBEDDING_MOMENTUM * velocity
                length = start_length * EMBEDDING_STEPS[number]
                jit.store(vectors, i, _unit(row - length * velocity))

    return settle


@cache
def _attraction_kernel(width: int) -> Callable[..., None]:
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
        tile: np.ndarray,
    ) -> None:
        for i in range(len(rows)):
            start, stop = offsets[min(i, len(offsets) - 1)], offsets[min(i + 1, len(offsets) - 1)]
            row = jit.load(rows, i, width)
            loss, gradient = _pull_on(row, start, stop, columns, counts, table, scale, tile, width)
            losses[i] = loss
            jit.store(gradients, i, gradient)

    return kernel


@numba.njit(inline="always")
def _pull_on(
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
    shuffled = jit.shuffle(row)
    loss, gradient = 0.0, jit.zeros(width)
    for first in range(start, stop, _TILE):
        size = min(_TILE, stop - first)
        jit.store(tile, 1, jit.zeros(_TILE))
        for j in range(size):
            jit.prefetch(table, columns[uint64(min(first + j + _AHEAD, last))], width)
            other = jit.load_bfloat16(table, columns[uint64(first + j)], width)
            tile[0, j], tile[1, j] = jit.dot(shuffled, other), counts[uint64(first + j)]
        softplus, sigmoid = softplus_and_sigmoid(minus_scale * jit.load(tile, 0, _TILE))
        loss += jit.dot(jit.load(tile, 1, _TILE), softplus)
        jit.store(tile, 2, minus_scale * jit.load(tile, 1, _TILE) * sigmoid)
        for j in range(size):
            other = jit.load_bfloat16(table, columns[uint64(first + j)], width)
            gradient = gradient + tile[2, j] * other
    return loss, jit.unshuffle(gradient)


@numba.njit(inline="always")
def _push_on(row: Any, product: Any, mean: Any, alpha: float32) -> tuple[float32, Any]:
    """Returns `Moments.expected_softplus` of `alpha * row`, and its gradient in the row.

    That is `s softplus(m / s)`. `product` is the row times the covariance.
    """
    stretch = float32(np.pi / 8) * alpha * alpha
    s = np.sqrt(float32(1) + stretch * max(jit.dot(product, row), float32(0)))
    z = alpha * jit.dot(row, mean) / s
    softplus, slope = softplus_and_sigmoid(z)
    return s * softplus, alpha * slope * mean + (softplus - z * slope) * stretch / s * product


@numba.njit(fastmath=True, error_model="numpy")
def softplus_and_sigmoid(x: Any) -> tuple[Any, Any]:
    """Returns both to within 1e-5, for a number or for a whole SIMD row.

    numba's cache watches only a kernel's own file: after editing this, touch `cpu_sgd.py`.
    """
    one = float32(1)
    # e = exp(-|x|), as the 32nd power of a Taylor series.
    t = min(max(x, float32(0) - x), float32(30)) * float32(-1 / 32)
    e = float32(1 / 24) + t * (float32(1 / 120) + t * float32(1 / 720))
    e = one + t * (one + t * (float32(1 / 2) + t * (float32(1 / 6) + t * e)))
    for _ in range(5):
        e = e * e
    # log(1 + e) = 2 atanh(s), for s = e / (2 + e) <= 1 / 3.
    s = e / (float32(2) + e)
    q = s * s
    series = float32(1 / 5) + q * (float32(1 / 7) + q * float32(1 / 9))
    atanh = s * (one + q * (float32(1 / 3) + q * series))
    above = max(x, float32(0))
    one_or_e = max(min(above, float32(2**-30)) * float32(2**30), e)
    return above + float32(2) * atanh, one_or_e / (one + e)


def _new_tile() -> np.ndarray:
    """Returns the room that `_pull_on` works in. Making it in a kernel would slow the compiling."""
    return np.zeros((3, _TILE), float32)


@numba.njit(inline="always")
def _along_sphere(gradient: Any, row: Any) -> Any:
    return gradient - jit.dot(gradient, row) * row


@numba.njit(inline="always")
def _unit(row: Any) -> Any:
    squared = jit.dot(row, row)
    return row * (float32(1) / np.sqrt(squared if squared > 0 else float32(1)))
