"""Sparse features: the bag of n-grams, and the TF-IDF of words or of character n-grams."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import count
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from dvcos_jax.classifier.features.base import (
    FeatureOptions,
    Features,
    Inputs,
    RegressionSpec,
    quantize,
)
from dvcos_jax.classifier.targets import Targets, class_blocks
from dvcos_jax.predictor.features import LEAST_SQUARED_NORM
from dvcos_jax.runtime.resources import cores, thread_map
from dvcos_jax.text.characters import CharacterNgrams
from dvcos_jax.text.counts import (
    divide_rows,
    document_frequencies,
    row_norms,
    sum_holders,
    take_columns,
)
from dvcos_jax.text.vocabulary import Vocabulary
from dvcos_jax.text.words import split_word

MOST_WEIGHTS = 1 << 26  # of one kind, over all classes; beyond it, the rarest n-grams stay out
MIN_DOCUMENTS = 2  # that hold an n-gram of the bag
_FEWEST_IN_A_POOL = 3
_ALL = slice(None)
_IDF_STEP = 0.05  # see `quantize`
_SUBWORD_LENGTHS = (3, 4, 5)
_OWN_SHARE = 0.3  # of a word's squared norm, where it has subwords in common with other words


@dataclass(frozen=True, eq=False)
class VocabularyFeatures(Features):
    """A kind with a feature for each of some `columns` of the vocabulary."""

    reads = "counts"
    columns: np.ndarray

    def explain(
        self, text: Inputs, weights: np.ndarray, vocabulary: Vocabulary
    ) -> dict[str, float]:
        row = sparse.csr_array(self.transform(text))
        names = [" ".join(vocabulary.ngram(column)) for column in self.columns[row.indices]]
        parts: dict[str, float] = {}
        # A user's tokens may hold spaces, so two n-grams can have one name.
        for name, part in zip(names, (row.data * weights[row.indices]).tolist(), strict=True):
            parts[name] = parts.get(name, 0) + part
        return parts

    def importances(self, squared_weights: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
        return squared_weights * frequencies[self.columns]

    def ngram_columns(self, kept: np.ndarray) -> np.ndarray:
        return self.columns[kept]

    def shrink(self, kept: np.ndarray, new_columns: np.ndarray, step: float) -> Self:
        """A subclass that has other arrays with an entry for each feature must narrow those too."""
        return replace(self, columns=new_columns[self.columns[kept]])


@dataclass(frozen=True, eq=False)
class BagFeatures(VocabularyFeatures):
    """Which n-grams a text holds. The regression weighs them by their Naive Bayes ratios.

    `ratio_squares` has each n-gram's squared ratio, averaged over the classes, and measures the
    norm that a bag is divided by. It is zero where all bags share one scale.
    """

    name = "bag"
    ratio_squares: np.ndarray

    @classmethod
    def fit(
        cls, inputs: Inputs, targets: Targets, options: FeatureOptions
    ) -> tuple[Self, RegressionSpec]:
        texts, classes = targets.label_matrix.shape
        frequencies = inputs.frequencies * options.use_bag
        columns = _commonest(frequencies, frequencies >= MIN_DOCUMENTS, MOST_WEIGHTS // classes)
        a = 2.0 if options.joined else 1.0
        ratios = NaiveBayesRatios(inputs.counts, targets, a, columns=columns)
        summed_squares = sum(ratios.map_blocks(lambda block: np.einsum("ij,ij->i", block, block)))
        squares = np.asarray(summed_squares / classes, np.float32)
        spec = RegressionSpec(C=10.0, prior_weight=0.5, factors=ratios.of)
        if not options.joined:
            return cls(columns, squares), spec

        # With one scale for all bags, a text that has more evidence leans more on its bag.
        scale = (LEAST_SQUARED_NORM + float(frequencies[columns] @ squares) / texts) ** -0.5
        spec = spec._replace(C=7.0, factors=lambda block: scale * ratios.of(block))
        return cls(columns, np.zeros_like(squares)), spec

    def transform(self, inputs: Inputs) -> sparse.csr_array:
        bags = take_columns(inputs.counts, self.columns)
        bags.data[:] = 1
        if self.ratio_squares.any():
            divide_rows(bags, np.sqrt(bags @ self.ratio_squares + LEAST_SQUARED_NORM))
        return bags

    def shrink(self, kept: np.ndarray, new_columns: np.ndarray, step: float) -> Self:
        squares = quantize(np.sqrt(self.ratio_squares[kept]), step) ** 2
        return replace(super().shrink(kept, new_columns, step), ratio_squares=squares)

    def to_stored(self) -> dict[str, np.ndarray]:
        return {"linear_bag_columns": self.columns, "linear_ratio_squares": self.ratio_squares}

    @classmethod
    def from_stored(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(arrays["linear_bag_columns"], arrays["linear_ratio_squares"])


@dataclass(frozen=True, eq=False)
class WordFeatures(VocabularyFeatures):
    """The sublinear TF-IDF of a text's single words, `(1 + log count) * idf`, at unit length."""

    name = "words"
    compares_texts = True
    idf: np.ndarray

    @classmethod
    def fit(
        cls, inputs: Inputs, targets: Targets, options: FeatureOptions
    ) -> tuple[Self, RegressionSpec] | None:
        if inputs.characters is not None or not options.use_bag:  # Those hold the words too.
            return None
        texts, classes = targets.label_matrix.shape
        frequencies = inputs.frequencies[: options.words]
        if (pool := _pool_to_read(inputs)) is not None:
            texts += pool.counts.shape[0]
            frequencies = _add_frequencies(frequencies, pool.frequencies[: options.words])
        columns = _commonest(frequencies, frequencies > 0, MOST_WEIGHTS // classes)
        idf = _idf(frequencies[columns], texts).astype(np.float32)
        basis = None if options.word_basis is None else options.word_basis[columns]
        spec = RegressionSpec(C=0.5 if options.joined else 10.0, prior_weight=1.0, basis=basis)
        return cls(columns, idf), spec

    def transform(self, inputs: Inputs) -> sparse.csr_array:
        words = take_columns(inputs.counts, self.columns)
        words.data = (1 + np.log(words.data)) * self.idf[words.indices]
        divide_rows(words, row_norms(words))
        return words

    def importances(self, squared_weights: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
        return _tfidf_importances(squared_weights, self.idf)

    def shrink(self, kept: np.ndarray, new_columns: np.ndarray, step: float) -> Self:
        idf = quantize(self.idf[kept], _IDF_STEP)
        return replace(super().shrink(kept, new_columns, step), idf=idf)

    def to_stored(self) -> dict[str, np.ndarray]:
        return {"linear_word_columns": self.columns, "linear_idf": self.idf}

    @classmethod
    def from_stored(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(arrays["linear_word_columns"], arrays["linear_idf"])


@dataclass(frozen=True, eq=False)
class CharacterFeatures(Features):
    """The TF-IDF of the character n-grams in a text's words, whether those are known or not.

    It takes the place of `WordFeatures` wherever the corpus is small enough, and has a feature for
    each of its sorted `keys`. `idf` has one more entry, for any other n-gram. That one adds to a
    text's norm and to no feature, so that a text of strange words gets a short row.
    """

    name = "letters"
    reads = "characters"
    compares_texts = True
    keys: np.ndarray
    idf: np.ndarray

    @classmethod
    def fit(
        cls, inputs: Inputs, targets: Targets, options: FeatureOptions
    ) -> tuple[Self, RegressionSpec]:
        assert inputs.characters is not None
        most, pool = MOST_WEIGHTS // targets.label_matrix.shape[1], _pool_to_read(inputs)
        features = cls.measure(inputs.characters, most, None if pool is None else pool.characters)
        return features, RegressionSpec(C=0.5 if options.joined else 10.0, prior_weight=1.2)

    @classmethod
    def measure(
        cls,
        characters: CharacterNgrams,
        most: int | None = None,
        pool: CharacterNgrams | None = None,
    ) -> Self:
        """Finds the IDF of the n-grams that the texts hold, and keeps the `most` commonest."""
        frequencies, texts = document_frequencies(characters.amounts), characters.amounts.shape[0]
        if pool is not None:
            texts += pool.amounts.shape[0]
            frequencies = _add_frequencies(frequencies, document_frequencies(pool.amounts))
        factors = np.ones(len(frequencies)) if characters.factors is None else characters.factors
        kept = _commonest(frequencies, frequencies * factors > 0, most)
        idf = _idf(np.append(frequencies[kept], 0), texts)
        idf[:-1] *= factors[kept]
        return cls(characters.keys[kept], idf.astype(np.float32))

    def transform(self, inputs: Inputs) -> sparse.csr_array:
        assert inputs.characters is not None
        return self.tfidf(inputs.characters)

    def tfidf(self, characters: CharacterNgrams) -> sparse.csr_array:
        """Returns `[texts, keys]`. A text whose n-grams are all known has a row of length 1."""
        projection, norms = self._project(characters)
        rows = characters.amounts @ projection
        divide_rows(rows, norms)
        rows.sort_indices()
        return rows

    def explain(
        self, text: Inputs, weights: np.ndarray, vocabulary: Vocabulary
    ) -> dict[str, float]:
        """Splits the text's part of a score among the words that add to it."""
        characters = text.characters
        assert characters is not None
        projection, (norm,) = self._project(characters)
        words = characters.word_amounts.indices
        by_word = characters.by_word[words] @ projection
        parts = characters.word_amounts.data * (by_word @ weights)
        counted = np.flatnonzero(np.diff(by_word.indptr))
        return {characters.words[words[place]]: float(parts[place] / norm) for place in counted}

    def importances(self, squared_weights: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
        return _tfidf_importances(squared_weights, self.idf[:-1])

    def shrink(self, kept: np.ndarray, new_columns: np.ndarray, step: float) -> Self:
        return type(self)(self.keys[kept], quantize(self.idf[np.append(kept, True)], _IDF_STEP))

    def to_stored(self) -> dict[str, np.ndarray]:
        return {"linear_run_keys": self.keys, "linear_run_idf": self.idf}

    @classmethod
    def from_stored(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(arrays["linear_run_keys"], arrays["linear_run_idf"])

    def _project(self, characters: CharacterNgrams) -> tuple[sparse.csr_array, np.ndarray]:
        """Returns the matrix that takes the texts' n-grams to our features, and their norms."""
        places, known, idf = self._find(characters.keys)
        offsets = np.append(0, np.cumsum(known)).astype(np.int32)
        parts = idf[known], places[known].astype(np.int32), offsets
        projection = sparse.csr_array(parts, shape=(len(known), len(self.keys)))
        return projection, np.sqrt(characters.amounts.power(2) @ idf**2)

    def _find(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns each key's feature, whether it really has one, and its `idf` in either case."""
        places = self.keys.searchsorted(keys)
        known = self.keys.searchsorted(keys, "right") > places
        return places, known, self.idf[np.where(known, places, -1)]


class NaiveBayesRatios:
    """The log-count ratios of Wang and Manning (2012), for each n-gram and class against the rest:

        r = log(p / s + a) - log(q / (1 - s) + a)

    `p` and `q` count the texts inside and outside the class that hold the n-gram, and `s` is the
    class's share of all such counts. For two equal classes, `a = 2` is the usual add-one
    smoothing. Adding one to the counts of a small class would drown them.

    All classes at once could take gigabytes, so the ratios come a block of classes at a time. Most
    n-grams are absent from most classes, where a ratio depends only on how many texts hold them.
    """

    def __init__(
        self,
        counts: sparse.csr_array,
        targets: Targets,
        a: float,
        rows: np.ndarray | None = None,
        columns: np.ndarray | slice = _ALL,
    ) -> None:
        """Measures `counts[rows][:, columns]`, without a copy. The `targets` are those rows'."""
        rows = np.arange(counts.shape[0]) if rows is None else rows
        text_weights = targets.text_weights().astype(np.float32)
        everywhere = sum_holders(counts, rows, text_weights)[columns]
        levels = np.unique(everywhere)
        self._level_of = levels.searchsorted(everywhere)
        total = everywhere.sum(dtype=np.float64)
        labels = targets.label_matrix.astype(np.float32).tocsc()

        def ratios(p: np.ndarray | int, holders: np.ndarray, share: np.ndarray) -> np.ndarray:
            return np.log((p / share + a) / ((holders - p) / (1 - share) + a))

        def measure_class(label: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            """Returns the class's share, the n-grams that it has, and their ratios."""
            own = slice(*labels.indptr[label : label + 2])
            members = labels.indices[own]
            amounts = text_weights[members] * labels.data[own]
            p = sum_holders(counts, rows[members], amounts)[columns]
            p = p[held := np.flatnonzero(p > 0)]
            share = np.array([(p.sum(dtype=np.float64) + 1) / (total + 2)], np.float32)
            share = np.minimum(share, np.float32(1 - 1e-6))
            return share, held, ratios(p, everywhere[held], share)

        def measure(block: slice) -> _RatioBlock:
            found = map(measure_class, range(labels.shape[1])[block])
            shares, held, present = zip(*found, strict=True)
            places = np.concatenate([own * len(held) + lane for lane, own in enumerate(held)])
            absent = ratios(0, levels[:, None], np.concatenate(shares))
            return _RatioBlock(absent, places, np.concatenate(present))

        self._blocks = class_blocks(labels.shape[1])
        self._parts = thread_map(measure, self._blocks)

    def of(self, block: slice) -> np.ndarray:
        """Returns the ratios `[n-grams, the block's classes]`."""
        absent, places, present = self._parts[self._blocks.index(block)]
        ratios = absent.take(self._level_of, axis=0)
        ratios.put(places, present)
        return ratios

    def map_blocks(self, summarise: Callable[[np.ndarray], np.ndarray]) -> Iterator[np.ndarray]:
        """Yields the function of each block's ratios in turn. Each core takes one block."""
        for first in range(0, len(self._blocks), cores()):
            some = self._blocks[first : first + cores()]
            yield from thread_map(lambda block: summarise(self.of(block)), some)


class _RatioBlock(NamedTuple):
    """The ratios of a block of classes."""

    absent: np.ndarray  # `[distinct numbers of texts, classes]`, for an n-gram that a class lacks
    places: np.ndarray  # of the others, in the flattened `[n-grams, classes]`
    present: np.ndarray  # their ratios


def largest_ratios(
    counts: sparse.csr_array, targets: Targets, a: float, rows: np.ndarray | None = None
) -> np.ndarray:
    """Returns each n-gram's largest `|r|` over the classes."""
    ratios = NaiveBayesRatios(counts, targets, a, rows)
    largest = np.zeros(counts.shape[1], np.float32)
    # NumPy is slow to reduce rows that are so short.
    for in_block in ratios.map_blocks(lambda block: reduce(np.maximum, np.abs(block, out=block).T)):
        np.maximum(largest, in_block, out=largest)
    return largest


def subword_basis(words: Sequence[str]) -> sparse.csr_array:
    """Returns unit rows `[words, words + subwords]`, through which words share their weights.

    A row has the word itself, and its character n-grams that other words have. Only the guesses
    behind the label weights use it. A checkpoint of format 1 is found by a hash of those weights,
    so these rules must not change.
    """
    number: dict[str, int] = defaultdict(count().__next__)
    rows = [[number[part] for part in sorted(split_word(word, _SUBWORD_LENGTHS))] for word in words]
    offsets = np.cumsum([0, *map(len, rows)])
    indices = np.fromiter((i for row in rows for i in row), np.int32)
    shared = sparse.csr_array(
        (np.ones(len(indices), np.float32), indices, offsets), shape=(len(words), len(number))
    )
    shared = shared[:, np.flatnonzero(np.bincount(indices, minlength=len(number)) > 1)]
    divide_rows(shared, row_norms(shared) / np.sqrt(1 - _OWN_SHARE))
    own = np.where(np.diff(shared.indptr) > 0, np.sqrt(_OWN_SHARE), 1)
    return sparse.hstack([sparse.diags_array(own), shared], format="csr", dtype=np.float32)


def _pool_to_read(inputs: Inputs) -> Inputs | None:
    """Returns the pool, if it teaches through the n-grams for want of an encoder."""
    return inputs.pool if inputs.encoded is None else None


def _add_frequencies(own: np.ndarray, in_pool: np.ndarray) -> np.ndarray:
    """Adds a pool's, but for n-grams that are rare there and in no labelled text."""
    return own + in_pool * ((own > 0) | (in_pool >= _FEWEST_IN_A_POOL))


def _commonest(frequencies: np.ndarray, allowed: np.ndarray, most: int | None) -> np.ndarray:
    """Returns the `most` commonest of the `allowed` columns, in their own order."""
    columns = np.flatnonzero(allowed)
    if most is not None and len(columns) > most:
        columns = np.sort(columns[np.argsort(-frequencies[columns], kind="stable")[:most]])
    return columns.astype(np.int32)


def _idf(frequencies: np.ndarray, texts: int) -> np.ndarray:
    return 1 + np.log((1 + texts) / (1 + frequencies))


def _tfidf_importances(squared_weights: np.ndarray, idf: np.ndarray) -> np.ndarray:
    return squared_weights * idf**2 * np.exp(-idf)  # The exponential undoes the IDF's logarithm.
