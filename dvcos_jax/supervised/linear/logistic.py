"""Two-class logistic regressions by coordinate descent in the dual (Yu, Huang and Lin 2011).

With far more features than texts, the dual is ten times faster than the primal and needs one
number for each weight. Several classes run side by side in the lanes of a SIMD register, so they
share each pass over the texts. scikit-learn has deprecated its dual solver, and has no such lanes.
"""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from numpy import float32
from scipy import sparse

from dvcos_jax.common import simd
from dvcos_jax.common.compiling import compiled
from dvcos_jax.common.errors import DvcosWarning
from dvcos_jax.common.simd import LANES
from dvcos_jax.supervised.targets import log_odds

# The largest error that is left in any dual. It grows with the root of the number of texts, since
# each then counts for less.
_TOLERANCE, _TEXTS_AT_TOLERANCE, _LOOSEST = 3e-3, 100, 0.15
_SETTLED = 0.1  # of the tolerance
_MAX_PASSES = 2000
_PER_LINE = simd.CACHE_LINE // 4


def fit_logistic(
    features: sparse.csr_array,
    members: np.ndarray,
    C: float,
    factors: np.ndarray,
    text_weights: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Fits each column of `members`, which is `[texts, up to LANES]`, on its own:

        minimise  (|w|^2 + (b - b0)^2) / 2  +  C sum_i s_i softplus(-y_i (w . (f * x_i) + b))

    `y` is 1 for members and -1 for others, `f` is that column of `factors` `[features, columns]`,
    `s` is the `text_weights`, and `b0` is the log odds of a member. Returns `f * w`, which applies
    to `x`, and `b`. A text whose membership is a fraction counts as both, in those shares.
    """
    texts, used = members.shape
    lanes = np.minimum(np.arange(1 if used == 1 else LANES), used - 1)  # spare lanes repeat one
    signs = np.where(members[:, lanes] > 0.5, float32(1), float32(-1)).copy()
    # A feature's weights and its squared factors share a cache line.
    weights_and_squares = simd.aligned((len(factors), 2, len(lanes)), float32)
    np.square(factors, out=weights_and_squares[:, 1, :used], casting="same_kind")
    text_weights = np.ones(texts) if text_weights is None else text_weights
    bias = log_odds((text_weights @ members)[lanes], text_weights.sum()).astype(float32)
    costs = np.asarray(C * text_weights, float32)
    shares = members[:, lanes].astype(float32)
    duals = np.minimum(shares, 1 - shares).copy()  # the share that has the other sign
    lengths = np.zeros_like(signs)
    errors = np.full(texts, np.inf, float32)
    rows = (
        features.indptr.astype(np.int64),
        features.indices.astype(np.int32, copy=False),
        features.data.astype(float32, copy=False),
    )
    rng = np.random.default_rng(0)
    sweep = _sweep(len(lanes))
    state = weights_and_squares, bias, duals, lengths, errors
    tolerance = min(_TOLERANCE * max(texts / _TEXTS_AT_TOLERANCE, 1) ** 0.5, _LOOSEST)
    visited = everything = np.arange(texts)
    for _ in range(_MAX_PASSES):
        sweep(rng.permutation(visited), *rows, signs, costs, *state)
        found = errors[visited]
        if found.max() >= tolerance:  # Most texts are easy, and wait for the next whole pass.
            visited = visited[found >= _SETTLED * tolerance]
        elif len(visited) < texts:
            visited = everything
        else:
            break
    else:
        message = f"A regression did not settle in {_MAX_PASSES:,} passes. Lower `C`."
        warnings.warn(message, DvcosWarning, stacklevel=2)
    return weights_and_squares[:, 0, :used], bias[:used]


@numba.njit(inline="always")
def _chance_of_wrong(margins: Any) -> Any:
    """Returns `1 / (1 + exp(margins))`. The exponential is the 32nd power of a Taylor series."""
    t = max(min(margins, 20), -20) * (1 / 32)
    e = 1 + t * (1 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120)))))
    for _ in range(5):
        e = e * e
    return 1 / (1 + e)


@cache
def _sweep(lanes: int) -> Callable[..., None]:
    """Compiles one pass over some texts, with the number of lanes as a constant."""

    @compiled
    def sweep(
        order: np.ndarray,
        offsets: np.ndarray,
        columns: np.ndarray,
        values: np.ndarray,
        signs: np.ndarray,
        costs: np.ndarray,
        weights: np.ndarray,
        bias: np.ndarray,
        duals: np.ndarray,
        lengths: np.ndarray,
        errors: np.ndarray,
    ) -> None:
        """Improves each text's duals in turn, and notes their largest error in `errors`.

        `w = sum_i costs_i (duals_i - its start) y_i x_i`. At the optimum, a dual is the chance of a
        wrong label. Row `2 * column` of `weights` has that feature's, and the next row its squared
        factors.
        """
        last = len(order) - 1
        for place, i in enumerate(order):
            # The texts come in no order, so fetch each one's parts while the earlier ones run.
            far, near = order[min(place + 4, last)], order[min(place + 2, last)]
            simd.prefetch(offsets, far, 1)
            simd.prefetch(costs, far, 1)
            simd.prefetch(signs, far, lanes)
            simd.prefetch(duals, far, lanes)
            simd.prefetch(lengths, far, lanes)
            for j in range(offsets[near], offsets[near + 1] + _PER_LINE - 1, _PER_LINE):
                simd.prefetch(columns, j, 1)
                simd.prefetch(values, j, 1)

            start, stop = np.uint64(offsets[i]), np.uint64(offsets[i + 1])
            if lengths[i, 0] == 0:  # It is the first visit.
                squared_length = simd.zeros(lanes) + 1
                for j in range(start, stop):
                    square = simd.load(weights, 2 * columns[j] + 1, lanes)
                    squared_length = squared_length + values[j] * values[j] * square
                simd.store(lengths, i, squared_length)
            # Two sums take turns, so that neither addition waits for the last.
            score, other = simd.load(bias, 0, lanes), simd.zeros(lanes)
            for j in range(start, stop):
                added = score + values[j] * simd.load(weights, 2 * columns[j], lanes)
                score, other = other, added

            sign, dual = simd.load(signs, i, lanes), simd.load(duals, i, lanes)
            wrong = _chance_of_wrong(sign * (score + other))
            low, high = min(dual, wrong), max(dual, wrong)
            errors[i] = simd.largest(high - low)
            # A Newton step at the sigmoid's steepest slope between the two cannot overshoot.
            steepest = min(max(low, 0.5), high)
            reach = costs[i] * simd.load(lengths, i, lanes) * steepest * (1 - steepest)
            move = (wrong - dual) / (1 + reach)
            simd.store(duals, i, dual + move)

            change = costs[i] * sign * move
            simd.store(bias, 0, simd.load(bias, 0, lanes) + change)
            for j in range(start, stop):
                row = 2 * columns[j]
                step = values[j] * change * simd.load(weights, row + 1, lanes)
                simd.store(weights, row, simd.load(weights, row, lanes) + step)

    return sweep
