"""The vectors: a text's document vector, less the mean of the training texts' vectors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from dvcos_jax.supervised.inputs import Inputs, OneText
from dvcos_jax.supervised.targets import Targets
from dvcos_jax.supervised.views.protocol import (
    Design,
    RegressionRecipe,
    RowReader,
)
from dvcos_jax.text.vocabulary import Vocabulary

_C = 3.0
_USUAL_WEIGHT = 0.4
# Vectors that have read far more texts than have labels know more than the other views can.
_TEXTS_FOR_A_LABEL, _MOST_TRUST = 25, 6


@dataclass(frozen=True, eq=False)
class DenseView:
    """A `View` of `(vector - centre) * scale`. The scale, `[1]`, makes the mean length 1."""

    name: ClassVar[str] = "vectors"
    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, inputs: Inputs, targets: Targets, recipe: RegressionRecipe) -> tuple[Self, Design]:
        trust = min(max(recipe.texts_for_a_label / _TEXTS_FOR_A_LABEL, 1), _MOST_TRUST)
        return cls(*centre_and_scale(inputs.vectors)), Design(_C, trust * _USUAL_WEIGHT)

    def rows(self, inputs: Inputs) -> np.ndarray:
        return centred(inputs.vectors, self.centre, self.scale)

    def row_reader(self) -> RowReader:
        def row(text: OneText) -> tuple[np.ndarray, np.ndarray]:
            values = (text.vector - self.centre) * self.scale if text.vector.any() else text.vector
            (places,) = values.nonzero()
            return places, values[places]

        return row

    def explain(self, text: Inputs, weights: np.ndarray, vocabulary: Vocabulary) -> float:
        return float(self.rows(text)[0] @ weights)

    def to_stored(self) -> dict[str, np.ndarray]:
        return {"linear_centre": self.centre, "linear_scale": self.scale}

    @classmethod
    def from_stored(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(arrays["linear_centre"], arrays["linear_scale"])


def centred(vectors: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Returns `(vectors - centre) * scale`, but leaves a zero vector as it is."""
    return vectors.any(axis=1, keepdims=True) * (vectors - centre) * scale


def centre_and_scale(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Measures the vectors that are not zero. A text with no known n-gram has a zero vector."""
    known = vectors[vectors.any(axis=1)]
    if not len(known):
        return np.zeros(vectors.shape[1], np.float32), np.zeros(1, np.float32)
    centre = known.mean(axis=0, dtype=np.float64).astype(np.float32)
    spread = np.linalg.norm(known - centre, axis=1).mean()
    length = np.linalg.norm(known, axis=1).mean()
    # Vectors that differ only by rounding tell nothing, and must not be magnified.
    scale = 1 / spread if spread > 1e-4 * length else 0
    return centre, np.array([scale], np.float32)
