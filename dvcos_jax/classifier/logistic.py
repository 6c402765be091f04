"""Logistic regressions of each class against the rest, on each kind of features or on them all.

They are solved by coordinate descent in the dual (Yu, Huang and Lin 2011). With far more features
than texts, the dual is ten times faster than the primal and needs one number for each weight.
Several classes run side by side in the lanes of a SIMD register, so they share each pass over the
texts. scikit-learn has deprecated its dual solver, and has no such lanes.
"""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy import float32
from scipy import sparse

from dvcos_jax.classifier.features import FEATURES
from dvcos_jax.classifier.features.base import (
    FeatureOptions,
    Features,
    Inputs,
    RegressionSpec,
    Rows,
)
from dvcos_jax.classifier.targets import Targets, class_blocks, log_odds
from dvcos_jax.common.errors import DvcosWarning
from dvcos_jax.runtime import jit
from dvcos_jax.runtime.jit import LANES, compiled
from dvcos_jax.runtime.resources import thread_map

# The largest error that is left in any dual. It grows with the root of the number of texts, since
# each then counts for less.
_TOLERANCE, _TEXTS_AT_TOLERANCE, _LOOSEST = 3e-3, 100, 0.15
_SETTLED = 0.1  # of the tolerance
_MAX_PASSES = 2000
_PER_LINE = jit.CACHE_LINE // 4


class Regressions(NamedTuple):
    """The fitted kinds of features, and the regressions that read them."""

    features: tuple[Features, ...]
    weights: list[np.ndarray]  # for each kind, `[features, classes]`
    biases: np.ndarray  # `[classes, regressions]`, over and above the log odds of the class
    incidence: np.ndarray  # `[kinds, regressions]`: 1 where the regression reads the kind
    prior_weights: np.ndarray  # `[regressions]`; see `RegressionSpec`

    def scores(self, inputs: Inputs) -> np.ndarray:
        """Returns the scores `[texts, classes, regressions]`."""
        pairs = zip(self.features, self.weights, strict=True)
        products = [kind.transform(inputs) @ weights for kind, weights in pairs]
        return np.stack(products, axis=-1) @ self.incidence + self.biases


def fit_regressions(
    inputs: Inputs,
    targets: Targets,
    options: FeatureOptions,
    advance: Callable[[float], object] = lambda _: None,
) -> Regressions:
    """Fits each kind of features to the texts, and then the regressions to their rows.

    `advance` is told each share of that work as it is done.
    """
    classes = targets.label_matrix.shape[1]
    readable = [kind for kind in FEATURES if getattr(inputs, kind.reads) is not None]
    fitted = [found for kind in readable if (found := kind.fit(inputs, targets, options))]
    matrices, terms = zip(*(_design_matrix(*own, inputs, classes) for own in fitted), strict=True)

    groups = [[term] for term in terms]  # what each regression reads
    incidence = np.eye(len(terms), dtype=float32)
    if options.joined:
        matrices = (sparse.hstack(matrices, format="csr"),)
        groups, incidence = [list(terms)], np.ones((len(terms), 1), float32)
    biases = np.zeros((classes, len(groups)), float32)
    by_class = targets.label_matrix.tocsc()

    def fit(job: tuple[int, slice]) -> None:
        number, block = job
        labels = by_class[:, block].toarray()
        biases[block, number] = _fit_block(
            matrices[number], groups[number], block, labels, targets.text_weights(), options.C
        )
        advance(1 / (len(jobs) + 1))  # Rounding must not take the sum past 1.

    nonempty = [number for number, matrix in enumerate(matrices) if matrix.nnz]
    jobs = [(number, block) for block in class_blocks(classes) for number in nonempty]
    thread_map(fit, jobs)
    return Regressions(
        features=tuple(kind for kind, _ in fitted),
        weights=[term.weights for term in terms],
        biases=biases,
        incidence=incidence,
        prior_weights=np.array([group[0].spec.prior_weight for group in groups]),
    )


class _Term(NamedTuple):
    """One kind's share of a regression."""

    spec: RegressionSpec
    width: int  # the number of its parameters
    weights: np.ndarray  # `[features, classes]`, which the fits fill in


def _design_matrix(
    kind: Features, spec: RegressionSpec, inputs: Inputs, classes: int
) -> tuple[sparse.csr_array, _Term]:
    """Returns `[texts, parameters]`, which has no columns where the weights are already known."""
    if spec.weights is not None:
        return sparse.csr_array((inputs.counts.shape[0], 0)), _Term(spec, 0, spec.weights)
    rows = _as_sparse(kind.transform(inputs))
    matrix = rows if spec.basis is None else rows @ spec.basis
    return matrix, _Term(spec, matrix.shape[1], np.zeros((rows.shape[1], classes), float32))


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
    matrix: sparse.csr_array,
    terms: list[_Term],
    block: slice,
    labels: np.ndarray,
    text_weights: np.ndarray,
    C: float,
) -> np.ndarray:
    """Fits one regression to the `labels` `[texts, the block's classes]`.

    It fills in those classes' weights, and returns their biases.
    """
    own_Cs = np.array([C * term.spec.C for term in terms])
    largest_C = float(own_Cs.max())
    # Scaling some features by the root of a number multiplies their own C by that number.
    scales = np.sqrt(own_Cs / largest_C, dtype=float32)
    widths = [term.width for term in terms]
    starts = np.cumsum(widths)[:-1]
    factors = np.repeat(np.outer(scales, np.ones(labels.shape[1], float32)), widths, axis=0)
    for term, own_factors in zip(terms, np.split(factors, starts), strict=True):
        if term.spec.factors:
            own_factors *= term.spec.factors(block)

    parameters, biases = fit_logistic(matrix, labels, largest_C, factors, text_weights)
    for term, own in zip(terms, np.split(parameters, starts), strict=True):
        term.weights[:, block] = own if term.spec.basis is None else term.spec.basis @ own
    return biases - log_odds(text_weights @ labels, text_weights.sum())


def fit_logistic(
    features: sparse.csr_array,
    labels: np.ndarray,
    C: float,
    factors: np.ndarray,
    text_weights: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Fits each column of `labels`, which is `[texts, up to LANES]`, on its own:

        minimise  (|w|^2 + (b - b0)^2) / 2  +  C sum_i s_i softplus(-y_i (w . (f * x_i) + b))

    `y` is 1 for a label of 1 and -1 for 0, `f` is that column of `factors` `[features, columns]`,
    `s` is the `text_weights`, and `b0` is the log odds of a 1. Returns `f * w`, which applies to
    `x`, and `b`. A text whose label is a fraction counts as both, in those shares.
    """
    texts, used = labels.shape
    lanes = np.minimum(np.arange(1 if used == 1 else LANES), used - 1)  # spare lanes repeat one
    signs = np.where(labels[:, lanes] > 0.5, float32(1), float32(-1)).copy()
    # A feature's weights and its squared factors share a cache line.
    weights_and_squares = jit.aligned((len(factors), 2, len(lanes)), float32)
    np.square(factors, out=weights_and_squares[:, 1, :used], casting="same_kind")
    text_weights = np.ones(texts) if text_weights is None else text_weights
    bias = log_odds((text_weights @ labels)[lanes], text_weights.sum()).astype(float32)
    costs = np.asarray(C * text_weights, float32)
    shares = labels[:, lanes].astype(float32)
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


@numba.njit(inline="always")
def _chance_of_wrong(margins: Any) -> Any:
    """Returns `1 / (1 + exp(margins))`. The exponential is the 32nd power of a Taylor series."""
    t = max(min(margins, 20), -20) * (1 / 32)
    e = 1 + t * (1 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120)))))
    for _ in range(5):
        e = e * e
    return 1 / (1 + e)
