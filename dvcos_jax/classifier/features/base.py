"""What a kind of features must offer, and what it is given to read.

A kind of features turns each text into a row of about unit length, and a logistic regression reads
those rows. Every kind in `FEATURES` is fitted for each fold, stacked, explained, saved and shrunk.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from scipy import sparse

from dvcos_jax.classifier.targets import Targets
from dvcos_jax.data.tables import take_texts
from dvcos_jax.settings.estimators import SupervisedSettings
from dvcos_jax.text.characters import CharacterNgrams
from dvcos_jax.text.counts import document_frequencies
from dvcos_jax.text.vocabulary import Vocabulary

Rows: TypeAlias = sparse.csr_array | np.ndarray
InputName: TypeAlias = Literal["counts", "vectors", "characters", "encoded", "texts", "categories"]
_LEVELS = 127  # of a quantised array, at most, on each side of zero


class Features(ABC):
    """One kind of features, as fitted to some training texts.

    A subclass needs `name`, `reads` and the four abstract methods. The others have defaults.

    Attributes:
      name: by which a saved model lists it. Its weights are saved as "linear_" + name.
      reads: the field of `Inputs` that it needs. It stays out of a model where that is `None`.
      compares_texts: whether `familiarity` may compare texts by it. The first such kind is used.
    """

    name: ClassVar[str]
    reads: ClassVar[InputName]
    compares_texts: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def fit(
        cls, inputs: "Inputs", targets: Targets, options: "FeatureOptions"
    ) -> "tuple[Self, RegressionSpec] | None":
        """Fits the features to the training texts, or returns `None` to stay out of this model."""

    @abstractmethod
    def transform(self, inputs: "Inputs") -> Rows:
        """Returns float32 `[texts, features]`. A text's row depends on no other text.

        A row of zeros says that these features see nothing in the text.
        """

    @abstractmethod
    def to_stored(self) -> dict[str, np.ndarray]:
        """Returns the arrays to save. Spell their names out, since they may never change."""

    @classmethod
    @abstractmethod
    def from_stored(cls, arrays: Mapping[str, np.ndarray]) -> Self: ...

    def explain(
        self, text: "Inputs", weights: np.ndarray, vocabulary: Vocabulary
    ) -> dict[str, float] | float:
        """Returns one text's part of a score: by n-gram, or else as one number."""
        rows = self.transform(text)
        return float((rows if isinstance(rows, np.ndarray) else rows.toarray())[0] @ weights)

    def importances(self, squared_weights: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
        """Returns each feature's expected squared effect on a score, or none to be kept whole.

        `frequencies` estimates how common each of the vocabulary's n-grams is.
        """
        return np.empty(0)

    def ngram_columns(self, kept: np.ndarray) -> np.ndarray:
        """Returns the columns of the vocabulary that the `kept` features need."""
        return np.empty(0, int)

    def shrink(self, kept: np.ndarray, new_columns: np.ndarray, step: float) -> Self:
        """Keeps the marked features, of a kind that has `importances`.

        `new_columns` takes each column of the vocabulary to that of the smaller one. `step` is the
        one by which the weights are quantised.
        """
        raise NotImplementedError(f"{type(self).__name__} has `importances`, but no `shrink`.")


@dataclass(frozen=True, eq=False)
class Inputs:
    """Some texts in each form that the model reads, which every kind of features and fold shares.

    Attributes:
      counts: of their n-grams.
      vectors: their document vectors, which have no dimensions in a model without any.
      characters: their character n-grams, if the model reads those.
      encoded: the pretrained encoder's vectors of length 1, if the model has an encoder. An empty
        text has zeros.
      encoded_names: that encoder's vectors of the classes' names, if those are words. Only
        training reads them.
      texts: as they were typed, less any columns that are not prose.
      categories: the names of each text's values in those columns, if the model has any.
      described: how many of the texts, which are the last, only describe a declared class.
      pool: in training, the unlabelled texts that teach.
      graph: of a pool that has `encoded` vectors, the links between its neighbours.
    """

    counts: sparse.csr_array
    vectors: np.ndarray
    characters: CharacterNgrams | None = None
    encoded: np.ndarray | None = None
    encoded_names: np.ndarray | None = None
    texts: Sequence[str] | None = None
    categories: list[list[str]] | None = None
    described: int = 0
    pool: "Inputs | None" = None
    graph: sparse.csr_array | None = None

    @classmethod
    def without_vectors(cls, counts: sparse.csr_array) -> "Inputs":
        return cls(counts, np.empty((counts.shape[0], 0), np.float32))

    @cached_property
    def frequencies(self) -> np.ndarray:
        """The number of these texts that hold each n-gram."""
        return document_frequencies(self.counts)

    def beside(self, typed: "Inputs", rows: np.ndarray) -> "Inputs":
        """Gives some corrected texts what correcting leaves alone, from those `rows` as typed."""
        encoded = None if typed.encoded is None else typed.encoded[rows]
        categories = typed.categories and [typed.categories[row] for row in rows.tolist()]
        return replace(self, encoded=encoded, categories=categories)

    def take(self, rows: np.ndarray) -> "Inputs":
        return Inputs(
            counts=self.counts[rows],
            vectors=self.vectors[rows],
            characters=None if self.characters is None else self.characters.take(rows),
            encoded=None if self.encoded is None else self.encoded[rows],
            encoded_names=self.encoded_names,
            texts=None if self.texts is None else take_texts(self.texts, rows.tolist()),
            categories=self.categories and [self.categories[row] for row in rows.tolist()],
            described=int((rows >= self.counts.shape[0] - self.described).sum()),
            pool=self.pool,
        )


class FeatureOptions(NamedTuple):
    """What all the fits to parts of one corpus share.

    Attributes:
      words: the number of the vocabulary's words, which are the first columns of the counts.
      use_bag: whether the classifier reads the counts, and not only the vectors.
      joined: whether one regression reads all the features, rather than one for each kind.
      C: the user's factor on every inverse penalty.
      word_basis: a basis for the weights of the words, if any; see `subword_basis`.
      texts_per_label: how many texts trained the vectors, for each labelled one.
      settings: the user's.
    """

    words: int
    use_bag: bool
    joined: bool
    C: float
    word_basis: sparse.csr_array | None = None
    texts_per_label: float = 1.0
    settings: SupervisedSettings = SupervisedSettings()


class RegressionSpec(NamedTuple):
    """How the regression on one kind of features is trained. None of this is saved.

    Attributes:
      C: the inverse strength of the L2 penalty on its weights.
      prior_weight: the weight that the stack gives it unless the held-out texts say otherwise.
      basis: `[features, parameters]`, if the weights are `basis @ parameters`.
      factors: takes a block of classes to a factor on each feature, `[features, classes]`.
      weights: `[features, classes]`, where `fit` has found them itself, and needs no regression.
    """

    C: float
    prior_weight: float
    basis: sparse.csr_array | None = None
    factors: Callable[[slice], np.ndarray] | None = None
    weights: np.ndarray | None = None


def quantize(values: np.ndarray, step: float) -> np.ndarray:
    """Rounds to whole multiples of `step` times the root mean square, so that a file packs well."""
    if not values.any():
        return values
    gap = max(step * np.sqrt(np.mean(np.square(values))), np.abs(values).max() / _LEVELS)
    return np.asarray(np.rint(values / gap) * gap + 0.0, np.float32)  # The sum leaves no -0.
