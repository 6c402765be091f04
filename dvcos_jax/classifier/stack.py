"""The stacked regressions, folded into one set of weights on the views.

The regressions and the stack are all linear, so a prediction needs only one product for each view.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from dvcos_jax.classifier.features import VIEWS
from dvcos_jax.classifier.features.base import Fold, Inputs, RegressionRecipe, Rows, View, held_rows
from dvcos_jax.classifier.features.dense import EncoderView
from dvcos_jax.classifier.logistic import fit_regressions
from dvcos_jax.classifier.targets import Targets
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.progress import fitting_bar

# FROM supervised.linear.stack: Weighs the regressions by how they score held-out texts, which also
# calibrates them.

_TOWARDS_USUAL = 10.0
_TOWARDS_NO_DAMPING = 5.0
_TOWARDS_NO_MIXING = 100.0
_LEAST_WEIGHT = 0.05  # of the usual one; a few unlucky texts must not silence every regression
_LEAST_DAMPING = 0.1
_MOST_CLASSES_TO_MIX = 64
_LARGEST_LOGIT = 50.0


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


def fit_stack(
    scores: np.ndarray,
    truth: np.ndarray,
    usual: np.ndarray,
    prior: np.ndarray,
    softmax: bool,
    text_weights: np.ndarray | None = None,
) -> Stack:
    """Finds the stack that best predicts the held-out texts' labels from the regressions' scores.

    `scores` is `[texts, classes, regressions]` and `truth` is `[texts, classes]`.
    The weights stay near the `usual` ones where the texts say little. The classes share a
    `softmax`, or each has a sigmoid. `prior` holds the scores of a text that tells nothing.
    """
    classes, count = scores.shape[1:]
    if len(scores) < 2:
        return Stack(usual, None, prior)
    counted = np.ones((len(truth), 1)) if text_weights is None else text_weights[:, None]
    tagged = classes > 1 and not softmax
    flat = scores.reshape(-1, count).astype(np.float64)
    # A bias of its own for each class, one for all, and one in proportion to the prior.
    shared = np.stack([np.full(classes, 3.0), prior - prior.mean()], axis=1)

    def bias_of(offsets: np.ndarray) -> np.ndarray:
        return prior + offsets[:classes] + shared @ offsets[classes:]

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """Returns the penalised loss and its gradient."""
        weights = parameters[:count]
        offsets = parameters[count:-1]
        extra = parameters[-1] - 1  # the damping, less one
        logits = (flat @ weights).reshape(truth.shape) + bias_of(offsets)
        above = np.nonzero((logits > 0) & tagged)
        undamped = logits[above]
        logits[above] += extra * undamped
        loss, slopes = _cross_entropy(logits, truth, counted, softmax)
        on_damping = slopes[above] @ undamped + _TOWARDS_NO_DAMPING * extra
        slopes[above] *= 1 + extra

        unusual = weights - usual
        by_class = slopes.sum(axis=0)
        penalty = _TOWARDS_USUAL * unusual @ unusual + offsets @ offsets
        penalty += _TOWARDS_NO_DAMPING * extra**2
        on_weights = slopes.ravel() @ flat + _TOWARDS_USUAL * unusual
        on_offsets = np.append(by_class, by_class @ shared) + offsets
        return loss + penalty / 2, np.hstack([on_weights, on_offsets, on_damping])

    start = np.hstack([usual, np.zeros(classes + 2), 1])
    lowest = np.full(len(start), -np.inf)
    lowest[:count] = _LEAST_WEIGHT * usual
    lowest[-1] = _LEAST_DAMPING
    # What all classes share is as many times stiffer as there are classes.
    units = np.full(len(start), classes**-0.5)
    units[count : count + classes] = 1
    best = _minimise(objective, start, lowest, units)
    stack = Stack(best[:count], None, bias_of(best[count:-1]), best[-1])
    if softmax and classes <= _MOST_CLASSES_TO_MIX:
        return _with_mixing(stack, scores, truth, counted)
    return stack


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


def _with_mixing(stack: Stack, scores: np.ndarray, truth: np.ndarray, counted: np.ndarray) -> Stack:
    """Lets each class borrow from the others' scores, as three stars does from two and four."""
    logits = stack.scores(scores)
    classes = truth.shape[1]
    centring = np.eye(classes) - 1 / classes
    centred = logits @ centring
    mean = centred.mean(axis=0)
    inputs = np.hstack([centred - mean, np.full((len(logits), 1), np.sqrt(_TOWARDS_NO_MIXING))])

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        loss, slopes = _cross_entropy(
            logits + inputs @ parameters.reshape(-1, classes), truth, counted, True
        )
        pull = _TOWARDS_NO_MIXING * parameters
        return loss + pull @ parameters / 2, (inputs.T @ slopes).ravel() + pull

    start = np.zeros((classes + 1) * classes)
    best = _minimise(objective, start, start - np.inf, 1).reshape(-1, classes)
    mixing = np.eye(classes) + centring @ best[:-1]
    bias = stack.bias @ mixing - mean @ best[:-1] + inputs[0, -1] * best[-1]
    return Stack(stack.weights, mixing, bias)


def _cross_entropy(
    logits: np.ndarray, truth: np.ndarray, counted: np.ndarray, softmax: bool
) -> tuple[float, np.ndarray]:
    """Returns the sum over the texts, each `counted` so often, and its gradient in the logits."""
    if softmax:
        logs = special.log_softmax(logits, axis=1)
        return -(counted * logs)[truth].sum(), counted * (np.exp(logs) - truth)
    # One exponential gives both the loss and its slopes.
    odds = np.exp(np.minimum(logits, _LARGEST_LOGIT))
    softplus = np.maximum(np.log(1 + odds), logits)
    loss = counted[:, 0] @ (softplus - truth * logits).sum(axis=1)
    return loss, counted * (odds / (1 + odds) - truth)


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
    options = {"maxiter": 200, "ftol": 1e-8}
    found = optimize.minimize(
        rescaled, start / units, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return found.x * units


# FROM supervised.linear.scorer:

_SEQUENCE_SHARE = 0.7  # of the stack's usual weight, where there is a sequence network
_SHARE_BESIDE_AN_ENCODER = 0.4  # of their own usual weights, which the other views then keep


class Scorer(NamedTuple):
    """Gives a score for each scored class (see `Targets.scored`)."""

    views: tuple[View, ...]
    weights: list[np.ndarray]  # for each view, `[features, scored classes]`
    bias: np.ndarray
    prior: np.ndarray  # the scores of a blank text
    damping: np.ndarray  # `[1]`; see `Stack`

    def rows(self, inputs: Inputs) -> list[Rows]:
        """Returns each view's features of the texts."""
        return [view.rows(inputs) for view in self.views]

    def scores(self, rows: Sequence[Rows], from_sequence: np.ndarray | float = 0.0) -> np.ndarray:
        """Returns `[texts, scored classes]`, with the sequence network's part added."""
        products = (own @ weights for own, weights in zip(rows, self.weights, strict=True))
        return np.where(blank(rows)[:, None], self.prior, sum(products, self.bias) + from_sequence)

    def probabilities(self, scores: np.ndarray, exclusive: bool) -> np.ndarray:
        """Returns `[texts, classes]`, which has two columns for one exclusive score."""
        if exclusive and scores.shape[1] == 1:
            return special.expit(np.hstack([-scores, scores]))
        if exclusive:
            odds = np.exp(scores - scores.max(axis=1, keepdims=True))  # SciPy's checks cost more.
            return odds / odds.sum(axis=1, keepdims=True)
        return special.expit(np.where(scores > 0, self.damping * scores, scores))

    def shifted(self, shifts: np.ndarray) -> "Scorer":
        """Adds a number to the score of each class, scored or not."""
        if len(self.bias) < len(shifts):
            shifts = np.diff(shifts)
        return self._replace(bias=self.bias + shifts, prior=self.prior + shifts)

    def tempered(self, trust: float) -> "Scorer":
        """Draws every score towards the prior, to keep that share of its distance."""
        weights = [trust * own for own in self.weights]
        return self._replace(weights=weights, bias=self.prior + trust * (self.bias - self.prior))

    def to_stored(self) -> dict[str, np.ndarray]:
        """Returns the arrays to save. Their names belong to format 1, and must not change."""
        arrays = {
            "linear_bias": self.bias,
            "linear_prior": self.prior,
            "linear_damping": self.damping,
        }
        for view, weights in zip(self.views, self.weights, strict=True):
            arrays |= {f"linear_{view.name}": weights, **view.to_stored()}
        return arrays

    @classmethod
    def from_stored(cls, view_names: Sequence[str], arrays: Mapping[str, Any]) -> "Scorer":
        kinds = {kind.name: kind for kind in VIEWS}
        for name in view_names:
            if name not in kinds:
                raise DvcosError(
                    f"This model reads its texts through the view {name!r}, which this version "
                    f"lacks. Upgrade dvcos_jax."
                )
        return cls(
            views=tuple(kinds[name].from_stored(arrays) for name in view_names),
            weights=[arrays[f"linear_{name}"] for name in view_names],
            bias=arrays["linear_bias"],
            prior=arrays["linear_prior"],
            damping=arrays["linear_damping"],
        )


class FittedScorer(NamedTuple):
    scorer: Scorer
    held_out_scores: np.ndarray  # the final scores of the folds' texts
    # This matrix takes the sequence network's own scores to its part of the final ones.
    sequence_mixing: np.ndarray | None
    mended_scores: np.ndarray  # the same as `held_out_scores`, but where a fold has mended texts
    trust: float  # the stack's weights as a share of the usual ones, up to 1


def blank(rows: Sequence[Rows]) -> np.ndarray:
    """Says of each text whether it is blank, which means that no view sees anything in it."""
    seen = [
        own.any(axis=1) if isinstance(own, np.ndarray) else np.diff(own.indptr) > 0 for own in rows
    ]
    return ~np.any(seen, axis=0)


def fit_scorer(
    inputs: Inputs,
    targets: Targets,
    folds: list[Fold],
    recipe: RegressionRecipe,
    sequence_scores: np.ndarray | None = None,
    verbose: bool = False,
) -> FittedScorer:
    """Fits the regressions to all the texts, and the stack to those of the `folds`.

    A fold's texts are scored by regressions that never saw their labels. `sequence_scores` are
    the sequence network's for the same texts, if there is such a network.
    """
    targets = targets.scored()
    classes = targets.members.shape[1]
    with fitting_bar(len(folds) + 1, verbose) as bar:
        fold_scores = [_held_out_scores(fold, targets, recipe, bar.update) for fold in folds]
        regressions = fit_regressions(inputs, targets, recipe, bar.update)

    # A regression whose views are empty has learnt nothing, and stays out of the stack.
    used = np.array([weights.any() for weights in regressions.weights]) @ regressions.covers > 0
    if not used.any():
        used[0] = True
    no_scores = np.empty((0, classes, len(used)), np.float32)
    scores = np.concatenate([no_scores, *(typed for typed, _ in fold_scores)])[:, :, used]
    mended = np.concatenate([no_scores, *(mended for _, mended in fold_scores)])[:, :, used]
    usual = regressions.usual_weights[used] if used.sum() > 1 else np.ones(1)
    if inputs.encoded is not None:
        of_encoder = np.array([isinstance(view, EncoderView) for view in regressions.views])
        usual = np.where(of_encoder[used], 1, _SHARE_BESIDE_AN_ENCODER) * usual
    if sequence_scores is not None:
        scores, mended = (np.dstack([own, sequence_scores]) for own in (scores, mended))
        usual = np.append((1 - _SEQUENCE_SHARE) * usual, _SEQUENCE_SHARE)

    prior, softmax = targets.prior_scores(), targets.softmax
    held = targets.take(held_rows(folds))
    truth = held.members.toarray()
    stack = fit_stack(scores, truth > 0 if softmax else truth, usual, prior, softmax, held.weights)
    held_out_scores, mended_scores = stack.scores(scores), stack.scores(mended)

    trust = min(float(stack.weights.sum() / usual.sum()), 1.0)
    sequence_mixing = None
    if sequence_scores is not None:
        identity = np.eye(classes, dtype=np.float32)
        sequence_mixing = _through_stack(identity, float(stack.weights[-1]), stack, softmax)
        stack = stack._replace(weights=stack.weights[:-1])
    weights = regressions.weights
    for place, factor in enumerate((regressions.covers[:, used] @ stack.weights).tolist()):
        weights[place] = _through_stack(weights[place], factor, stack, softmax)
    bias = stack.scores(regressions.biases[:, used])
    if softmax:
        bias = bias - bias.mean()
    undamped_prior = np.where(prior > 0, prior / stack.damping, prior)
    scorer = Scorer(regressions.views, weights, bias, undamped_prior, np.array([stack.damping]))
    return FittedScorer(scorer, held_out_scores, sequence_mixing, mended_scores, trust)


def _held_out_scores(
    fold: Fold, targets: Targets, recipe: RegressionRecipe, advance: Callable[[float], object]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each regression's scores for the fold's texts, as typed and as mended."""
    rest = fold.rest
    regressions = fit_regressions(fold.inputs.take(rest), targets.take(rest), recipe, advance)
    typed = mended = regressions.scores(fold.inputs.take(fold.held))
    if fold.mended is not None:
        mended = typed.copy()
        mended[fold.mended_places] = regressions.scores(fold.mended)
    return typed, mended


def _through_stack(weights: np.ndarray, factor: float, stack: Stack, softmax: bool) -> np.ndarray:
    """Folds the stack into a matrix of weights, in place where it can."""
    weights *= factor
    if stack.mixing is not None:
        weights = weights @ stack.mixing.astype(np.float32)
    if softmax:  # A weight then tells for or against a class, beside the average class.
        weights -= weights.mean(axis=1, keepdims=True)
    return weights
