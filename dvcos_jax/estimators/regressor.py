"""`DocRegressor`: texts to numbers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from dvcos_jax.classifier.model import Explanation
from dvcos_jax.data.arguments import Texts
from dvcos_jax.estimators.supervised import SupervisedEstimator
from dvcos_jax.settings.fields import documented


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
        return self._outputs(self._new_texts(X))

    def score(self, X: Texts, y: Any, sample_weight: Any = None) -> float:
        """Returns R², the share of the numbers' variance that the predictions explain.

        Texts whose numbers the model has learnt are left out, unless all are such.
        """
        scored = self._score_texts(X, y, sample_weight)
        return float(r2_score(scored.truth, scored.outputs, sample_weight=scored.weights))

    def explain(self, text: str) -> Explanation:
        """Splits the text's predicted number, which is the `score`, into parts in its own units."""
        text = self._one_text(text)
        return self._model.explain(text, None, self.backend)
