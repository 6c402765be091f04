"""The bag: which n-grams a text holds. Its regression weighs them by their Naive Bayes ratios."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy import sparse

from dvcos_jax.supervised.inputs import Inputs, OneText
from dvcos_jax.supervised.targets import Targets
from dvcos_jax.supervised.views.naive_bayes import Ratios, presence
from dvcos_jax.supervised.views.protocol import (
    Design,
    RegressionRecipe,
    RowReader,
    commonest_columns,
    parts_by_ngram,
)
from dvcos_jax.supervised.views.scaling import divide_rows
from dvcos_jax.text.columns import ColumnTaker, take_columns
from dvcos_jax.text.vocabulary import Vocabulary

MIN_DOCUMENTS = 2
_C_APART, _C_JOINED = 10.0, 7.0
_SMOOTHING_APART, _SMOOTHING_JOINED = 1.0, 2.0
_USUAL_WEIGHT = 0.5
_LEAST_SQUARED_LENGTH = 1.0  # A bag of n-grams that tell nothing has no length to divide by.


@dataclass(frozen=True, eq=False)
class BagView:
    """A `View` of the presence of some `columns` of the vocabulary.

    `ratio_squares` has each n-gram's squared ratio, averaged over the classes, and measures the
    length that a bag is divided by. It is zero where all bags share one scale.
    """

    name: ClassVar[str] = "bag"
    columns: np.ndarray
    ratio_squares: np.ndarray

    @classmethod
    def fit(cls, inputs: Inputs, targets: Targets, recipe: RegressionRecipe) -> tuple[Self, Design]:
        texts, classes = targets.members.shape
        frequencies = inputs.frequencies * recipe.use_bag
        columns = commonest_columns(frequencies, MIN_DOCUMENTS, classes)
        smoothing = _SMOOTHING_JOINED if recipe.joined else _SMOOTHING_APART
        ratios = Ratios(take_columns(inputs.counts, columns), targets, smoothing)
        summed_squares = sum(ratios.summaries(lambda block: np.einsum("ij,ij->i", block, block)))
        squares = np.asarray(summed_squares / classes, np.float32)
        if not recipe.joined:
            return cls(columns, squares), Design(_C_APART, _USUAL_WEIGHT, factors=ratios.of)

        # With one scale for all bags, a text that has more evidence leans more on its bag.
        scale = (_LEAST_SQUARED_LENGTH + float(frequencies[columns] @ squares) / texts) ** -0.5
        design = Design(_C_JOINED, _USUAL_WEIGHT, factors=lambda block: scale * ratios.of(block))
        return cls(columns, np.zeros_like(squares)), design

    def rows(self, inputs: Inputs) -> sparse.csr_array:
        bags = presence(take_columns(inputs.counts, self.columns))
        divide_rows(bags, np.sqrt(bags @ self.ratio_squares + _LEAST_SQUARED_LENGTH))
        return bags

    def row_reader(self) -> RowReader:
        take = ColumnTaker(self.columns)

        def row(text: OneText) -> tuple[np.ndarray, np.ndarray]:
            places, _ = take(text.columns, text.counts)
            squared_length = self.ratio_squares.take(places).sum() + _LEAST_SQUARED_LENGTH
            return places, np.full(len(places), squared_length**-0.5)

        return row

    def explain(
        self, text: Inputs, weights: np.ndarray, vocabulary: Vocabulary
    ) -> dict[str, float]:
        return parts_by_ngram(self.rows(text), weights, self.columns, vocabulary)

    def to_stored(self) -> dict[str, np.ndarray]:
        return {"linear_bag_columns": self.columns, "linear_ratio_squares": self.ratio_squares}

    @classmethod
    def from_stored(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(arrays["linear_bag_columns"], arrays["linear_ratio_squares"])
