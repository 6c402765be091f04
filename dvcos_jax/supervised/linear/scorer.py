"""The stacked regressions, folded into one set of weights on the views."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from dvcos_jax.supervised.linear.logistic import log_odds
from dvcos_jax.supervised.linear.regressions import RegressionRecipe, fit_regressions
from dvcos_jax.supervised.linear.stack import fit_stack
from dvcos_jax.supervised.views.viewer import Viewer, Views

_USUAL_WEIGHTS = np.array([0.5, 1.0, 0.4])  # of the regressions on the three views
_USUAL_SHARE = 0.7  # of a member that is no regression


class Scorer(NamedTuple):
    """A column for each scored class. Of two exclusive classes, only the second is scored."""

    viewer: Viewer
    weights: list[np.ndarray]  # for each view
    bias: np.ndarray
    prior: np.ndarray  # the scores of a text that no view sees anything in
    damping: np.ndarray  # `[1]`; see `Stack`

    def scores(self, views: Views, other: np.ndarray | float = 0.0) -> np.ndarray:
        """`other` is the part of the score that no view gives; see `fit_scorer`."""
        products = (view @ weights for view, weights in zip(views, self.weights, strict=True))
        return np.where(views.blank()[:, None], self.prior, sum(products, self.bias) + other)

    def probabilities(self, scores: np.ndarray, exclusive: bool) -> np.ndarray:
        """`[texts, classes]`."""
        if scores.shape[1] == 1:
            return special.expit(np.hstack([-scores, scores]))
        if exclusive:
            return special.softmax(scores, axis=1)
        return special.expit(np.where(scores > 0, self.damping * scores, scores))

    def shifted(self, shifts: np.ndarray) -> "Scorer":
        """Adds a number to the score of each class, scored or not."""
        if len(self.bias) == 1:
            shifts = np.diff(shifts)
        return self._replace(bias=self.bias + shifts, prior=self.prior + shifts)

    def to_stored(self) -> dict[str, np.ndarray]:
        arrays = dict(zip(Views._fields, self.weights, strict=True))
        arrays |= self.viewer._asdict() | {name: getattr(self, name) for name in self._fields[2:]}
        return {f"linear_{name}": array for name, array in arrays.items()}

    @classmethod
    def from_stored(cls, arrays: Mapping[str, Any]) -> "Scorer":
        def stored(names: Sequence[str]) -> list[np.ndarray]:
            return [arrays[f"linear_{name}"] for name in names]

        viewer = Viewer(*stored(Viewer._fields))
        return cls(viewer, stored(Views._fields), *stored(cls._fields[2:]))


def scored_members(members: sparse.csr_array, exclusive: bool) -> sparse.csr_array:
    return members[:, 1:] if exclusive and members.shape[1] == 2 else members


def class_sizes(members: sparse.csr_array, text_weights: np.ndarray | None) -> np.ndarray:
    weights = np.ones(members.shape[0]) if text_weights is None else text_weights
    return members.T @ np.asarray(weights, np.float64)


def prior_scores(
    members: sparse.csr_array, softmax: bool, text_weights: np.ndarray | None = None
) -> np.ndarray:
    sizes = class_sizes(members, text_weights)
    texts = members.shape[0] if text_weights is None else text_weights.sum()
    return np.log(sizes) - np.log(sizes).mean() if softmax else log_odds(sizes, texts)


def weights_of(text_weights: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
    return None if text_weights is None else text_weights[rows]


def fit_scorer(
    counts: sparse.csr_array,
    vectors: np.ndarray,
    members: sparse.csr_array,
    exclusive: bool,
    folds: Sequence[np.ndarray],
    recipe: RegressionRecipe,
    other: np.ndarray | None = None,
    text_weights: np.ndarray | None = None,
) -> tuple[Scorer, np.ndarray, np.ndarray | None]:
    """Fits the stack to the `folds`' rows, each scored by regressions that never saw its label,
    and then the regressions to everything. Returns the final scores of the folds' rows too.

    `other` holds one more member's scores for those rows. The last result is then the matrix that
    takes that member's scores to its part of the final ones.
    """
    members = scored_members(members, exclusive)
    texts, classes = members.shape
    softmax = exclusive and classes > 1
    prior = prior_scores(members, softmax, text_weights)

    held_out = [np.empty((0, classes, len(recipe.plans)), np.float32)]
    for rows in folds:
        rest = np.setdiff1d(np.arange(texts), rows)
        rest_weights = weights_of(text_weights, rest)
        partial = fit_regressions(counts[rest], vectors[rest], members[rest], recipe, rest_weights)
        held_out.append(partial.scores(counts[rows], vectors[rows]))
        del partial
    viewer, weights, biases, covers = fit_regressions(
        counts, vectors, members, recipe, text_weights
    )

    used = np.array([view.any() for view in weights]) @ covers > 0
    if not used.any():
        used[0] = True
    scores = np.concatenate(held_out)[:, :, used]
    held = np.concatenate([np.empty(0, int), *folds])
    truth = members[held].toarray() > 0
    usual = _USUAL_WEIGHTS[used] if used.sum() > 1 else np.ones(1)
    if other is not None:
        scores = np.dstack([scores, other])
        usual = np.append((1 - _USUAL_SHARE) * usual, _USUAL_SHARE)
    stack = fit_stack(scores, truth, usual, prior, softmax, weights_of(text_weights, held))
    final = stack.scores(scores)

    def folded(matrix: np.ndarray, factor: float) -> np.ndarray:
        matrix *= factor
        if stack.mixing is not None:
            matrix = matrix @ stack.mixing.astype(np.float32)
        if softmax:  # so that a weight tells for or against a class, beside the average one
            matrix -= matrix.mean(axis=1, keepdims=True)
        return matrix

    on_other = None
    if other is not None:
        on_other = folded(np.eye(classes, dtype=np.float32), float(stack.weights[-1]))
        stack = stack._replace(weights=stack.weights[:-1])
    for view, factor in enumerate((covers[:, used] @ stack.weights).tolist()):
        weights[view] = folded(weights[view], factor)
    bias = stack.scores(biases[:, used])
    prior = np.where(prior > 0, prior / stack.damping, prior)
    scorer = Scorer(viewer, weights, bias - softmax * bias.mean(), prior, np.array([stack.damping]))
    return scorer, final, on_other
