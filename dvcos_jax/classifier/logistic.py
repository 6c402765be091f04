"""Logistic regressions of each class against the rest, on each kind of features or on them all.

They are solved by coordinate descent in the dual (Yu, Huang and Lin 2011). With far more features
than texts, the dual is faster than the primal and needs one number for each weight.
Several classes run side by side in the lanes of a SIMD register, so they share each pass over the
texts. scikit-learn has deprecated its dual solver, and has no such lanes.
"""

import warnings
from collections.abc import Callable
from functools import cache
from itertools import chain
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
from dvcos_jax.runtime.resources import thread_map, thread_stream
from dvcos_jax.text.counts import row_blocks, stack_rows

# The largest error that is left in any dual. It grows with the root of the number of texts, since
# each then counts for less.
_TOLERANCE, _TEXTS_AT_TOLERANCE, _LOOSEST = 3e-3, 100, 0.15
_SETTLED = 0.1  # of the tolerance
_MAX_PASSES = 2000
# A hasty fit may end when its duals' errors add up to this share of their sum, which grows alike.
_SLACK, _MOST_SLACK = 0.015, 0.3
_HASTY_BIAS_PENALTY = 10
_TEXTS_FOR_HASTE = 1000
_SHARE_BESIDE_AN_ENCODER = 0.4  # of their own prior weights, which the other features then keep
_CACHED_WEIGHTS = 1 << 21  # More than these are worth fetching ahead.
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

    def choose(self) -> tuple[np.ndarray, np.ndarray]:
        """Marks the regressions that have learnt something, and returns their prior weights too."""
        used = np.array([weights.any() for weights in self.weights]) @ self.incidence > 0
        if not used.any():
            used[0] = True
        prior_weights = self.prior_weights[used] if used.sum() > 1 else np.ones(1)
        of_encoder = np.array([kind.reads == "encoded" for kind in self.features])
        if of_encoder.any():
            prior_weights = np.where(of_encoder[used], 1, _SHARE_BESIDE_AN_ENCODER) * prior_weights
        return used, prior_weights

    def unstacked_scores(self, inputs: Inputs) -> np.ndarray:
        """Returns the sum of the scores by their prior weights, as `[texts, classes]`."""
        used, shares = self.choose()
        parts = zip(self.features, self.weights, self.incidence[:, used] @ shares, strict=True)
        products = (
            kind.transform(inputs) @ (float(x) * weights) for kind, weights, x in parts if x
        )
        return sum(products, (self.biases[:, used] @ shares).astype(float32))

    def with_regression(self, kind: Features, weights: np.ndarray, prior: float) -> "Regressions":
        """Adds one, with no biases, on a kind of features that another may read too."""
        incidence = np.pad(self.incidence, (0, 1))
        incidence[-1, -1] = 1
        return Regressions(
            features=(*self.features, kind),
            weights=[*self.weights, weights],
            biases=np.pad(self.biases, [(0, 0), (0, 1)]),
            incidence=incidence,
            prior_weights=np.append(self.prior_weights, prior),
        )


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
    if options.joined:
        matrix, terms = _joined_matrix(fitted, inputs, classes)
        matrices, groups = [matrix], [terms]  # A group is what one regression reads.
    else:
        designs = [_design_matrix(*own, inputs, classes) for own in fitted]
        matrices, terms = map(list, zip(*designs, strict=True))
        groups = [[term] for term in terms]
    incidence = np.eye(len(groups), dtype=float32).repeat(list(map(len, groups)), axis=0)
    biases = np.zeros((classes, len(groups)), float32)
    by_class, text_weights = targets.label_matrix.tocsc(), targets.text_weights()
    # One score may decide the label weights, by whose hash a checkpoint of format 1 is found.
    hasty = classes > 1 and len(text_weights) >= _TEXTS_FOR_HASTE

    def fit(job: tuple[int, slice]) -> None:
        number, block = job
        labels = by_class[:, block].toarray(order="C")
        biases[block, number] = _fit_block(
            matrices[number], groups[number], block, labels, text_weights, options.C, hasty
        )
        advance(1 / (len(jobs) + 1))  # Rounding must not take the sum past 1.

    nonempty = [number for number, matrix in enumerate(matrices) if matrix.size]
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

    def factors(self, block: slice, classes: int) -> np.ndarray:
        if self.spec.factors:
            return self.spec.factors(block)
        return np.ones((self.width, classes), float32)


def _design_matrix(
    kind: Features, spec: RegressionSpec, inputs: Inputs, classes: int
) -> tuple[Rows, _Term]:
    """Returns `[texts, parameters]`, which has no columns where the weights are already known."""
    if spec.weights is not None:
        return sparse.csr_array((inputs.counts.shape[0], 0)), _Term(spec, 0, spec.weights)
    rows = kind.transform(inputs)
    if isinstance(rows, np.ndarray) and not rows.any():
        rows = sparse.csr_array(rows.shape, dtype=rows.dtype)
    matrix = rows if spec.basis is None else rows @ spec.basis
    return matrix, _Term(spec, matrix.shape[1], np.zeros((rows.shape[1], classes), float32))


def _joined_matrix(
    fitted: list[tuple[Features, RegressionSpec]], inputs: Inputs, classes: int
) -> tuple[Rows, list[_Term]]:
    """Puts the kinds' design matrices side by side, a block of texts at a time."""

    def join(rows: np.ndarray) -> tuple[sparse.csr_array, list[_Term]]:
        texts = inputs.take(rows)
        parts, terms = zip(*(_design_matrix(*own, texts, classes) for own in fitted), strict=True)
        return sparse.hstack(list(map(_as_sparse, parts)), format="csr"), list(terms)

    blocks = row_blocks(inputs.counts, np.arange(inputs.counts.shape[0]))
    first, terms = next(joined := thread_stream(join, blocks))
    parts = chain([first], (part for part, _ in joined))
    return stack_rows(parts, first.shape[1], 2 * first.nnz * len(blocks)), terms


def _as_sparse(rows: Rows) -> sparse.csr_array:
    """Lays dense rows out as sparse ones, without SciPy's slow search for their zeros."""
    if not isinstance(rows, np.ndarray):
        return rows
    texts, width = rows.shape
    index = np.int32 if rows.size < 2**31 else np.int64
    columns = np.tile(np.arange(width, dtype=index), texts)
    offsets = width * np.arange(texts + 1, dtype=index)
    return sparse.csr_array((rows.ravel(), columns, offsets), shape=rows.shape)


def _fit_block(
    matrix: Rows,
    terms: list[_Term],
    block: slice,
    labels: np.ndarray,
    text_weights: np.ndarray,
    C: float,
    hasty: bool,
) -> np.ndarray:
    """Fits one regression to the `labels` `[texts, the block's classes]`.

    It fills in those classes' weights, and returns their biases.
    """
    own_Cs = np.array([C * term.spec.C for term in terms])
    largest_C = float(own_Cs.max())
    if len(terms) == 1:
        factors = terms[0].spec.factors(block) if terms[0].spec.factors else None
    else:  # Scaling some features by the root of a number multiplies their own C by that number.
        scales = np.sqrt(own_Cs / largest_C, dtype=float32)
        pairs = zip(scales, terms, strict=True)
        factors = np.vstack([scale * term.factors(block, labels.shape[1]) for scale, term in pairs])

    parameters, biases = fit_logistic(matrix, labels, largest_C, factors, text_weights, hasty)
    starts = np.cumsum([term.width for term in terms])[:-1]
    for term, own in zip(terms, np.split(parameters, starts), strict=True):
        term.weights[:, block] = own if term.spec.basis is None else term.spec.basis @ own
    return biases - log_odds(text_weights @ labels, text_weights.sum())


def fit_logistic(
    features: Rows,
    labels: np.ndarray,
    C: float,
    factors: np.ndarray | None = None,
    text_weights: np.ndarray | None = None,
    hasty: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Fits each column of `labels`, which is `[texts, up to LANES]`, on its own:

        minimise  (|w|^2 + k (b - b0)^2) / 2  +  C sum_i s_i softplus(-y_i (w . (f * x_i) + b))

    `y` is 1 for a label of 1 and -1 for 0, `f` is that column of `factors` `[features, columns]`,
    `s` is the `text_weights`, and `b0` is the log odds of a 1. Returns `f * w`, which applies to
    `x`, and `b`. A text whose label is a fraction counts as both, in those shares.

    `k` is 1, or 10 in a `hasty` fit. Each text then jolts the bias less, and the others need fewer
    passes to recover. Such a fit also ends once its errors are small in sum, not one by one.
    """
    texts, used = labels.shape
    features = features if factors is None else _as_sparse(features)
    width = LANES if used > 1 or hasty else 1  # A last, lone class is not worth a second kernel.
    lanes = np.minimum(np.arange(width), used - 1)  # spare lanes repeat one
    shares = labels.take(lanes, axis=1).astype(float32)
    signs = np.where(shares > 0.5, float32(1), float32(-1))
    duals = np.minimum(shares, 1 - shares)  # the share that has the other sign
    # A feature's weights share a cache line with its squared factors, if it has any.
    weights = jit.aligned((features.shape[1], 1 if factors is None else 2, width), float32)
    if factors is not None:
        np.square(factors, out=weights[:, 1, :used], casting="same_kind")
    text_weights = np.ones(texts) if text_weights is None else text_weights
    bias = log_odds((text_weights @ labels)[lanes], text_weights.sum()).astype(float32)
    costs = np.asarray(C * text_weights, float32)
    errors = np.full(texts, np.inf, float32)
    rows = _lay_out(features)
    growth = max(texts / _TEXTS_AT_TOLERANCE, 1) ** 0.5
    tolerance, slack = min(_TOLERANCE * growth, _LOOSEST), min(_SLACK * growth, _MOST_SLACK)
    bias_rate = float32(1 / _HASTY_BIAS_PENALTY if hasty else 1)
    state = weights, bias, duals, np.zeros_like(signs), errors
    rng = np.random.default_rng(0)
    sweep = _sweep(width)
    visited = everything = np.arange(texts)
    whole_passes, allowed = 0, 0.0
    for _ in range(_MAX_PASSES):
        sweep(rng.permutation(visited), *rows, signs, costs, bias_rate, *state)
        if hasty and len(visited) == texts:
            whole_passes, allowed = whole_passes + 1, slack * (costs @ duals).sum()
        found, is_near = errors[visited], costs @ errors < allowed
        if is_near and whole_passes > 1:  # The first pass met most texts with other weights.
            break
        if not is_near and found.max() >= tolerance:
            visited = visited[found >= _SETTLED * tolerance]  # Most are easy, and can wait.
        elif is_near or len(visited) < texts:
            visited = everything
        else:
            break
    else:
        message = f"A regression did not settle in {_MAX_PASSES:,} passes. Lower `C`."
        warnings.warn(message, DvcosWarning, stacklevel=2)
    return weights[:, 0, :used], bias[:used]


def _lay_out(rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the rows' offsets, columns and values. Dense rows need no columns."""
    if isinstance(rows, np.ndarray):
        offsets = rows.shape[1] * np.arange(len(rows) + 1)
        return offsets, np.empty(0, np.int32), np.asarray(rows, float32).ravel()
    columns = rows.indices.astype(np.int32, copy=False)
    return rows.indptr.astype(np.int64), columns, rows.data.astype(float32, copy=False)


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
        bias_rate: float,
        weights: np.ndarray,
        bias: np.ndarray,
        duals: np.ndarray,
        lengths: np.ndarray,
        errors: np.ndarray,
    ) -> None:
        """Improves each text's duals in turn, and notes their largest error in `errors`.

        `w = sum_i costs_i (duals_i - its start) y_i x_i`. At the optimum, a dual is the chance of a
        wrong label. `weights[column]` has that feature's, and then any squared factors.
        """
        last, stride = len(order) - 1, weights.shape[1]
        is_dense, has_factors = len(columns) < len(values), stride == 2
        for place in range(len(order)):
            # The texts come in no order, so fetch each one's parts while the earlier ones run.
            i, following = order[place], order[min(place + 1, last)]
            far, near = order[min(place + 6, last)], order[min(place + 3, last)]
            jit.prefetch(offsets, far, 1)
            jit.prefetch(costs, far, 1)
            jit.prefetch(errors, far, 1)
            jit.prefetch(signs, far, lanes)
            jit.prefetch(duals, far, lanes)
            jit.prefetch(lengths, far, lanes)
            for j in range(offsets[near], offsets[near + 1] + _PER_LINE - 1, _PER_LINE):
                jit.prefetch(columns, 0 if is_dense else j, 1)
                jit.prefetch(values, j, 1)
            if weights.size > _CACHED_WEIGHTS and not is_dense:
                for j in range(np.uint64(offsets[following]), np.uint64(offsets[following + 1])):
                    jit.prefetch(weights, stride * columns[j], lanes)

            start, stop = np.uint64(offsets[i]), np.uint64(offsets[i + 1])
            if lengths[i, 0] == 0:  # It is the first visit.
                squared_length = jit.zeros(lanes) + bias_rate
                if has_factors:
                    for j in range(start, stop):
                        square = jit.load(weights, 2 * columns[j] + 1, lanes)
                        squared_length = squared_length + values[j] * values[j] * square
                else:
                    plain = float32(0)
                    for j in range(start, stop):
                        plain += values[j] * values[j]
                    squared_length = squared_length + plain
                jit.store(lengths, i, squared_length)
            # Two sums take turns, so that neither addition waits for the last.
            score, other = jit.load(bias, 0, lanes), jit.zeros(lanes)
            if is_dense:
                third = fourth = other
                for j in range(start, stop):
                    added = score + values[j] * jit.load(weights, j - start, lanes)
                    score, other, third, fourth = other, third, fourth, added
                other = other + third + fourth
            else:
                for j in range(start, stop):
                    added = score + values[j] * jit.load(weights, stride * columns[j], lanes)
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
            jit.store(bias, 0, jit.load(bias, 0, lanes) + bias_rate * change)
            if has_factors:
                for j in range(start, stop):
                    row = 2 * columns[j]
                    step = values[j] * change * jit.load(weights, row + 1, lanes)
                    jit.store(weights, row, jit.load(weights, row, lanes) + step)
            else:
                for j in range(start, stop):
                    row = np.int64(j - start) if is_dense else columns[j]
                    jit.store(weights, row, jit.load(weights, row, lanes) + values[j] * change)

    return sweep


@numba.njit(inline="always")
def _chance_of_wrong(margins: Any) -> Any:
    """Returns `1 / (1 + exp(margins))`. The exponential is the 32nd power of a Taylor series."""
    t = max(min(margins, 20), -20) * (1 / 32)
    e = 1 + t * (1 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120)))))
    for _ in range(5):
        e = e * e
    return 1 / (1 + e)
