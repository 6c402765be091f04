"""Dense features: a text's document vector, and its vector from a pretrained encoder.

The encoder gives three kinds, which trust the labels less and less. A regression needs several
texts in each class, the classes' means need one or two, and their names need none. The stack finds
the blend that suits the corpus, in place of a search for one penalty.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from dvcos_jax.classifier.features.base import (
    FeatureOptions,
    Features,
    Inputs,
    RegressionSpec,
)
from dvcos_jax.classifier.targets import Targets

# Vectors that have read far more texts than have labels know more than the n-grams can.
_TEXTS_PER_LABEL, _MOST_TRUST = 25, 6
_ENCODER_C = 5.0
# A score of the means or of the names is a cosine times this, which is about a regression's size.
_COSINE_SCALE = 10.0


@dataclass(frozen=True, eq=False)
class CentredFeatures(Features):
    """`(vector - centre) * scale`. The scale, `[1]`, makes the training texts' mean length 1."""

    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def measure(cls, inputs: Inputs) -> Self:
        """A pool's vectors count too, since a few labelled texts tell the centre badly."""
        parts = (getattr(own, cls.reads) for own in (inputs, inputs.pool) if own is not None)
        return cls(*centre_and_scale(np.vstack(list(parts))))

    def transform(self, inputs: Inputs) -> np.ndarray:
        return _centre(getattr(inputs, self.reads), self.centre, self.scale)


class VectorFeatures(CentredFeatures):
    """The document vector."""

    name = "vectors"
    reads = "vectors"
    compares_texts = True

    @classmethod
    def fit(
        cls, inputs: Inputs, targets: Targets, options: FeatureOptions
    ) -> tuple[Self, RegressionSpec]:
        trust = min(max(options.texts_per_label / _TEXTS_PER_LABEL, 1), _MOST_TRUST)
        return cls.measure(inputs), RegressionSpec(C=3.0, prior_weight=trust * 0.4)

    def to_stored(self) -> dict[str, np.ndarray]:
        return {"linear_centre": self.centre, "linear_scale": self.scale}

    @classmethod
    def from_stored(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(arrays["linear_centre"], arrays["linear_scale"])


class EncoderFeatures(CentredFeatures):
    """The encoder's vector, which a regression reads. Its subclasses share its saved arrays."""

    name = "encoder"
    reads = "encoded"

    @classmethod
    def fit(
        cls, inputs: Inputs, targets: Targets, options: FeatureOptions
    ) -> tuple[Self, RegressionSpec] | None:
        return cls.measure(inputs), RegressionSpec(_ENCODER_C, prior_weight=1.0)

    def to_stored(self) -> dict[str, np.ndarray]:
        return {"linear_encoder_centre": self.centre, "linear_encoder_scale": self.scale}

    @classmethod
    def from_stored(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(arrays["linear_encoder_centre"], arrays["linear_encoder_scale"])


class ClassMeanFeatures(EncoderFeatures):
    """Scores a text by its likeness to each class's mean."""

    name = "encoder_means"

    @classmethod
    def fit(
        cls, inputs: Inputs, targets: Targets, options: FeatureOptions
    ) -> tuple[Self, RegressionSpec]:
        features = cls.measure(inputs)
        rows = features.transform(inputs) * targets.text_weights()[:, None]
        sums = targets.label_matrix.T @ rows
        if targets.exclusive and len(sums) == 1:  # The first of two classes has no column.
            sums = np.vstack([rows.sum(axis=0) - sums, sums])
        weights = _cosine_weights(sums, targets)
        return features, RegressionSpec(_ENCODER_C, prior_weight=0.3, weights=weights)


class ClassNameFeatures(EncoderFeatures):
    """Scores a text by its likeness to each class's name, where the names are words."""

    name = "encoder_names"

    @classmethod
    def fit(
        cls, inputs: Inputs, targets: Targets, options: FeatureOptions
    ) -> tuple[Self, RegressionSpec] | None:
        if (names := inputs.encoded_names) is None:
            return None
        weights = _cosine_weights(_centre(names, *centre_and_scale(names)), targets)
        return cls.measure(inputs), RegressionSpec(_ENCODER_C, prior_weight=0.1, weights=weights)


def centre_and_scale(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Measures the vectors that are not zero. A text with no known n-gram has a zero vector."""
    known = vectors[vectors.any(axis=1)]
    if not len(known):
        return np.zeros(vectors.shape[1], np.float32), np.zeros(1, np.float32)
    centre = known.mean(axis=0, dtype=np.float64).astype(np.float32)
    length = np.sqrt(np.einsum("ij,ij->i", known, known)).mean()
    known -= centre
    spread = np.sqrt(np.einsum("ij,ij->i", known, known)).mean()
    # Vectors that differ only by rounding tell nothing, and must not be magnified.
    scale = 1 / spread if spread > 1e-4 * length else 0
    return centre, np.array([scale], np.float32)


def _centre(vectors: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Returns `(vectors - centre) * scale`, but leaves a zero vector as it is."""
    return vectors.any(axis=1, keepdims=True) * (vectors - centre) * scale


def _cosine_weights(directions: np.ndarray, targets: Targets) -> np.ndarray:
    """Turns a direction for each class into weights `[features, scored classes]`."""
    units = directions / np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-9)
    # One score tells the second class from the first.
    if len(units) > targets.label_matrix.shape[1]:
        units = np.diff(units, axis=0)
    return np.ascontiguousarray(_COSINE_SCALE * units.T, np.float32)
