"""Embeds new texts for the default model on a CPU, as `alternating.embed` does, without JAX.

Importing JAX and compiling its step would be most of the time of one prediction. The gradient is
therefore written out here, and a test holds it to the step that JAX differentiates.
"""

from collections.abc import Callable
from functools import cache
from itertools import pairwise

import numpy as np
from scipy import sparse, special

from dvcos_jax.common import simd
from dvcos_jax.common.compiling import compiled
from dvcos_jax.common.threads import thread_map
from dvcos_jax.docvec.kernels import attraction as kernel

# Eight steps settle a cosine. They stop a dot product early, which classifies better than more.
EMBEDDING_STEPS, EMBEDDING_MOMENTUM = np.geomspace(0.4, 0.02, 8), 0.5
_BLOCK_NONZEROS = 1 << 15  # few enough that their table rows stay in the cache between steps


def embed(
    counts: sparse.csr_array,
    table: np.ndarray,
    start: np.ndarray,
    moments: tuple[np.ndarray, np.ndarray],
    alpha: float,
    negatives: float,
) -> np.ndarray:
    """Returns a unit vector for each row of weighted counts, or zeros for an empty row."""
    vectors = (np.diff(counts.indptr) > 0)[:, None] * start
    noise_weights = negatives * counts.sum(axis=1).astype(np.float32)[:, None]

    def settle(job: tuple[slice, kernel.Nonzeros]) -> None:
        span, nonzeros = job
        rows = vectors[span]
        velocity = np.zeros_like(rows)
        for length in (EMBEDDING_STEPS * np.linalg.norm(start)).tolist():
            _, gradient = kernel.attraction(nonzeros, rows, table, alpha)
            gradient += noise_weights[span] * alpha * _noise_gradient(alpha * rows, *moments)
            along_sphere = gradient - rows * _dots(gradient, rows)
            velocity = _unit(along_sphere) + EMBEDDING_MOMENTUM * velocity
            rows[:] = _unit(rows - length * velocity)

    cuts = np.searchsorted(counts.indptr, np.arange(0, counts.nnz, _BLOCK_NONZEROS))
    spans = [slice(*ends) for ends in pairwise(np.unique([*cuts, len(vectors)]))]
    thread_map(settle, zip(spans, kernel.split(counts, spans), strict=True))
    return vectors


def _noise_gradient(queries: np.ndarray, mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Returns the gradient of `Moments.expected_softplus`, which is `s softplus(m / s)`."""
    product = np.empty_like(queries)
    _multiply(len(mean))(queries, covariance, product)
    s = np.sqrt(1 + np.pi / 8 * np.maximum(_dots(product, queries), 0))
    z = _dots(queries, mean) / s
    slope = special.expit(z)
    return slope * mean + (np.logaddexp(0, z) - z * slope) * (np.pi / 8 / s) * product


@cache
def _multiply(width: int) -> Callable[..., None]:
    """Compiles a matrix product. BLAS would round a row differently in batches of other sizes."""

    @compiled
    def multiply(rows: np.ndarray, matrix: np.ndarray, product: np.ndarray) -> None:
        for i in range(len(rows)):
            total = simd.zeros(width)
            for j in range(width):
                total = simd.add_scaled(total, rows[i, j], simd.load(matrix, j, width))
            simd.store(product, i, total)

    return multiply


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a * b).sum(axis=1, keepdims=True)


def _unit(rows: np.ndarray) -> np.ndarray:
    squares = _dots(rows, rows)
    return rows / np.sqrt(np.where(squares > 0, squares, 1))
