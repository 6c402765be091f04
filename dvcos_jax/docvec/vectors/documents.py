"""What a model keeps of its training documents, and the search among them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from dvcos_jax.common import storage
from dvcos_jax.common.strings import Strings
from dvcos_jax.data.inputs import as_column


class Neighbour(NamedTuple):
    """A training document. `label` and `text` are `None` where the model has none for it."""

    id: str | int
    similarity: float
    label: Any
    text: str | None


@dataclass(frozen=True, eq=False)
class Documents:
    """The training documents, in the order given to `fit`.

    Ids are only names. They are kept as strings, and are `numbered` if all were whole numbers.
    """

    ids: Strings
    numbered: bool
    vectors: np.ndarray
    texts: Strings | None

    @classmethod
    def of(
        cls, ids: Sequence[Any], vectors: np.ndarray, texts: Sequence[str] | None
    ) -> "Documents":
        numbered = all(isinstance(i, Integral) and not isinstance(i, bool) for i in ids)
        kept = None if texts is None else Strings.of(texts)
        return cls(Strings.of(map(str, ids)), numbered, vectors, kept)

    def nearest(self, similarities: np.ndarray, k: int) -> dict[int, Neighbour]:
        """Returns the `k` most similar by their rows, in order. NaN marks one to pass over."""
        rows = np.flatnonzero(~np.isnan(similarities))
        best = rows[np.argsort(-similarities[rows], kind="stable")[:k]]
        return {
            row: Neighbour(
                int(self.ids[row]) if self.numbered else self.ids[row],
                similarity,
                None,
                self.texts[row] if self.texts else None,
            )
            for row, similarity in zip(best.tolist(), similarities[best].tolist(), strict=True)
        }

    def to_stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        arrays = {"document_vectors": self.vectors, **self.ids.to_stored("document_ids")}
        if self.texts:
            arrays |= self.texts.to_stored("document_texts")
        return {"numbered_ids": self.numbered}, arrays

    @classmethod
    def from_stored(cls, fields: Mapping[str, Any], arrays: Mapping[str, Any]) -> "Documents":
        storage.require(isinstance(fields["numbered_ids"], bool), "numbered_ids")
        kept = "document_texts" in arrays
        return cls(
            Strings.from_stored(arrays, "document_ids"),
            fields["numbered_ids"],
            arrays["document_vectors"],
            Strings.from_stored(arrays, "document_texts") if kept else None,
        )


def cosines(rows: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Returns the vector's cosine with each row, or NaN where either is zero."""
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float32))
    with np.errstate(invalid="ignore"):
        return (rows @ vector) / lengths / np.linalg.norm(vector)


def document_ids(ids: Iterable[Any] | None, texts: int) -> list[Any]:
    """Checks the ids that a user gave. By default, a text's id is its place."""
    return list(range(texts)) if ids is None else as_column(ids, "ids", texts)
