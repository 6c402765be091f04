"""What a view of a text must offer.

A view turns each text into a row of features, of about unit length, and a logistic regression reads
those rows. Each view is one module beside this one, and one line in `table`.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import ClassVar, NamedTuple, Protocol, Self, TypeAlias, runtime_checkable

import numpy as np
from scipy import sparse

from dvcos_jax.classifier.targets import Targets
from dvcos_jax.text.characters import Letters
from dvcos_jax.text.vocabulary import Vocabulary, document_frequencies

# FROM supervised.inputs: What the views read of each text. It is worked out once, and every view
# and fold shares it.


@dataclass(frozen=True, eq=False)
class Inputs:
    """Some texts, in each form that the model reads.

    Attributes:
      counts: of their n-grams.
      vectors: their document vectors, which have no dimensions in a model without any.
      letters: their runs of letters, if the model reads those.
      encoded: the pretrained encoder's vectors of length 1, if the model has an encoder. An empty
        text has zeros.
      encoded_names: that encoder's vectors of the classes' names, if those are words. Only
        training reads them.
    """

    counts: sparse.csr_array
    vectors: np.ndarray
    letters: Letters | None = None
    encoded: np.ndarray | None = None
    encoded_names: np.ndarray | None = None

    @classmethod
    def without_vectors(cls, counts: sparse.csr_array) -> "Inputs":
        return cls(counts, np.empty((counts.shape[0], 0), np.float32))

    @cached_property
    def frequencies(self) -> np.ndarray:
        """The number of these texts that hold each n-gram."""
        return document_frequencies(self.counts)

    def take(self, rows: np.ndarray) -> "Inputs":
        letters = None if self.letters is None else self.letters.take(rows)
        encoded = None if self.encoded is None else self.encoded[rows]
        return Inputs(self.counts[rows], self.vectors[rows], letters, encoded, self.encoded_names)


class OneText(NamedTuple):
    """One new text's `Inputs`, with no sparse matrix, whose checks would take most of its time."""

    words: list[str]
    columns: np.ndarray  # of its n-grams
    counts: np.ndarray
    vector: np.ndarray
    salt: str | None  # the vocabulary's


class Fold(NamedTuple):
    """The rows that are `held` out of some `inputs`, in which nothing has learnt their labels.

    `mended` has the held texts at `mended_places` again, with what looks like typos mended.
    """

    held: np.ndarray
    inputs: Inputs
    mended_places: np.ndarray = np.empty(0, int)
    mended: Inputs | None = None

    @property
    def rest(self) -> np.ndarray:
        return np.setdiff1d(np.arange(self.inputs.counts.shape[0]), self.held)


def held_rows(folds: list[Fold]) -> np.ndarray:
    """Returns the rows of all the folds, in their order."""
    return np.concatenate([np.empty(0, int), *(fold.held for fold in folds)])


# FROM supervised.views.scaling: Scales the rows of a sparse matrix.


def row_lengths(rows: sparse.csr_array) -> np.ndarray:
    return np.sqrt(rows.power(2).sum(axis=1))


def divide_rows(rows: sparse.csr_array, divisors: np.ndarray) -> None:
    """Divides each row by its number, in place."""
    rows.data /= np.repeat(divisors, np.diff(rows.indptr))


# FROM supervised.views.protocol:

Rows: TypeAlias = sparse.csr_array | np.ndarray
MOST_WEIGHTS = 1 << 26  # in one view, over all classes; beyond it, the rarest n-grams stay out


class RegressionRecipe(NamedTuple):
    """What all the fits to parts of one corpus share.

    Attributes:
      words: the number of the vocabulary's words, which are the first columns of the counts.
      use_bag: whether the classifier reads the counts, and not only the vectors.
      joined: whether one regression reads all the views, rather than one for each.
      C: the user's factor on every inverse penalty.
      spellings: a basis for the weights of the words, if any; see `spelling`.
      texts_for_a_label: how many texts trained the vectors, for each labelled one.
    """

    words: int
    use_bag: bool
    joined: bool
    C: float
    spellings: sparse.csr_array | None = None
    texts_for_a_label: float = 1.0


class Design(NamedTuple):
    """How a view's regression is trained. None of this is saved.

    Attributes:
      C: the inverse strength of the L2 penalty on the view's weights.
      usual_weight: the weight that the stack gives the regression unless the texts say otherwise.
      basis: `[features, parameters]`, if the weights are `basis @ parameters`.
      factors: takes a block of classes to a factor on each feature, `[features, classes]`.
      weights: `[features, classes]`, where the view has found them itself, and needs no regression.
    """

    C: float
    usual_weight: float
    basis: sparse.csr_array | None = None
    factors: Callable[[slice], np.ndarray] | None = None
    weights: np.ndarray | None = None


class View(Protocol):
    """What the training texts settle about one view. It is fitted again for each fold."""

    # The manifest lists the view by this name, and its weights are saved as "linear_" + name.
    name: ClassVar[str]

    @classmethod
    def fit(
        cls, inputs: Inputs, targets: Targets, recipe: RegressionRecipe
    ) -> tuple[Self, Design] | None:
        """Fits the view to the training texts, or returns `None` to stay out of this model."""

    def rows(self, inputs: Inputs) -> Rows:
        """Returns float32 features `[texts, features]`. A text's row depends on no other text.

        A row of zeros says that the view sees nothing in the text.
        """

    def explain(
        self, text: Inputs, weights: np.ndarray, vocabulary: Vocabulary
    ) -> dict[str, float] | float:
        """Returns one text's part of a score: by n-gram, or else as one number."""

    def to_stored(self) -> dict[str, np.ndarray]:
        """Returns the arrays to save. Spell their names out, since they may never change."""

    @classmethod
    def from_stored(cls, arrays: Mapping[str, np.ndarray]) -> Self: ...


RowReader: TypeAlias = Callable[[OneText], tuple[np.ndarray, np.ndarray]]


@runtime_checkable
class QuickView(Protocol):
    """A view that can read one text sooner than `rows` does. A view need not offer this."""

    def row_reader(self) -> RowReader:
        """Returns a function that gives a text's row as its non-zero places and their values."""


def most_features(classes: int) -> int:
    return MOST_WEIGHTS // classes


def commonest_columns(frequencies: np.ndarray, least: int, classes: int) -> np.ndarray:
    """Returns the columns that at least `least` texts hold, as many as `MOST_WEIGHTS` allows."""
    columns = np.flatnonzero(frequencies >= least)
    kept = np.argsort(-frequencies[columns], kind="stable")[: most_features(classes)]
    return np.sort(columns[kept]).astype(np.int32)


def parts_by_ngram(
    row: sparse.csr_array, weights: np.ndarray, columns: np.ndarray, vocabulary: Vocabulary
) -> dict[str, float]:
    """Explains a view whose features are these `columns` of the vocabulary."""
    names = [" ".join(vocabulary.ngram(column)) for column in columns[row.indices]]
    parts: dict[str, float] = {}
    # A user's tokens may hold spaces, so two n-grams can have one name.
    for name, part in zip(names, (row.data * weights[row.indices]).tolist(), strict=True):
        parts[name] = parts.get(name, 0) + part
    return parts


# FROM supervised.views.spelling: A basis through which known words share their weights, by their
# runs of letters.
#
# Only the guesses behind the label weights use it, since a model reads letters through
# `LettersView`.
# A checkpoint of format 1 is found by a hash of those weights, so these rules must not change.

_RUNS = (3, 4, 5)
_LONGEST_WORD = 30
_OWN_SHARE = 0.3  # of a word's squared length, where it has runs in common with other words


def spellings(words: Sequence[str]) -> sparse.csr_array:
    """Returns unit rows `[words, words + runs]`: each word, and its runs that other words have."""
    number: dict[str, int] = defaultdict(count().__next__)
    rows = [[number[run] for run in _runs(word)] for word in words]
    offsets = np.cumsum([0, *map(len, rows)])
    indices = np.fromiter((i for row in rows for i in row), np.int32)
    runs = sparse.csr_array(
        (np.ones(len(indices), np.float32), indices, offsets), shape=(len(words), len(number))
    )
    runs = runs[:, np.flatnonzero(np.bincount(indices, minlength=len(number)) > 1)]
    divide_rows(runs, row_lengths(runs) / np.sqrt(1 - _OWN_SHARE))
    own = np.where(np.diff(runs.indptr) > 0, np.sqrt(_OWN_SHARE), 1)
    return sparse.hstack([sparse.diags_array(own), runs], format="csr", dtype=np.float32)


def _runs(word: str) -> list[str]:
    """Returns the word's runs of letters. Spaces mark its two ends."""
    edged = f" {word} " if len(word) <= _LONGEST_WORD else ""
    return sorted({edged[i : i + n] for n in _RUNS for i in range(len(edged) - n + 1)})
