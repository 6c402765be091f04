"""Stacks the regressions into one linear model on the features.

The stack weighs the regressions by how they score held-out texts, which also calibrates them. Both
are linear, so they fold together, and a prediction needs one product for each kind of features.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from dvcos_jax.classifier.features import FEATURES
from dvcos_jax.classifier.features.base import (
    FeatureOptions,
    Features,
    InputName,
    Inputs,
    Rows,
)
from dvcos_jax.classifier.logistic import Regressions, fit_regressions
from dvcos_jax.classifier.pool import teach
from dvcos_jax.classifier.targets import Targets, class_blocks
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.progress import fitting_bar
from dvcos_jax.runtime.resources import thread_map
from dvcos_jax.text.vocabulary import Vocabulary

_SEQUENCE_SHARE = 0.7  # of the stack's prior weight, where there is a sequence network
_WEIGHT_PENALTY, _DAMPING_PENALTY, _MIXING_PENALTY = 10.0, 5.0, 100.0
_LEAST_WEIGHT = 0.05  # of the prior one; a few unlucky texts must not silence every regression
_LEAST_DAMPING = 0.1
_FEW_FOR_WEIGHTS, _FEW_FOR_SIZES = 2, 10  # labels for each class
_MOST_CLASSES_TO_MIX = 64
_LARGEST_LOGIT = 50.0
_MOST_SIDE_BY_SIDE = 1 << 25  # counts, times the blocks of classes and a few for the features
_MANY_TAGS, _RANKS_KEPT_WHOLE = 64, 128  # see `_thin_out`


class LinearModel(NamedTuple):
    """Gives a score for each scored class (see `Targets.scored`)."""

    features: tuple[Features, ...]
    weights: list[np.ndarray]  # for each kind of features, `[features, scored classes]`
    bias: np.ndarray
    prior: np.ndarray  # the scores of a blank text
    damping: np.ndarray  # `[1]`; see `Stack`

    def reads(self, name: InputName) -> bool:
        """Says whether any of the features need that field of `Inputs`."""
        return any(kind.reads == name for kind in self.features)

    def transform(self, inputs: Inputs) -> list[Rows]:
        """Returns the texts' rows in each kind of features."""
        return [kind.transform(inputs) for kind in self.features]

    def scores(self, rows: Sequence[Rows], from_sequence: np.ndarray | float = 0.0) -> np.ndarray:
        """Returns `[texts, scored classes]`, with the sequence network's part added."""
        products = (own @ weights for own, weights in zip(rows, self.weights, strict=True))
        scores = sum(products, self.bias) + from_sequence
        return np.where(is_blank(rows)[:, None], self.prior, scores)

    def explain(
        self, text: Inputs, select: Callable[[np.ndarray], np.ndarray], vocabulary: Vocabulary
    ) -> tuple[float, dict[str, float]]:
        """Splits one text's score into the part that no n-gram names, and those of its n-grams.

        `select` takes a matrix with a column for each score to the one column to explain.
        """
        unnamed = 0.0
        ngrams: dict[str, float] = {}
        for kind, weights in zip(self.features, self.weights, strict=True):
            parts = kind.explain(text, select(weights), vocabulary)
            if isinstance(parts, dict):
                ngrams |= {name: ngrams.get(name, 0) + part for name, part in parts.items()}
            else:
                unnamed += parts
        return unnamed, ngrams

    def shifted(self, shifts: np.ndarray) -> "LinearModel":
        """Adds a number to the score of each class, scored or not."""
        if len(self.bias) < len(shifts):
            shifts = np.diff(shifts)
        return self._replace(bias=self.bias + shifts, prior=self.prior + shifts)

    def tempered(self, trust: float) -> "LinearModel":
        """Draws every score towards the prior, to keep that share of its distance."""
        weights = [trust * own for own in self.weights]
        return self._replace(weights=weights, bias=self.prior + trust * (self.bias - self.prior))

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arrays = {
            "linear_bias": self.bias,
            "linear_prior": self.prior,
            "linear_damping": self.damping,
        }
        for kind, weights in zip(self.features, self.weights, strict=True):
            for name, array in [(f"linear_{kind.name}", weights), *kind.to_stored().items()]:
                taken = arrays.setdefault(name, array)
                if taken is not array and not np.array_equal(taken, array):
                    raise DvcosError(
                        f"{type(kind).__name__} stores {name!r}, which names another array of "
                        f"the model. Start its names with 'linear_{kind.name}_'."
                    )
        return {"views": [kind.name for kind in self.features]}, arrays

    @classmethod
    def from_stored(cls, fields: Mapping[str, Any], arrays: Mapping[str, Any]) -> "LinearModel":
        kinds = {kind.name: kind for kind in FEATURES}
        for name in (names := fields["views"]):
            if name not in kinds:
                raise DvcosError(
                    f"This model reads its texts through the features {name!r}, which this "
                    f"version lacks. Upgrade dvcos_jax."
                )
        return cls(
            features=tuple(kinds[name].from_stored(arrays) for name in names),
            weights=[arrays[f"linear_{name}"] for name in names],
            bias=arrays["linear_bias"],
            prior=arrays["linear_prior"],
            damping=arrays["linear_damping"],
        )


def is_blank(rows: Sequence[Rows]) -> np.ndarray:
    """Says of each text whether it is blank, which means that all its features are zero."""
    seen = [
        own.any(axis=1) if isinstance(own, np.ndarray) else np.diff(own.indptr) > 0 for own in rows
    ]
    return ~np.any(seen, axis=0)


class Fold(NamedTuple):
    """The rows that are `held` out of some `inputs`, in which nothing has learnt their labels.

    `corrected` has the held texts at `corrected_places` again, with their likely typos corrected.
    """

    held: np.ndarray
    inputs: Inputs
    corrected_places: np.ndarray = np.empty(0, int)
    corrected: Inputs | None = None

    @property
    def rest(self) -> np.ndarray:
        return np.delete(np.arange(self.inputs.counts.shape[0]), self.held)


def held_rows(folds: Sequence[Fold]) -> np.ndarray:
    """Returns the rows of all the folds, in their order."""
    return np.concatenate([np.empty(0, int), *(fold.held for fold in folds)])


class LinearFit(NamedTuple):
    model: LinearModel
    held_out_scores: np.ndarray  # the final scores of the folds' texts
    # This matrix takes the sequence network's own scores to its part of the final ones.
    sequence_mixing: np.ndarray | None
    corrected_scores: np.ndarray  # as `held_out_scores`, but with the folds' typos corrected
    trust: float  # the stack's weights as a share of the prior ones, up to 1


def fit_linear_model(
    inputs: Inputs,
    targets: Targets,
    folds: Sequence[Fold],
    options: FeatureOptions,
    sequence_scores: np.ndarray | None = None,
    verbose: bool = False,
) -> LinearFit:
    """Fits the regressions to all the texts, and the stack to those of the `folds`.

    A fold's texts are scored by regressions that never saw their labels. `sequence_scores` are
    the sequence network's for the same texts, if there is such a network.
    """
    targets = targets.scored()
    classes, softmax = targets.label_matrix.shape[1], targets.softmax
    with fitting_bar(len(folds) + 1, verbose) as bar:
        fits: list[Callable[[], Any]] = [
            *(partial(_score_fold, fold, targets, options, bar.update) for fold in folds),
            partial(_fit_regressions, inputs, targets, options, bar.update),
        ]
        # Parts of a fit use one core. Side by side they fill the rest, at a cost in memory.
        is_small = inputs.counts.nnz * (len(class_blocks(classes)) + 3) <= _MOST_SIDE_BY_SIDE
        *by_fold, regressions = (thread_map if is_small else map)(operator.call, fits)

    used, prior_weights = regressions.choose()
    no_scores = np.empty((0, classes, len(used)), np.float32)
    typed = np.concatenate([no_scores, *(own for own, _ in by_fold)])[:, :, used]
    corrected = np.concatenate([no_scores, *(own for _, own in by_fold)])[:, :, used]
    if sequence_scores is not None:
        typed, corrected = (np.dstack([own, sequence_scores]) for own in (typed, corrected))
        prior_weights = np.append((1 - _SEQUENCE_SHARE) * prior_weights, _SEQUENCE_SHARE)

    prior, held = targets.prior_scores(), targets.take(held_rows(folds))
    truth = held.label_matrix.toarray()
    labelled = targets.label_matrix.shape[0] - inputs.described
    # A few labels tell little of the classes' sizes, and each held-out text would favour its own.
    is_few_shot = (inputs.described or inputs.pool) and labelled < _FEW_FOR_SIZES * classes
    start = 0 * prior if softmax and is_few_shot else prior
    if labelled < _FEW_FOR_WEIGHTS * inputs.described:  # Only the scale of the scores is fitted.
        summed = (typed @ prior_weights)[:, :, None]
        scale = fit_stack(summed, truth, np.ones(1), start, softmax, held.weights).weights
        stack = Stack(scale * prior_weights, None, start)
    else:
        stack = fit_stack(typed, truth, prior_weights, start, softmax, held.weights)

    sequence_mixing = None
    if sequence_scores is not None:
        identity = np.eye(classes, dtype=np.float32)
        sequence_mixing = stack.fold_into(identity, float(stack.weights[-1]), softmax)
    return LinearFit(
        model=_fold_together(regressions, used, stack, prior, softmax),
        held_out_scores=stack.scores(typed),
        sequence_mixing=sequence_mixing,
        corrected_scores=stack.scores(corrected),
        trust=min(float(stack.weights.sum() / prior_weights.sum()), 1.0),
    )


def _score_fold(
    fold: Fold, targets: Targets, options: FeatureOptions, advance: Callable[[float], object]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each regression's scores for the fold's texts, as typed and as corrected."""
    rest = fold.rest
    regressions = _fit_regressions(fold.inputs.take(rest), targets.take(rest), options, advance)
    typed = corrected = regressions.scores(fold.inputs.take(fold.held))
    if fold.corrected is not None:
        corrected = typed.copy()
        corrected[fold.corrected_places] = regressions.scores(fold.corrected)
    return typed, corrected


def _fit_regressions(
    inputs: Inputs, targets: Targets, options: FeatureOptions, advance: Callable[[float], object]
) -> Regressions:
    return teach(fit_regressions(inputs, targets, options, advance), inputs, targets, options.C)


def _fold_together(
    regressions: Regressions, used: np.ndarray, stack: "Stack", prior: np.ndarray, softmax: bool
) -> LinearModel:
    """Folds the stack into the `used` regressions' weights, which it overwrites to save memory."""
    stack = stack._replace(weights=stack.weights[: used.sum()])  # less the sequence network's
    weights = regressions.weights
    for place, weight in enumerate((regressions.incidence[:, used] @ stack.weights).tolist()):
        weights[place] = stack.fold_into(weights[place], weight, softmax)
    bias = stack.scores(regressions.biases[:, used])
    if softmax:
        bias = bias - bias.mean()
    prior = np.where(prior > 0, prior / stack.damping, prior)
    features, names = regressions.features, [kind.name for kind in regressions.features]
    if (first := names.index(names[-1])) < len(names) - 1:  # The pool has taught that kind too.
        weights[first] += weights.pop()
    return LinearModel(features[: len(weights)], weights, bias, prior, np.array([stack.damping]))


class Stack(NamedTuple):
    """A linear model over the regressions: `(their scores @ weights) @ mixing + bias`.

    A tag's log odds are its score, times `damping` where that is above zero. A rare tag's score
    climbs steeply, and the slope that suits its many misses would overrate its few hits.
    """

    weights: np.ndarray
    mixing: np.ndarray | None
    bias: np.ndarray
    damping: float = 1.0

    def scores(self, by_regression: np.ndarray) -> np.ndarray:
        summed = by_regression @ self.weights
        return (summed if self.mixing is None else summed @ self.mixing) + self.bias

    def fold_into(self, matrix: np.ndarray, weight: float, softmax: bool) -> np.ndarray:
        """Applies one regression's `weight` and the mixing to its matrix, in place where it can."""
        matrix *= weight
        if self.mixing is not None:
            matrix = matrix @ self.mixing.astype(np.float32)
        if softmax:  # A weight then tells for or against a class, beside the average class.
            matrix -= matrix.mean(axis=1, keepdims=True)
        return matrix


def fit_stack(
    scores: np.ndarray,
    truth: np.ndarray,
    prior_weights: np.ndarray,
    prior: np.ndarray,
    softmax: bool,
    text_weights: np.ndarray | None = None,
) -> Stack:
    """Finds the stack that best predicts the held-out texts' labels from the regressions' scores.

    `scores` is `[texts, classes, regressions]` and `truth` is `[texts, classes]`.
    The weights stay near the `prior_weights` where the texts say little. The classes share a
    `softmax`, or each has a sigmoid. `prior` holds the scores of a text that tells nothing.
    """
    classes, count = scores.shape[1:]
    if len(scores) < 2:
        return Stack(prior_weights, None, prior)
    counted = np.ones((len(truth), 1)) if text_weights is None else text_weights[:, None]
    tagged = classes > 1 and not softmax
    if tagged and classes > _MANY_TAGS:
        scores, truth, counted = _thin_out(scores, truth, counted, prior_weights)
    flat = np.ascontiguousarray(scores.reshape(-1, count).T, np.float64)
    # A bias of its own for each class, one for all, and one in proportion to the prior.
    shared = np.stack([np.full(classes, 3.0), prior - prior.mean()], axis=1)

    def bias_of(offsets: np.ndarray) -> np.ndarray:
        return prior + offsets[:classes] + shared @ offsets[classes:]

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """Returns the penalised loss and its gradient."""
        weights = parameters[:count]
        offsets = parameters[count:-1]
        extra = parameters[-1] - 1  # the damping, less one
        logits = (weights @ flat).reshape(truth.shape) + bias_of(offsets)
        above = np.flatnonzero(logits > 0) if tagged else np.empty(0, int)
        undamped = logits.take(above)
        logits.flat[above] += extra * undamped
        loss, slopes = _cross_entropy(logits, truth, counted, softmax)
        on_damping = slopes.take(above) @ undamped + _DAMPING_PENALTY * extra
        slopes.flat[above] *= 1 + extra

        moved = weights - prior_weights
        by_class = slopes.sum(axis=0)
        penalty = _WEIGHT_PENALTY * moved @ moved + offsets @ offsets
        penalty += _DAMPING_PENALTY * extra**2
        on_weights = flat @ slopes.ravel() + _WEIGHT_PENALTY * moved
        on_offsets = np.append(by_class, by_class @ shared) + offsets
        return loss + penalty / 2, np.hstack([on_weights, on_offsets, on_damping])

    start = np.hstack([prior_weights, np.zeros(classes + 2), 1])
    lowest = np.full(len(start), -np.inf)
    lowest[:count] = _LEAST_WEIGHT * prior_weights
    lowest[-1] = _LEAST_DAMPING
    # What all classes share is as many times stiffer as there are classes.
    units = np.full(len(start), classes**-0.5)
    units[count : count + classes] = 1
    best = _minimise(objective, start, lowest, units)
    stack = Stack(best[:count], None, bias_of(best[count:-1]), best[-1])
    if softmax and classes <= _MOST_CLASSES_TO_MIX:
        return _fit_mixing(stack, scores, truth, counted)
    return stack


def _thin_out(
    scores: np.ndarray, truth: np.ndarray, counted: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Samples each tag's texts, of which nearly all are plain misses that tell the stack little.

    They are ranked with the tag's members first, and then by score. Beyond the first ranks, one
    text counts for a run of its neighbours, and the runs grow longer.
    """
    edges = [0]
    while edges[-1] < len(truth):
        edges.append(min(edges[-1] + 1 + edges[-1] // _RANKS_KEPT_WHOLE, len(truth)))
    runs = np.diff(edges)
    keys = np.einsum("tcr,r->ct", scores, weights.astype(scores.dtype), order="C")
    keys += np.ptp(keys) * truth.T
    texts = np.argsort(-keys, axis=1)[:, edges[:-1] + runs // 2].T.copy()
    tags = np.arange(truth.shape[1])
    return scores[texts, tags], truth[texts, tags], counted[texts, 0] * runs[:, None]


def _fit_mixing(stack: Stack, scores: np.ndarray, truth: np.ndarray, counted: np.ndarray) -> Stack:
    """Lets each class borrow from the others' scores, as three stars does from two and four."""
    logits = stack.scores(scores)
    classes = truth.shape[1]
    centring = np.eye(classes) - 1 / classes
    centred = logits @ centring
    mean = centred.mean(axis=0)
    inputs = np.hstack([centred - mean, np.full((len(logits), 1), np.sqrt(_MIXING_PENALTY))])

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        loss, slopes = _cross_entropy(
            logits + inputs @ parameters.reshape(-1, classes), truth, counted, True
        )
        pull = _MIXING_PENALTY * parameters
        return loss + pull @ parameters / 2, (inputs.T @ slopes).ravel() + pull

    start = np.zeros((classes + 1) * classes)
    best = _minimise(objective, start, start - np.inf, 1).reshape(-1, classes)
    mixing = np.eye(classes) + centring @ best[:-1]
    bias = stack.bias @ mixing - mean @ best[:-1] + inputs[0, -1] * best[-1]
    return Stack(stack.weights, mixing, bias)


def fit_softmax(
    scores: np.ndarray, truth: np.ndarray, text_weights: np.ndarray, penalty: float
) -> np.ndarray:
    """Fits a softmax to shares of classes. The last row of the result has its biases."""
    inputs = np.hstack([scores, np.ones((len(scores), 1))])
    penalised = np.append(np.full(scores.shape[1], penalty), 0.1)[:, None]

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        weights = parameters.reshape(-1, truth.shape[1])
        logs = special.log_softmax(inputs @ weights, axis=1)
        loss = (penalised * weights**2).sum() / 2 - text_weights @ (truth * logs).sum(axis=1)
        slopes = text_weights[:, None] * (np.exp(logs) - truth)
        return loss, (inputs.T @ slopes + penalised * weights).ravel()

    start = np.zeros(inputs.shape[1] * truth.shape[1])
    return _minimise(objective, start, start - np.inf, 1).reshape(-1, truth.shape[1])


def _cross_entropy(
    logits: np.ndarray, truth: np.ndarray, counted: np.ndarray, softmax: bool
) -> tuple[float, np.ndarray]:
    """Returns the sum over the texts, each `counted` so often, and its gradient in the logits."""
    # One exponential gives both the loss and its slopes.
    if softmax:
        logits = logits - logits.max(axis=1, keepdims=True)
        slopes = np.exp(logits)
        sums = slopes.sum(axis=1, keepdims=True)
        slopes /= sums
        loss = counted[:, 0] @ (np.log(sums[:, 0]) - np.einsum("ij,ij->i", logits, truth))
    else:
        odds = np.exp(np.minimum(logits, _LARGEST_LOGIT))
        slopes = odds / (1 + odds)
        loss = (counted * (np.maximum(np.log(1 + odds), logits) - truth * logits)).sum()
    slopes -= truth
    slopes *= counted
    return loss, slopes


def _minimise(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray,
    lowest: np.ndarray,
    units: np.ndarray | float,
) -> np.ndarray:
    """Runs L-BFGS, which converges sooner in `units` that even out the curvature."""
    from scipy import optimize

    def rescaled(x: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = objective(x * units)
        return loss, gradient * units

    bounds = optimize.Bounds(lowest / units, np.inf)
    options = {"maxiter": 200, "ftol": 1e-7}
    found = optimize.minimize(
        rescaled, start / units, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return found.x * units
