"""Sets what a model makes of held-out texts beside their labels, to doubt a label or a setting."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from dvcos_jax.classifier.dataset import Given
from dvcos_jax.classifier.model import Predictor

_LEAST_CHANCE = 1e-4  # One wrong label must not decide a comparison.


class Suspect(NamedTuple):
    """One labelled text, as `audit` sees it.

    Attributes:
      row: its place in `X`.
      doubt: the probability that a model which never saw the text gives to other labels. For tags
        it is that of the most doubtful tag, and for a number it is the size of the error.
      likelier: that model's label, tags or number, or `None` if it agrees with the given label.
      conflicting: the other labels that copies of the text have.
    """

    row: int
    doubt: float
    likelier: Any
    conflicting: list[Any]


class CrossValidated(NamedTuple):
    """A fit that held out all its folds in turn, with the `scores` of those `rows` of `given`."""

    given: Given
    model: Predictor
    rows: np.ndarray
    scores: np.ndarray
    keys: np.ndarray  # of those rows, equal for copies

    def losses(self) -> np.ndarray:
        """Returns each held-out text's log loss, or its squared error."""
        if self.given.numbers is not None:
            return (
                self.model.numbers_for(self.scores) - self.given.usual_numbers()[self.rows]
            ) ** 2
        found, truth = self.model.probabilities(self.scores), self._truth()
        of_truth = np.where(truth, found, 1 if self.given.labels.exclusive else 1 - found)
        return -np.log(np.maximum(of_truth, _LEAST_CHANCE)).sum(axis=1)

    def suspects(self) -> list[Suspect]:
        """Lists every labelled text, the most doubtful first."""
        given, model, rows, scores, keys = self
        if given.numbers is None:
            doubts, likelier, own = self._of_labels(model.probabilities(scores))
        else:
            found = model.numbers_for(scores)
            doubts, likelier = np.abs(found - given.numbers[rows]), found.tolist()
            own = given.numbers[rows].tolist()
        prints = keys.tolist()
        of_copies: dict[int, list[Any]] = defaultdict(list)
        for text, label in zip(prints, own, strict=True):
            if label not in of_copies[text]:
                of_copies[text].append(label)
        return [
            Suspect(
                int(rows[place]),
                float(doubts[place]),
                likelier[place],
                [label for label in of_copies[prints[place]] if label != own[place]],
            )
            for place in np.lexsort((rows, -doubts)).tolist()
        ]

    def _of_labels(self, found: np.ndarray) -> tuple[np.ndarray, Any, Any]:
        """Returns each row's doubt, its likelier label and its own."""
        labels, truth = self.given.labels, self._truth()
        if labels.exclusive:
            doubts = 1 - np.asarray(found[truth], np.float64)
        else:
            doubts = np.abs(found - truth).max(axis=1)
        chosen = labels.choose(found)
        agreed = (chosen == truth).all(axis=1).tolist()
        pairs = zip(labels.decode(chosen).tolist(), agreed, strict=True)
        likelier = [None if agrees else label for label, agrees in pairs]
        return doubts, likelier, labels.decode(truth).tolist()

    def _truth(self) -> np.ndarray:
        return self.given.targets.members[self.rows].toarray() > 0
