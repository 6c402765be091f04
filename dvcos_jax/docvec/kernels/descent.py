"""The CPU's form of `core.take_steps`, for batches of one pair, as a numba kernel.

A step reads its rows twice: once for the scores, and once to move them. Meanwhile it fetches the
coming rows, which in a large table are seldom in the cache.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy import float32

from dvcos_jax.common import simd
from dvcos_jax.common.compiling import compiled
from dvcos_jax.docvec.host.dealing import Steps
from dvcos_jax.docvec.host.terms import Terms
from dvcos_jax.docvec.kernels.attraction import softplus_and_sigmoid

_LINE = simd.CACHE_LINE // 4  # the floats in a cache line
# How many n-grams ahead the rows are fetched. With fewer than a step has, the second half of a row
# would be asked for only after the step had read it.
_AHEAD = 12


def new_table(rows: int, dimensions: int) -> np.ndarray:
    """Allocates rows of whole cache lines. The columns past `dimensions` are zero, and stay so."""
    return simd.aligned((rows, -(-dimensions // _LINE) * _LINE), float32)


def descend(
    objective: Terms, documents: np.ndarray, ngrams: np.ndarray, steps: Steps, rate: float
) -> float:
    """Takes the steps in place, in two tables from `new_table`, and returns their summed loss."""
    kernel = _kernel(documents.shape[1], objective.spherical)
    numbers = float32(objective.scale), float32(objective.l2), float32(rate)
    return kernel(documents, ngrams, *steps, *numbers)


@cache
def _kernel(width: int, spherical: bool) -> Callable[..., float]:
    """Compiles the kernel. It goes through a row in pieces, two of which fit AVX2's registers."""
    piece = next(size for size in (4 * _LINE, 2 * _LINE, _LINE) if width % size == 0)
    pieces = width // piece
    half = piece // 2  # Each of a step's two readings fetches half of a coming row.

    @compiled
    def kernel(
        document_table: np.ndarray,
        ngram_table: np.ndarray,
        documents: np.ndarray,
        has_pair: np.ndarray,
        offsets: np.ndarray,
        ngrams: np.ndarray,
        scale: float32,
        l2: float32,
        rate: float32,
    ) -> float:
        zero, one = float32(0), float32(1)
        total, last = 0.0, len(ngrams) - 1
        most = np.diff(offsets).max() if len(documents) else 0
        products, squares, pushes, kept = np.empty((4, most), float32)
        for step in range(len(documents)):
            document, first = documents[step] * pieces, offsets[step]
            size = offsets[step + 1] - first
            sums = simd.zeros(piece)
            for i in range(pieces):
                own = simd.load(document_table, document + i, piece)
                sums = sums + own * own
            own_square = simd.total(sums)
            for j in range(size):
                ngram = ngrams[first + j] * pieces
                coming = ngrams[min(first + j + _AHEAD, last)] * 2 * pieces
                with_own, with_itself = simd.zeros(piece), simd.zeros(piece)
                for i in range(pieces):
                    simd.prefetch(ngram_table, coming + i, half)
                    other = simd.load(ngram_table, ngram + i, piece)
                    with_own = with_own + other * simd.load(document_table, document + i, piece)
                    with_itself = with_itself + other * other
                products[j], squares[j] = simd.total(with_own), simd.total(with_itself)

            own_l2 = l2 if has_pair[step] else zero
            own_kept, loss = one - rate * own_l2, own_l2 * own_square / float32(2)
            own_square = own_square if own_square > 0 else one
            for j in range(size):
                square = squares[j] if squares[j] > 0 else one
                slope = scale / np.sqrt(square * own_square) if spherical else scale
                slope = -slope if has_pair[step] and j == 0 else slope
                softplus, sigmoid = softplus_and_sigmoid(slope * products[j])
                loss += softplus + l2 * squares[j] / float32(2)
                pushes[j], kept[j] = rate * slope * sigmoid, one - rate * l2
                if spherical:  # A cosine's gradient has no part along the vector itself.
                    kept[j] += pushes[j] * products[j] / square
                    own_kept += pushes[j] * products[j] / own_square
            total += loss

            for i in range(pieces):
                own = simd.load(document_table, document + i, piece)
                moved = own_kept * own
                for j in range(size):
                    coming = ngrams[min(first + j + _AHEAD, last)] * 2 * pieces
                    simd.prefetch(ngram_table, coming + pieces + i, half)
                    place = ngrams[first + j] * pieces + i
                    other = simd.load(ngram_table, place, piece)
                    moved = moved - pushes[j] * other
                    simd.store(ngram_table, place, kept[j] * other - pushes[j] * own)
                simd.store(document_table, document + i, moved)
        return total

    return kernel
