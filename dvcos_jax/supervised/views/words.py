"""The words: the sublinear TF-IDF of a text's single words, scaled to unit length."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy import sparse

from dvcos_jax.supervised.inputs import Inputs, OneText
from dvcos_jax.supervised.targets import Targets
from dvcos_jax.supervised.views.protocol import (
    Design,
    RegressionRecipe,
    RowReader,
    commonest_columns,
    parts_by_ngram,
)
from dvcos_jax.supervised.views.scaling import divide_rows, row_lengths
from dvcos_jax.text.columns import ColumnTaker, take_columns
from dvcos_jax.text.vocabulary import Vocabulary

_C_APART, _C_JOINED = 10.0, 0.5
_USUAL_WEIGHT = 1.0


@dataclass(frozen=True, eq=False)
class WordsView:
    """A `View` of `(1 + log count) * idf` for some `columns` of the vocabulary."""

    name: ClassVar[str] = "words"
    columns: np.ndarray
    idf: np.ndarray

    @classmethod
    def fit(
        cls, inputs: Inputs, targets: Targets, recipe: RegressionRecipe
    ) -> tuple[Self, Design] | None:
        if inputs.letters is not None or not recipe.use_bag:  # The letters hold the words too.
            return None
        texts, classes = targets.members.shape
        frequencies = inputs.frequencies[: recipe.words]
        columns = commonest_columns(frequencies, 1, classes)
        idf = np.asarray(1 + np.log((1 + texts) / (1 + frequencies[columns])), np.float32)
        basis = None if recipe.spellings is None else recipe.spellings[columns]
        C = _C_JOINED if recipe.joined else _C_APART
        return cls(columns, idf), Design(C, _USUAL_WEIGHT, basis)

    def rows(self, inputs: Inputs) -> sparse.csr_array:
        words = take_columns(inputs.counts, self.columns)
        words.data = (1 + np.log(words.data)) * self.idf[words.indices]
        divide_rows(words, row_lengths(words))
        return words

    def row_reader(self) -> RowReader:
        take = ColumnTaker(self.columns)

        def row(text: OneText) -> tuple[np.ndarray, np.ndarray]:
            places, counts = take(text.columns, text.counts)
            values = (1 + np.log(counts)) * self.idf.take(places)
            return places, values / np.sqrt(values @ values)

        return row

    def explain(
        self, text: Inputs, weights: np.ndarray, vocabulary: Vocabulary
    ) -> dict[str, float]:
        return parts_by_ngram(self.rows(text), weights, self.columns, vocabulary)

    def to_stored(self) -> dict[str, np.ndarray]:
        return {"linear_word_columns": self.columns, "linear_idf": self.idf}

    @classmethod
    def from_stored(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(arrays["linear_word_columns"], arrays["linear_idf"])
