"""Two-class logistic regressions by coordinate descent in the dual (Yu, Huang and Lin 2011).

With far more features than texts, the dual is ten times faster than the primal and needs one
number for each weight. Several classes run side by side in the lanes of a SIMD register, so they
share each pass over the texts. scikit-learn has deprecated its dual solver, and has no such lanes.
"""

import math
import warnings
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy import float32
from scipy import sparse

from dvcos_jax.common import simd
from dvcos_jax.common.compiling import compiled
from dvcos_jax.common.errors import DvcosWarning
from dvcos_jax.common.simd import LANES
from dvcos_jax.supervised.targets import log_odds

_TOLERANCE = 3e-3
_MAX_PASSES = 2000


def fit_logistic(
    features: sparse.csr_array,
    members: np.ndarray,
    C: float,
    factors: np.ndarray,
    text_weights: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Fits each column of `members`, which is boolean `[texts, up to LANES]`, on its own:

        minimise  (|w|^2 + (b - b0)^2) / 2  +  C sum_i s_i softplus(-y_i (w . (f * x_i) + b))

    `y` is 1 for members and -1 for others, `f` is that column of `factors` `[features, columns]`,
    `s` is the `text_weights`, and `b0` is the log odds of a member. Returns `f * w`, which applies
    to `x`, and `b`.
    """
    texts, used = members.shape
    lanes = np.minimum(np.arange(1 if used == 1 else LANES), used - 1)  # spare lanes repeat one
    signs = np.ascontiguousarray(np.where(members[:, lanes], 1, -1), float32)
    squares = np.square(factors, dtype=float32).take(lanes, axis=1)
    text_weights = np.ones(texts) if text_weights is None else text_weights
    bias = log_odds((text_weights @ members)[lanes], text_weights.sum())
    costs = np.asarray(C * text_weights, np.float64)
    weights, duals = np.zeros_like(squares), np.zeros(signs.shape)
    rows = (
        features.indptr.astype(np.int64),
        features.indices.astype(np.int32, copy=False),
        features.data.astype(float32, copy=False),
    )
    rng = np.random.default_rng(0)
    sweep = _sweep(len(lanes))
    for _ in range(_MAX_PASSES):
        order = rng.permutation(texts)
        if sweep(order, *rows, squares, signs, costs, duals, weights, bias) < _TOLERANCE:
            break
    else:
        message = f"A regression did not settle in {_MAX_PASSES:,} passes. Lower `C`."
        warnings.warn(message, DvcosWarning, stacklevel=2)
    return weights[:, :used], bias[:used]


@cache
def _sweep(lanes: int) -> Callable[..., float]:
    """Compiles one pass over the texts, with the number of lanes as a constant."""

    @compiled
    def sweep(
        order: np.ndarray,
        offsets: np.ndarray,
        columns: np.ndarray,
        values: np.ndarray,
        squares: np.ndarray,
        signs: np.ndarray,
        costs: np.ndarray,
        duals: np.ndarray,
        weights: np.ndarray,
        bias: np.ndarray,
    ) -> float:
        """Improves each text's duals in turn, and returns the largest error that it met.

        `w = sum_i costs_i duals_i y_i x_i`. At the optimum, a dual is the chance of a wrong label.
        """
        worst = 0.0
        spilled = np.empty((3, lanes), float32)  # Single lanes are read and written through this.
        for i in order:
            score, squared_length = simd.zeros(lanes), simd.zeros(lanes)
            for j in range(offsets[i], offsets[i + 1]):
                value, column = values[j], columns[j]
                score = simd.add_scaled(score, value, simd.load(weights, column, lanes))
                square = simd.load(squares, column, lanes)
                squared_length = simd.add_scaled(squared_length, value * value, square)
            simd.store(spilled, 0, score)
            simd.store(spilled, 1, squared_length)

            for k in range(lanes):
                margin = signs[i, k] * (spilled[0, k] + bias[k])
                dual, wrong = duals[i, k], 1 / (1 + math.exp(min(margin, 30)))
                worst = max(worst, abs(wrong - dual))
                # A Newton step at the sigmoid's steepest slope between the two cannot overshoot.
                steepest = min(max(0.5, min(dual, wrong)), max(dual, wrong))
                reach = costs[i] * (spilled[1, k] + 1) * steepest * (1 - steepest)
                move = (wrong - dual) / (1 + reach)
                duals[i, k] += move
                spilled[2, k] = costs[i] * signs[i, k] * move
                bias[k] += spilled[2, k]

            change = simd.load(spilled, 2, lanes)
            for j in range(offsets[i], offsets[i + 1]):
                column = columns[j]
                step = simd.multiply(change, simd.load(squares, column, lanes))
                moved = simd.add_scaled(simd.load(weights, column, lanes), values[j], step)
                simd.store(weights, column, moved)
        return worst

    return sweep
