"""The bag: which n-grams a text holds. Its regression weighs them by their Naive Bayes ratios."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy import sparse

from dvcos_jax.classifier.features.base import (
    Design,
    Inputs,
    OneText,
    RegressionRecipe,
    RowReader,
    commonest_columns,
    divide_rows,
    most_features,
    parts_by_ngram,
    row_lengths,
)
from dvcos_jax.classifier.targets import Targets, class_blocks
from dvcos_jax.runtime.resources import cores, thread_map
from dvcos_jax.text.characters import RunWeights
from dvcos_jax.text.counts import ColumnTaker, take_columns
from dvcos_jax.text.vocabulary import Vocabulary, document_frequencies

# FROM supervised.views.naive_bayes: Naive Bayes log-count ratios (Wang and Manning 2012), which
# weight the bag and the vectors.


def presence(counts: sparse.csr_array) -> sparse.csr_array:
    """Returns the matrix with ones in place of the counts."""
    return sparse.csr_array(
        (np.ones_like(counts.data), counts.indices, counts.indptr), shape=counts.shape
    )


class Ratios:
    """`r = log(p / s + a) - log(q / (1 - s) + a)` for each n-gram and class, against the rest.

    `p` and `q` count the texts inside and outside the class that hold the n-gram, and `s` is the
    class's share of all such counts. For two equal classes, `a = 2` is the usual add-one
    smoothing. Adding one to the counts of a small class would drown them.

    All classes at once could take gigabytes, so the ratios come a block of classes at a time.
    """

    def __init__(self, counts: sparse.csr_array, targets: Targets, a: float) -> None:
        holders = presence(counts)
        if targets.weights is None:
            everywhere = document_frequencies(counts)
        else:
            holders.data *= np.repeat(targets.weights, np.diff(holders.indptr))
            everywhere = holders.T @ np.ones(len(targets.weights), np.float32)
        self._holders = holders
        self._everywhere = everywhere.astype(np.float32)[:, None]
        self._members = targets.members.tocsc()
        self._a = a

    def of(self, block: slice) -> np.ndarray:
        """Returns the ratios `[n-grams, the block's classes]`."""
        p = (self._members[:, block].T @ self._holders).T.toarray(order="C")
        q = self._everywhere - p
        inside = p.sum(axis=0, dtype=np.float64)
        total = self._everywhere.sum(dtype=np.float64)
        share = np.asarray((inside + 1) / (total + 2), np.float32)
        share = np.minimum(share, np.float32(1 - 1e-6))
        return np.log((p / share + self._a) / (q / (1 - share) + self._a))

    def summaries(self, summarise: Callable[[np.ndarray], np.ndarray]) -> Iterator[np.ndarray]:
        """Yields the function of each block's ratios in turn. Each core takes one block."""
        blocks = class_blocks(self._members.shape[1])
        for first in range(0, len(blocks), cores()):
            some = blocks[first : first + cores()]
            yield from thread_map(lambda block: summarise(self.of(block)), some)


def largest_ratios(counts: sparse.csr_array, targets: Targets) -> np.ndarray:
    """Returns each n-gram's largest `|r|` over the classes."""
    largest = np.zeros(counts.shape[1], np.float32)
    for own in Ratios(counts, targets, a=2).summaries(lambda ratios: np.abs(ratios).max(axis=1)):
        np.maximum(largest, own, out=largest)
    return largest


# FROM supervised.views.bag:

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


# FROM supervised.views.words: The words: the sublinear TF-IDF of a text's single words, scaled to
# unit length.

_C_APART_WORDS, _C_JOINED_WORDS = 10.0, 0.5
_USUAL_WEIGHT_WORDS = 1.0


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
        C = _C_JOINED_WORDS if recipe.joined else _C_APART_WORDS
        return cls(columns, idf), Design(C, _USUAL_WEIGHT_WORDS, basis)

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


# FROM supervised.views.letters: The letters: the TF-IDF of the runs of letters in a text's words,
# seen before or not.

_C_APART_LETTERS, _C_JOINED_LETTERS = 10.0, 0.5
_USUAL_WEIGHT_LETTERS = 1.2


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
        return cls(runs), Design(
            _C_JOINED_LETTERS if recipe.joined else _C_APART_LETTERS, _USUAL_WEIGHT_LETTERS
        )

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
