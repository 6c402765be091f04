"""Weighs the regressions by how they score held-out texts, which also calibrates them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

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
