"""What `similar` searches beside the document vectors, which say little about a short text.

That is the encoder's vectors, or else a sketch of each text's runs of letters: their TF-IDF, added
with random signs into a fixed number of places. A sketch nearly keeps the cosines.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dvcos_jax.docvec.vectors.documents import cosines
from dvcos_jax.supervised.inputs import Inputs
from dvcos_jax.text.letters import Letters, RunWeights

_PLACES, _PLACES_FOR_MANY = 2048, 1024
_MANY_TEXTS = 20_000
_SHARE_OF_VECTORS = 1 / 6  # in a similarity
_TEXTS_AT_ONCE = 8192


class SearchIndex(NamedTuple):
    """One row of 8-bit numbers for each training document. Sketches have their `runs` too."""

    rows: np.ndarray
    runs: RunWeights | None

    @classmethod
    def of_encoded(cls, encoded: np.ndarray) -> "SearchIndex":
        return cls(_in_eight_bits(encoded), None)

    @classmethod
    def of_letters(cls, letters: Letters) -> "SearchIndex":
        runs = RunWeights.fit(letters)
        rows = runs.rows(letters)
        blocks = (rows[at : at + _TEXTS_AT_ONCE] for at in range(0, rows.shape[0], _TEXTS_AT_ONCE))
        places = _PLACES if rows.shape[0] < _MANY_TEXTS else _PLACES_FOR_MANY
        sketches = [_in_eight_bits(_sketches(block, runs, places)) for block in blocks]
        return cls(np.vstack(sketches), runs)

    def similarities(self, text: Inputs, by_vectors: np.ndarray | None) -> np.ndarray:
        """Returns one text's likeness to each document, or NaN where nothing can be compared.

        `by_vectors` has the cosines of the document vectors, if the model has any.
        """
        if self.runs is None:
            assert text.encoded is not None
            row = text.encoded
        else:
            assert text.letters is not None
            row = _sketches(self.runs.rows(text.letters), self.runs, self.rows.shape[1])
        own = cosines(self.rows, _in_eight_bits(row)[0].astype(np.float32))
        if by_vectors is None:
            return own
        blend = (1 - _SHARE_OF_VECTORS) * own + _SHARE_OF_VECTORS * by_vectors
        # Two texts that are alike must come first, though one of them has no document vector.
        return np.where(np.isnan(by_vectors), own, blend)

    def to_stored(self) -> dict[str, np.ndarray]:
        runs = {} if self.runs is None else self.runs.to_stored("search_run")
        return {"search_rows": self.rows, **runs}

    @classmethod
    def from_stored(cls, arrays: Mapping[str, np.ndarray]) -> "SearchIndex | None":
        if "search_rows" not in arrays:
            return None
        runs = RunWeights.from_stored(arrays, "search_run") if "search_run_keys" in arrays else None
        return cls(arrays["search_rows"], runs)


def _sketches(rows: sparse.csr_array, runs: RunWeights, places: int) -> np.ndarray:
    """Adds each run into the place, and with the sign, that bits of its key choose."""
    signs = np.where(runs.keys >> 31, -1, 1).astype(np.float32)
    parts = signs, (runs.keys % places).astype(np.int32), np.arange(len(signs) + 1)
    return (rows @ sparse.csr_array(parts, shape=(len(signs), places))).toarray()


def _in_eight_bits(rows: np.ndarray) -> np.ndarray:
    """Rounds each row on a scale of its own, which a cosine ignores."""
    largest = np.abs(rows).max(axis=1, keepdims=True)
    return np.rint(127 * rows / np.where(largest > 0, largest, 1)).astype(np.int8)
