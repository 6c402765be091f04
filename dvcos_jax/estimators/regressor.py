"""`DocRegressor`: texts to numbers."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from dvcos_jax.classifier.dataset import as_weights
from dvcos_jax.classifier.model import Explanation
from dvcos_jax.classifier.regression import as_numbers
from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.data import tables
from dvcos_jax.data.arguments import Texts
from dvcos_jax.data.labels import LabelRules
from dvcos_jax.estimators import plots
from dvcos_jax.estimators.supervised import SupervisedEstimator
from dvcos_jax.settings.fields import documented

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class DocRegressor(RegressorMixin, SupervisedEstimator):
    """Predicts a number from a text, such as a rating or a price.

    It reads a text as `DocClassifier` does, and aims at the least squared error. A prediction lies
    between the lowest and the highest number of training, less a few that are far out.

    Example:
      >>> texts = ["a good film", "a good story", "a bad film", "a bad story"]
      >>> model = DocRegressor(dimensions=16).fit(texts, [5, 4, 1, 2])
      >>> good, bad = model.predict(["good acting", "bad acting"])
      >>> bool(good > 3 > bad)
      True

    Args:
      {settings}

    Attributes:
      loss_curve_: the vectors' loss at each epoch.
    """

    _KIND = "regressor"

    def predict(self, X: Texts) -> np.ndarray:
        """Returns a number for each text. A text with nothing known gets the mean."""
        return self._numbers(self._new_texts(X))

    def score(self, X: Texts, y: Any, sample_weight: Any = None) -> float:
        """Returns R², the share of the numbers' variance that the predictions explain.

        Texts whose numbers the model has learnt are left out, unless all are such.
        """
        texts = self._new_texts(X)
        numbers = self._truth(y, len(texts))
        labelled = np.flatnonzero(~np.isnan(numbers)).tolist()
        if not labelled:
            raise DvcosError("No text has a number. Score some texts that have one.")
        if skipped := len(texts) - len(labelled):
            message = f"{skipped:,} of {len(texts):,} texts have no number, and are not scored."
            warnings.warn(message, DvcosWarning, stacklevel=2)
        scored = self._unseen(texts, labelled).rows
        weights = None if sample_weight is None else as_weights(sample_weight, len(texts))[scored]
        if weights is not None and not weights.any():
            raise DvcosError("Every text with a number has a sample_weight of zero. Raise some.")
        found = self._numbers(tables.taken(texts, scored))
        return float(r2_score(numbers[scored], found, sample_weight=weights))

    def explain(self, text: str) -> Explanation:
        """Splits the text's predicted number, which is the `score`, into parts in its own units."""
        text = self._one_text(text)
        return self._predictor.explain(text, None, self.backend)

    def _numbers(self, texts: Sequence[str]) -> np.ndarray:
        scores = self._predictor.scores(texts, self.backend, self.verbose)
        return self._predictor.numbers_for(scores)

    def _truth(self, y: Any, texts: int) -> np.ndarray:
        """Returns the numbers to score against, with NaN for each text that has none."""
        assert self._predictor.scale is not None
        known = {"range": self._predictor.scale.knots[[0, -1]].tolist()}
        return as_numbers(y, texts, LabelRules.of(self, known | self._vector_model.columns))

    def _drawn(self, X: Texts | None, y: Any) -> "Figure":
        if X is None:
            return plots.draw_regressor(self._predictor, None)
        texts = self._new_texts(X)
        numbers = self._truth(y, len(texts))
        rows = self._unseen(texts, np.flatnonzero(~np.isnan(numbers)).tolist()).rows
        found = self._numbers(tables.taken(texts, rows))
        return plots.draw_regressor(self._predictor, np.stack([found, numbers[rows]]))
