"""The stacked regressions, folded into one set of weights on the views.

The regressions and the stack are all linear, so a prediction needs only one product for each view.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.progress import fitting_bar
from dvcos_jax.supervised.inputs import Fold, Inputs, held_rows
from dvcos_jax.supervised.linear.regressions import fit_regressions
from dvcos_jax.supervised.linear.stack import Stack, fit_stack
from dvcos_jax.supervised.targets import Targets
from dvcos_jax.supervised.views.encoded import EncoderView
from dvcos_jax.supervised.views.protocol import RegressionRecipe, Rows, View
from dvcos_jax.supervised.views.table import VIEWS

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
