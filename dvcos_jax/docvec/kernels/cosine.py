"""The default model's steps on a CPU: `core.step` for a cosine whose noise is `Moments`.

JAX would pass over each block of rows a dozen times, and importing it and compiling its step would
be most of the time of one prediction. The gradient is therefore written out here, and tests hold it
to the step that JAX differentiates.
"""

from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy import float32
from scipy import sparse

from dvcos_jax.common import simd
from dvcos_jax.common.compiling import compiled
from dvcos_jax.common.threads import thread_map
from dvcos_jax.docvec.kernels.attraction import (
    Nonzeros,
    new_tile,
    pull_on,
    softplus_and_sigmoid,
    split,
)

# Eight steps settle a cosine. They stop a dot product early, which classifies better than more.
EMBEDDING_STEPS, EMBEDDING_MOMENTUM = np.geomspace(0.4, 0.02, 8), 0.5
_BLOCK_NONZEROS = 1 << 17  # that one thread embeds at a time


class Against(NamedTuple):
    """A fixed bfloat16 table, its two moments, and the scale of the cosine."""

    table: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray
    alpha: float


def step(
    nonzeros: Nonzeros,
    rows: np.ndarray,
    velocity: np.ndarray,
    noise_weights: np.ndarray,
    against: Against,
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
    loss = find_gradients(*nonzeros, rows, noise_weights, table, mean, alpha, gradients)
    if whitener is not None:
        gradients = gradients @ whitener
    move(rows, velocity, gradients, length, momentum)
    return loss


def embed(
    counts: sparse.csr_array, against: Against, start: np.ndarray, negatives: float
) -> np.ndarray:
    """Returns a unit vector for each row of weighted counts, or zeros for an empty row."""
    vectors = np.zeros((counts.shape[0], len(start)), float32)
    cuts = np.searchsorted(counts.indptr, np.arange(0, counts.nnz, _BLOCK_NONZEROS))
    spans = [slice(*ends) for ends in pairwise(np.unique([*cuts, len(vectors)]))]
    jobs = list(zip(spans, split(counts, spans), strict=True))
    thread_map(lambda job: embed_into(vectors[job[0]], job[1], against, start, negatives), jobs)
    return vectors


def embed_into(
    vectors: np.ndarray, nonzeros: Nonzeros, against: Against, start: np.ndarray, negatives: float
) -> None:
    """Does what `embed` does, on this thread. `vectors` must hold zeros."""
    _embedding_kernel(len(start))(*nonzeros, *against, start, float(negatives), vectors)


@numba.njit(inline="always")
def _push_on(row: Any, product: Any, mean: Any, alpha: float32) -> tuple[float32, Any]:
    """Returns `Moments.expected_softplus` of `alpha * row`, and its gradient in the row.

    That is `s softplus(m / s)`. `product` is the row times the covariance.
    """
    stretch = float32(np.pi / 8) * alpha * alpha
    s = np.sqrt(float32(1) + stretch * max(simd.dot(product, row), float32(0)))
    z = alpha * simd.dot(row, mean) / s
    softplus, slope = softplus_and_sigmoid(z)
    return s * softplus, alpha * slope * mean + (softplus - z * slope) * stretch / s * product


@numba.njit(inline="always")
def _along_sphere(gradient: Any, row: Any) -> Any:
    return gradient - simd.dot(gradient, row) * row


@numba.njit(inline="always")
def _unit(row: Any) -> Any:
    squared = simd.dot(row, row)
    return row * (float32(1) / np.sqrt(squared if squared > 0 else float32(1)))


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
    ) -> float:
        """Replaces each row's product with the covariance by its gradient, and sums the losses."""
        total, tile = 0.0, new_tile()
        for i in range(len(rows)):
            row, start, stop = simd.load(rows, i, width), offsets[i], offsets[i + 1]
            loss, pull = pull_on(row, start, stop, columns, counts, table, alpha, tile, width)
            product = simd.load(products, i, width)
            noise, push = _push_on(row, product, simd.load(mean, 0, width), float32(alpha))
            simd.store(products, i, _along_sphere(pull + noise_weights[i] * push, row))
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
            row = simd.load(rows, i, width)
            velocity = _unit(_along_sphere(simd.load(gradients, i, width), row))
            if momentum:
                velocity = velocity + momentum * simd.load(velocities, i, width)
                simd.store(velocities, i, velocity)
            simd.store(rows, i, _unit(row - length * velocity))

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
    ) -> None:
        tile, first_row = new_tile(), simd.load(start, 0, width)
        start_length = np.sqrt(simd.dot(first_row, first_row))
        for i in range(len(vectors)):
            first, stop = offsets[i], offsets[i + 1]
            if first == stop:
                continue
            weight = 0.0
            for j in range(first, stop):
                weight += negatives * counts[j]
            simd.store(vectors, i, first_row)
            velocity = simd.zeros(width)
            for number in range(len(EMBEDDING_STEPS)):
                row = simd.load(vectors, i, width)
                _, pull = pull_on(row, first, stop, columns, counts, table, alpha, tile, width)
                # BLAS would round a row differently in batches of other sizes.
                product = simd.zeros(width)
                for j in range(width):
                    product = product + vectors[i, j] * simd.load(covariance, j, width)
                _, push = _push_on(row, product, simd.load(mean, 0, width), float32(alpha))
                downhill = _unit(_along_sphere(pull + weight * push, row))
                velocity = downhill + EMBEDDING_MOMENTUM * velocity
                length = start_length * EMBEDDING_STEPS[number]
                simd.store(vectors, i, _unit(row - length * velocity))

    return settle
