"""Three views of a pretrained encoder's vector, which trust the labels less and less.

A regression needs several texts in each class. The classes' means need one or two, and their names
need none. The stack finds the blend that suits the corpus, in place of a search for one penalty.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from dvcos_jax.supervised.inputs import Inputs
from dvcos_jax.supervised.targets import Targets
from dvcos_jax.supervised.views.dense import centre_and_scale, centred
from dvcos_jax.supervised.views.protocol import Design, RegressionRecipe
from dvcos_jax.text.vocabulary import Vocabulary

_C = 5.0
# A score of the means or of the names is a cosine times this, which is about a regression's size.
_SCALE = 10.0
_USUAL_WEIGHT, _USUAL_WEIGHT_OF_MEANS, _USUAL_WEIGHT_OF_NAMES = 1.0, 0.3, 0.1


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
        return Design(_C, _USUAL_WEIGHT)


class MeansView(EncoderView):
    """Scores a text by its likeness to each class's mean."""

    name: ClassVar[str] = "encoder_means"

    def _design(self, inputs: Inputs, targets: Targets) -> Design:
        rows = self.rows(inputs) * targets.text_weights()[:, None]
        sums = targets.members.T @ rows
        if targets.exclusive and len(sums) == 1:  # The first of two classes has no column.
            sums = np.vstack([rows.sum(axis=0) - sums, sums])
        return Design(_C, _USUAL_WEIGHT_OF_MEANS, weights=_as_weights(sums, targets))


class NamesView(EncoderView):
    """Scores a text by its likeness to each class's name, where the names are words."""

    name: ClassVar[str] = "encoder_names"

    def _design(self, inputs: Inputs, targets: Targets) -> Design | None:
        if (names := inputs.encoded_names) is None:
            return None
        directions = centred(names, *centre_and_scale(names))
        return Design(_C, _USUAL_WEIGHT_OF_NAMES, weights=_as_weights(directions, targets))


def _as_weights(directions: np.ndarray, targets: Targets) -> np.ndarray:
    """Turns a direction for each class into weights `[features, scored classes]`."""
    units = directions / np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-9)
    if len(units) > targets.members.shape[1]:  # One score tells the second class from the first.
        units = np.diff(units, axis=0)
    return np.ascontiguousarray(_SCALE * units.T, np.float32)
