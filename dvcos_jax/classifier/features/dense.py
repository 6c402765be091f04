"""Three views of a pretrained encoder's vector, which trust the labels less and less.

A regression needs several texts in each class. The classes' means need one or two, and their names
need none. The stack finds the blend that suits the corpus, in place of a search for one penalty.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from dvcos_jax.classifier.features.base import Design, Inputs, OneText, RegressionRecipe, RowReader
from dvcos_jax.classifier.targets import Targets
from dvcos_jax.text.vocabulary import Vocabulary

# FROM supervised.views.dense: The vectors: a text's document vector, less the mean of the training
# texts' vectors.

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


# FROM supervised.views.encoded:

_C_ENCODED = 5.0
# A score of the means or of the names is a cosine times this, which is about a regression's size.
_SCALE = 10.0
_USUAL_WEIGHT_ENCODED, _USUAL_WEIGHT_OF_MEANS, _USUAL_WEIGHT_OF_NAMES = 1.0, 0.3, 0.1


@dataclass(frozen=True, eq=False)
class EncoderView:
    """A `View` of `(vector - centre) * scale`, which a regression reads."""

    name: ClassVar[str] = "encoder"
    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(
        cls, inputs: Inputs, targets: Targets, recipe: RegressionRecipe
    ) -> tuple[Self, Design] | None:
        if inputs.encoded is None:
            return None
        view = cls(*centre_and_scale(inputs.encoded))
        design = view._design(inputs, targets)
        return None if design is None else (view, design)

    def rows(self, inputs: Inputs) -> np.ndarray:
        assert inputs.encoded is not None
        return centred(inputs.encoded, self.centre, self.scale)

    def explain(self, text: Inputs, weights: np.ndarray, vocabulary: Vocabulary) -> float:
        return float(self.rows(text)[0] @ weights)

    def to_stored(self) -> dict[str, np.ndarray]:
        """The three views have the same rows, and so share these arrays."""
        return {"linear_encoder_centre": self.centre, "linear_encoder_scale": self.scale}

    @classmethod
    def from_stored(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(arrays["linear_encoder_centre"], arrays["linear_encoder_scale"])

    def _design(self, inputs: Inputs, targets: Targets) -> Design | None:
        return Design(_C_ENCODED, _USUAL_WEIGHT_ENCODED)


class MeansView(EncoderView):
    """Scores a text by its likeness to each class's mean."""

    name: ClassVar[str] = "encoder_means"

    def _design(self, inputs: Inputs, targets: Targets) -> Design:
        rows = self.rows(inputs) * targets.text_weights()[:, None]
        sums = targets.members.T @ rows
        if targets.exclusive and len(sums) == 1:  # The first of two classes has no column.
            sums = np.vstack([rows.sum(axis=0) - sums, sums])
        return Design(_C_ENCODED, _USUAL_WEIGHT_OF_MEANS, weights=_as_weights(sums, targets))


class NamesView(EncoderView):
    """Scores a text by its likeness to each class's name, where the names are words."""

    name: ClassVar[str] = "encoder_names"

    def _design(self, inputs: Inputs, targets: Targets) -> Design | None:
        if (names := inputs.encoded_names) is None:
            return None
        directions = centred(names, *centre_and_scale(names))
        return Design(_C_ENCODED, _USUAL_WEIGHT_OF_NAMES, weights=_as_weights(directions, targets))


def _as_weights(directions: np.ndarray, targets: Targets) -> np.ndarray:
    """Turns a direction for each class into weights `[features, scored classes]`."""
    units = directions / np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-9)
    if len(units) > targets.members.shape[1]:  # One score tells the second class from the first.
        units = np.diff(units, axis=0)
    return np.ascontiguousarray(_SCALE * units.T, np.float32)
