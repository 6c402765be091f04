"""The trained part of both estimators: from texts to counts and vectors.

It needs neither scikit-learn nor JAX, whose imports would be most of the time of one prediction.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dvcos_jax.common import storage
from dvcos_jax.common.errors import DvcosError, DvcosWarning, function_name
from dvcos_jax.common.strings import Strings
from dvcos_jax.data.layout import is_remembered
from dvcos_jax.docvec.host.tables import widen
from dvcos_jax.docvec.vectors.documents import Documents
from dvcos_jax.docvec.vectors.embedding import Embedding
from dvcos_jax.text.folding import Folding
from dvcos_jax.text.tokenizer import Tokenizer
from dvcos_jax.text.vocabulary import Vocabulary, is_hidden

Stored = tuple[dict[str, Any], dict[str, Any]]  # the manifest's fields, and the arrays


@dataclass(eq=False)
class VectorModel:
    """The vocabulary, the n-gram vectors if there are any, and the training documents."""

    vocabulary: Vocabulary
    embedding: Embedding | None
    documents: Documents
    columns: dict[str, Any]  # see `Layout.remembered`
    width: int | None = None  # how many columns a text joins; format 1 did not record it
    prints: np.ndarray | None = None  # the keys of a vectorizer's training texts, likewise
    settled: dict[str, Any] | None = None  # the settings of reused vectors, to be saved as such

    @property
    def losses(self) -> list[float]:
        return self.embedding.losses if self.embedding else []

    def embed(self, texts: Sequence[str], backend: str) -> np.ndarray:
        return self._trained().embed(self.vocabulary.count(texts), backend)

    def ngram_vectors(self) -> tuple[list[str], np.ndarray]:
        embedding = self._trained()
        ngrams = list(map(self.vocabulary.ngram, embedding.columns.tolist()))
        shown = [row for row, words in enumerate(ngrams) if not any(map(is_hidden, words))]
        return [" ".join(ngrams[row]) for row in shown], np.asarray(widen(embedding.ngrams[shown]))

    def _trained(self) -> Embedding:
        if self.embedding is None:
            raise DvcosError("This model has no vectors. Train it with `features` set to 'both'.")
        return self.embedding

    def to_stored(self) -> Stored:
        """Returns the fields and arrays to save. Their names must not change."""
        vocabulary = self.vocabulary
        fields, arrays = self.documents.to_stored()
        fields |= {
            "order": vocabulary.order,
            "tokenizer": _name(vocabulary.tokenizer),
            "columns": self.columns,
            "vectors": None,
            "tokens": int(vocabulary.folding),
            "text_width": self.width,
            "salt": vocabulary.salt,
        }
        arrays |= {"keys": vocabulary.keys, **Strings.of(vocabulary.words).to_stored("words")}
        if self.prints is not None:
            arrays["document_prints"] = self.prints
        if self.embedding:
            fields["vectors"], embedding_arrays = self.embedding.to_stored()
            arrays |= embedding_arrays
        return fields, arrays

    @classmethod
    def from_stored(
        cls,
        fields: Mapping[str, Any],
        arrays: Mapping[str, Any],
        tokenizer: Tokenizer | None,
        objective: Callable[..., Any] | None,
    ) -> "VectorModel":
        storage.require(type(fields["order"]) is int and fields["order"] >= 1, "order")
        storage.require(isinstance(fields["tokenizer"], str | None), "tokenizer")
        storage.require(is_remembered(fields["columns"]), "columns")
        storage.require(bool(fields["vectors"]) == ("ngrams" in arrays), "vectors")
        _check_tokenizer(fields["tokenizer"], _name(tokenizer))
        format_1 = fields["format_version"] == 1
        folding = Folding.LOWER_CASE if format_1 else Folding(fields["tokens"])
        words = Strings.from_stored(arrays, "words").to_list()
        storage.require(isinstance(salt := fields.get("salt"), str | None), "salt")
        return cls(
            Vocabulary(
                words, arrays["keys"], fields["order"], tokenizer, folding=folding, salt=salt
            ),
            fields["vectors"] and Embedding.from_stored(fields["vectors"], arrays, objective),
            Documents.from_stored(fields, arrays),
            fields["columns"],
            None if format_1 else fields["text_width"],
            arrays.get("document_prints"),
        )


def warn_of_unknown(unknown: int, texts: int, fate: str) -> None:
    """Warns of texts that have no known n-gram. Their `fate` is what they get instead."""
    if unknown:
        message = f"{unknown:,} of {texts:,} texts have no known n-gram, and get {fate}."
        warnings.warn(message, DvcosWarning, stacklevel=3)


def _name(function: Any) -> str | None:
    return None if function is None else function_name(function)


def _check_tokenizer(trained: str | None, given: str | None) -> None:
    if trained and not given:
        raise DvcosError(
            f"This model was trained with the tokenizer {trained}, and holds no code. "
            f"Open it in Python, with load(folder, tokenizer=...)."
        )
    if given and not trained:
        raise DvcosError("This model was trained with our tokenizer. Load it without yours.")
    if trained != given:
        message = f"Training used the tokenizer {trained}, not {given}."
        warnings.warn(message, DvcosWarning, stacklevel=5)
