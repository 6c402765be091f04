"""What a view of a text must offer.

A view turns each text into a row of features, of about unit length, and a logistic regression reads
those rows. Each view is one module beside this one, and one line in `table`.
"""

from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple, Protocol, Self, TypeAlias, runtime_checkable

import numpy as np
from scipy import sparse

from dvcos_jax.supervised.inputs import Inputs, OneText
from dvcos_jax.supervised.targets import Targets
from dvcos_jax.text.vocabulary import Vocabulary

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
