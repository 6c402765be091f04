"""The kinds of features that the classifier reads. To add one, subclass `Features` and list it."""

from dvcos_jax.classifier.features.base import Features
from dvcos_jax.classifier.features.categories import CategoryFeatures
from dvcos_jax.classifier.features.dense import (
    ClassMeanFeatures,
    ClassNameFeatures,
    EncoderFeatures,
    VectorFeatures,
)
from dvcos_jax.classifier.features.ngrams import BagFeatures, CharacterFeatures, WordFeatures

FEATURES: list[type[Features]] = [
    BagFeatures,
    WordFeatures,
    CharacterFeatures,
    VectorFeatures,
    EncoderFeatures,
    ClassMeanFeatures,
    ClassNameFeatures,
    CategoryFeatures,
]
