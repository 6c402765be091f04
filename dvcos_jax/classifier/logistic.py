"""Two-class logistic regressions by coordinate descent in the dual (Yu, Huang and Lin 2011).

With far more features than texts, the dual is ten times faster than the primal and needs one
number for each weight. Several classes run side by side in the lanes of a SIMD register, so they
share each pass over the texts. scikit-learn has deprecated its dual solver, and has no such lanes.
"""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy import float32
from scipy import sparse

from dvcos_jax.classifier.features import VIEWS
from dvcos_jax.classifier.features.base import Design, Inputs, RegressionRecipe, Rows, View
from dvcos_jax.classifier.targets import Targets, class_blocks, log_odds
from dvcos_jax.common.errors import DvcosWarning
from dvcos_jax.runtime import jit
from dvcos_jax.runtime.jit import LANES, compiled
from dvcos_jax.runtime.resources import thread_map

# FROM supervised.linear.logistic:

# The largest error that is left in any dual. It grows with the root of the number of texts, since
# each then counts for less.
_TOLERANCE, _TEXTS_AT_TOLERANCE, _LOOSEST = 3e-3, 100, 0.15
_SETTLED = 0.1  # of the tolerance
_MAX_PASSES = 2000
_PER_LINE = jit.CACHE_LINE // 4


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
    weights_and_squares = jit.aligned((len(factors), 2, len(lanes)), float32)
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
            jit.prefetch(offsets, far, 1)
            jit.prefetch(costs, far, 1)
            jit.prefetch(signs, far, lanes)
            jit.prefetch(duals, far, lanes)
            jit.prefetch(lengths, far, lanes)
            for j in range(offsets[near], offsets[near + 1] + _PER_LINE - 1, _PER_LINE):
                jit.prefetch(columns, j, 1)
                jit.prefetch(values, j, 1)

            start, stop = np.uint64(offsets[i]), np.uint64(offsets[i + 1])
            if lengths[i, 0] == 0:  # It is the first visit.
                squared_length = jit.zeros(lanes) + 1
                for j in range(start, stop):
                    square = jit.load(weights, 2 * columns[j] + 1, lanes)
                    squared_length = squared_length + values[j] * values[j] * square
                jit.store(lengths, i, squared_length)
            # Two sums take turns, so that neither addition waits for the last.
            score, other = jit.load(bias, 0, lanes), jit.zeros(lanes)
            for j in range(start, stop):
                added = score + values[j] * jit.load(weights, 2 * columns[j], lanes)
                score, other = other, added

            sign, dual = jit.load(signs, i, lanes), jit.load(duals, i, lanes)
            wrong = _chance_of_wrong(sign * (score + other))
            low, high = min(dual, wrong), max(dual, wrong)
            errors[i] = jit.largest(high - low)
            # A Newton step at the sigmoid's steepest slope between the two cannot overshoot.
            steepest = min(max(low, 0.5), high)
            reach = costs[i] * jit.load(lengths, i, lanes) * steepest * (1 - steepest)
            move = (wrong - dual) / (1 + reach)
            jit.store(duals, i, dual + move)

            change = costs[i] * sign * move
            jit.store(bias, 0, jit.load(bias, 0, lanes) + change)
            for j in range(start, stop):
                row = 2 * columns[j]
                step = values[j] * change * jit.load(weights, row + 1, lanes)
                jit.store(weights, row, jit.load(weights, row, lanes) + step)

    return sweep


# FROM supervised.linear.regressions: Logistic regressions of each class against the rest: one on
# each view, or one on them all.


class Regressions(NamedTuple):
    views: tuple[View, ...]
    weights: list[np.ndarray]  # for each view, `[features, classes]`
    biases: np.ndarray  # `[classes, regressions]`, over and above the log odds of the class
    covers: np.ndarray  # `[views, regressions]`: 1 where the regression reads the view
    usual_weights: np.ndarray  # `[regressions]`; see `Design`

    def scores(self, inputs: Inputs) -> np.ndarray:
        """Returns the scores `[texts, classes, regressions]`."""
        pairs = zip(self.views, self.weights, strict=True)
        products = [view.rows(inputs) @ weights for view, weights in pairs]
        return np.stack(products, axis=-1) @ self.covers + self.biases


class _Part(NamedTuple):
    """One view's share of a regression."""

    design: Design
    width: int  # the number of its parameters
    weights: np.ndarray  # `[features, classes]`, which the fits fill in


def fit_regressions(
    inputs: Inputs,
    targets: Targets,
    recipe: RegressionRecipe,
    advance: Callable[[float], object] = lambda _: None,
) -> Regressions:
    """Fits the views to the texts, and then the regressions to the views' rows.

    `advance` is told each share of that work as it is done.
    """
    classes = targets.members.shape[1]
    fitted = [found for kind in VIEWS if (found := kind.fit(inputs, targets, recipe))]
    views = tuple(view for view, _ in fitted)
    parts, features = [], []
    for view, design in fitted:
        if design.weights is not None:  # With no features, no regression is fitted.
            features.append(sparse.csr_array((targets.members.shape[0], 0)))
            parts.append(_Part(design, 0, design.weights))
            continue
        rows = _as_sparse(view.rows(inputs))
        weights = np.zeros((rows.shape[1], classes), np.float32)
        features.append(rows if design.basis is None else rows @ design.basis)
        parts.append(_Part(design, features[-1].shape[1], weights))
        del rows

    # Each regression reads some of the views, which are named here by their places.
    places = list(range(len(views)))
    readings = [places] if recipe.joined else [[place] for place in places]
    features = [sparse.hstack(features, format="csr")] if recipe.joined else features
    biases = np.zeros((classes, len(readings)), np.float32)
    by_class = targets.members.tocsc()

    def fit(job: tuple[int, slice]) -> None:
        number, block = job
        own_parts = [parts[place] for place in readings[number]]
        inside = by_class[:, block].toarray()
        biases[block, number] = _fit_block(
            features[number], own_parts, block, inside, targets.text_weights(), recipe.C
        )
        advance(1 / (len(jobs) + 1))  # Rounding must not take the sum past 1.

    with_features = [number for number, rows in enumerate(features) if rows.nnz]
    jobs = [(number, block) for block in class_blocks(classes) for number in with_features]
    thread_map(fit, jobs)
    covers = np.array([[place in read for read in readings] for place in places], np.float32)
    usual_weights = np.array([parts[read[0]].design.usual_weight for read in readings])
    return Regressions(views, [part.weights for part in parts], biases, covers, usual_weights)


def _as_sparse(rows: Rows) -> sparse.csr_array:
    """Lays dense rows out as sparse ones, without SciPy's slow search for their zeros."""
    if not isinstance(rows, np.ndarray):
        return rows
    if not rows.any():
        return sparse.csr_array(rows.shape, dtype=rows.dtype)
    texts, width = rows.shape
    index = np.int32 if rows.size < 2**31 else np.int64
    columns = np.tile(np.arange(width, dtype=index), texts)
    offsets = width * np.arange(texts + 1, dtype=index)
    return sparse.csr_array((rows.ravel(), columns, offsets), shape=rows.shape)


def _fit_block(
    features: sparse.csr_array,
    parts: list[_Part],
    block: slice,
    inside: np.ndarray,
    text_weights: np.ndarray,
    C: float,
) -> np.ndarray:
    """Fits one regression for a block of classes. Fills in their weights, and returns the biases.

    `inside` is `[texts, the block's classes]`, and says which texts are members of each.
    """
    own_Cs = np.array([C * part.design.C for part in parts])
    largest_C = float(own_Cs.max())
    # Scaling a view by the root of a number multiplies its own C by that number.
    scales = np.sqrt(own_Cs / largest_C, dtype=np.float32)
    widths = [part.width for part in parts]
    starts = np.cumsum(widths)[:-1]
    factors = np.repeat(np.outer(scales, np.ones(inside.shape[1], np.float32)), widths, axis=0)
    for part, own_factors in zip(parts, np.split(factors, starts), strict=True):
        if part.design.factors:
            own_factors *= part.design.factors(block)

    parameters, biases = fit_logistic(features, inside, largest_C, factors, text_weights)
    for part, own in zip(parts, np.split(parameters, starts), strict=True):
        part.weights[:, block] = own if part.design.basis is None else part.design.basis @ own
    return biases - log_odds(text_weights @ inside, text_weights.sum())
