"""What the views read of each text. It is worked out once, and every view and fold shares it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dvcos_jax.text.letters import Letters
from dvcos_jax.text.vocabulary import document_frequencies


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
