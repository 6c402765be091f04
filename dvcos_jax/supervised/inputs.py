"""What the views read of each text. It is worked out once, and every view and fold shares it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from dvcos_jax.docvec.vectors.model import VectorModel
from dvcos_jax.text.vocabulary import document_frequencies


@dataclass(frozen=True, eq=False)
class Inputs:
    """Some texts, as their n-gram `counts` and their document `vectors`.

    The vectors of a model that has none have no dimensions.
    """

    counts: sparse.csr_array
    vectors: np.ndarray

    @classmethod
    def without_vectors(cls, counts: sparse.csr_array) -> "Inputs":
        return cls(counts, np.empty((counts.shape[0], 0), np.float32))

    @cached_property
    def frequencies(self) -> np.ndarray:
        """The number of these texts that hold each n-gram."""
        return document_frequencies(self.counts)

    def take(self, rows: np.ndarray) -> "Inputs":
        return Inputs(self.counts[rows], self.vectors[rows])


def inputs_of(texts: Sequence[str], model: VectorModel, backend: str) -> tuple[Inputs, np.ndarray]:
    """Counts and embeds new texts. Also returns the share of each one's n-grams that are known."""
    counts, known_shares = model.vocabulary.count_with_coverage(texts)
    if model.embedding is None:
        return Inputs.without_vectors(counts), known_shares
    return Inputs(counts, model.embedding.embed(counts, backend)), known_shares
