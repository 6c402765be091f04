"""The letters: the TF-IDF of the runs of letters in a text's words, seen before or not."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy import sparse

from dvcos_jax.supervised.inputs import Inputs
from dvcos_jax.supervised.targets import Targets
from dvcos_jax.supervised.views.protocol import Design, RegressionRecipe, RowReader, most_features
from dvcos_jax.text.letters import RunWeights
from dvcos_jax.text.vocabulary import Vocabulary

_C_APART, _C_JOINED = 10.0, 0.5
_USUAL_WEIGHT = 1.2


@dataclass(frozen=True, eq=False)
class LettersView:
    """A `View` that takes the place of the words' wherever the corpus is small enough to spell."""

    name: ClassVar[str] = "letters"
    runs: RunWeights

    @classmethod
    def fit(
        cls, inputs: Inputs, targets: Targets, recipe: RegressionRecipe
    ) -> tuple[Self, Design] | None:
        if inputs.letters is None:
            return None
        runs = RunWeights.fit(inputs.letters, most_features(targets.members.shape[1]))
        return cls(runs), Design(_C_JOINED if recipe.joined else _C_APART, _USUAL_WEIGHT)

    def rows(self, inputs: Inputs) -> sparse.csr_array:
        assert inputs.letters is not None
        return self.runs.rows(inputs.letters)

    def row_reader(self) -> RowReader:
        return lambda text: self.runs.row(text.words, text.salt)

    def explain(self, text: Inputs, weights: np.ndarray, _: Vocabulary) -> dict[str, float]:
        assert text.letters is not None
        return self.runs.parts_by_word(text.letters, weights)

    def to_stored(self) -> dict[str, np.ndarray]:
        return self.runs.to_stored("linear_run")

    @classmethod
    def from_stored(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(RunWeights.from_stored(arrays, "linear_run"))
