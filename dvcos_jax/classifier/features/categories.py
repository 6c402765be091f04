"""The features of a text's columns that are not prose."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
from scipy import sparse

from dvcos_jax.classifier.features.base import FeatureOptions, Features, Inputs, RegressionSpec
from dvcos_jax.classifier.targets import Targets
from dvcos_jax.text.categories import category_keys
from dvcos_jax.text.vocabulary import FEWEST_TO_SHOW, Vocabulary

_C, _PRIOR_WEIGHT = 1.0, 0.5
_MOST_WEIGHTS = 1 << 20


@dataclass(frozen=True, eq=False)
class CategoryFeatures(Features):
    """A 1 for each value that a text has, of those whose sorted `keys` several texts had."""

    name = "categories"
    reads = "categories"
    keys: np.ndarray

    @classmethod
    def fit(
        cls, inputs: Inputs, targets: Targets, options: FeatureOptions
    ) -> tuple[Self, RegressionSpec] | None:
        assert inputs.categories is not None
        keys = category_keys(list(chain.from_iterable(inputs.categories)))
        keys, texts = np.unique(keys, return_counts=True)
        common = np.argsort(-texts, kind="stable")[: (texts >= FEWEST_TO_SHOW).sum()]
        common = common[: _MOST_WEIGHTS // targets.label_matrix.shape[1]]
        return cls(np.sort(keys[common])), RegressionSpec(_C, _PRIOR_WEIGHT)

    def transform(self, inputs: Inputs) -> sparse.csr_array:
        assert inputs.categories is not None
        keys = category_keys(list(chain.from_iterable(inputs.categories)))
        known = np.isin(keys, self.keys)
        ends = np.cumsum([0, *map(len, inputs.categories)])
        offsets = np.append(0, np.cumsum(known))[ends].astype(np.int32)
        places = self.keys.searchsorted(keys[known]).astype(np.int32)
        parts = np.ones(len(places), np.float32), places, offsets
        return sparse.csr_array(parts, shape=(len(inputs.categories), len(self.keys)))

    def explain(
        self, text: Inputs, weights: np.ndarray, vocabulary: Vocabulary
    ) -> dict[str, float]:
        assert text.categories is not None
        weight_of = dict(zip(self.keys.tolist(), weights.tolist(), strict=True))
        named = zip(text.categories[0], category_keys(text.categories[0]).tolist(), strict=True)
        return {name: weight_of[key] for name, key in named if key in weight_of}

    def to_stored(self) -> dict[str, np.ndarray]:
        return {"linear_categories_keys": self.keys}

    @classmethod
    def from_stored(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(arrays["linear_categories_keys"])
