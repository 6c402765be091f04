"""Trained vectors that a new model takes over, and does not move."""

from dataclasses import replace
from typing import Any, NamedTuple

from scipy import sparse

from dvcos_jax.common.seen import Seen
from dvcos_jax.docvec.vectors.embedding import Embedding
from dvcos_jax.docvec.vectors.model import VectorModel
from dvcos_jax.supervised.given import Given
from dvcos_jax.supervised.views import bag
from dvcos_jax.text.revising import united
from dvcos_jax.text.vocabulary import Vocabulary, build_vocabulary


class Reused(NamedTuple):
    """A `model`, its vectors' `settings`, and what those vectors have `seen`."""

    model: VectorModel
    settings: dict[str, Any]
    seen: Seen
    has_encoder: bool

    def count_ngrams(
        self, given: Given, most: int | None
    ) -> tuple[Vocabulary, sparse.csr_array, Embedding]:
        """Adds the new texts' n-grams to the vocabulary, for the bag, and counts those texts."""
        old, embedding = self.model.vocabulary, self.model.embedding
        assert embedding is not None
        new, _ = build_vocabulary(
            given.texts, old.order, bag.MIN_DOCUMENTS, 1, old.tokenizer, most, old.folding
        )
        vocabulary, columns = united(old, new)
        moved = columns[embedding.columns].astype(embedding.columns.dtype)
        return vocabulary, vocabulary.count(given.texts), replace(embedding, columns=moved)
