"""How like the training texts a new text is: its `Familiarity`, and its nearest neighbours."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dvcos_jax.classifier.features.base import Features, Inputs, Rows, quantize
from dvcos_jax.classifier.features.ngrams import CharacterFeatures
from dvcos_jax.classifier.stack import Fold, is_blank
from dvcos_jax.classifier.targets import Targets
from dvcos_jax.docvec.model import cosines
from dvcos_jax.runtime.resources import thread_map
from dvcos_jax.text.characters import CharacterNgrams
from dvcos_jax.text.counts import divide_rows, row_norms

# Among fewer classes, a close score says only that a text lies between two of them.
_MANY_CLASSES = 8
_QUANTILES = 41
_STEP = 0.2  # see `quantize`
_TEXTS_AT_ONCE = 4096
_SKETCH_WIDTH, _SKETCH_WIDTH_FOR_MANY, _MANY_TEXTS = 2048, 1024, 20_000
_SHARE_OF_VECTORS = 1 / 6  # in a similarity


class Familiarity(NamedTuple):
    """Measures how like the training texts of some class a text is.

    Two signals are added, each in units of its spread over the held-out texts. One is the text's
    cosine with the nearest class's mean. The other, where there are many classes, is the margin of
    its best score over its mean score. The sum is given as the share of held-out texts that had a
    lower one.

    Attributes:
      means: `[features, classes]`: each class's mean row, scaled to length 1.
      factors: on the two signals.
      levels: `[2, points]`: rising sums, and the familiarity at each.
    """

    means: sparse.csr_array
    factors: np.ndarray
    levels: np.ndarray

    @classmethod
    def fit(
        cls,
        features: Sequence[Features],
        inputs: Inputs,
        targets: Targets,
        folds: Sequence[Fold],
        held_out_scores: np.ndarray,
        most: int | None = None,
    ) -> "Familiarity | None":
        """Measures the labelled texts. `held_out_scores` are those of the folds' texts.

        It returns `None` if no texts are held out, or if most of them measure the same, since a
        share of those would say nothing of a new text. A small model keeps only the `most` largest
        entries of each mean.
        """
        if len(held_out_scores) < 2:
            return None

        def rows_of(texts: Inputs) -> Rows:
            if texts.encoded is not None:
                return texts.encoded
            return features[_compared_kind(features)].transform(texts)

        labels, rows = targets.with_untagged_class(), rows_of(inputs)

        def measure(fold: Fold) -> np.ndarray:
            own, rest = rows if fold.inputs is inputs else rows_of(fold.inputs), fold.rest
            return _nearest(own[fold.held], _class_means(own[rest], labels[rest], most))

        nearest, margins = np.concatenate(thread_map(measure, folds)), _margins(held_out_scores)
        if 2 * np.unique(nearest.round(4), return_counts=True)[1].max() > len(nearest):
            return None
        signals = np.stack([nearest, margins], axis=1)
        counted = np.array([True, labels.shape[1] >= _MANY_CLASSES and margins.any()])
        factors = counted / np.maximum(signals.std(axis=0), 1e-3)
        return cls(_class_means(rows, labels, most), factors, _levels(signals @ factors))

    def measure(
        self,
        features: Sequence[Features],
        rows: Sequence[Rows],
        scores: np.ndarray,
        encoded: np.ndarray | None = None,
    ) -> np.ndarray:
        """Returns a number from 0 to 1 for each text, from its `rows` in the `features`."""
        compared = rows[_compared_kind(features)] if encoded is None else encoded
        sums = np.stack([_nearest(compared, self.means), _margins(scores)], axis=1) @ self.factors
        return np.where(is_blank(rows), 0.0, np.interp(sums, *self.levels))

    def to_stored(self) -> dict[str, np.ndarray]:
        return {
            "familiarity_data": self.means.data,
            "familiarity_indices": self.means.indices,
            "familiarity_indptr": self.means.indptr,
            "familiarity_shape": np.array(self.means.shape),
            "familiarity_factors": self.factors,
            "familiarity_levels": self.levels,
        }

    @classmethod
    def from_stored(cls, arrays: Mapping[str, np.ndarray]) -> "Familiarity | None":
        if "familiarity_levels" not in arrays:
            return None
        parts = tuple(arrays[f"familiarity_{part}"] for part in ("data", "indices", "indptr"))
        means = sparse.csr_array(parts, shape=tuple(arrays["familiarity_shape"]))
        return cls(means, arrays["familiarity_factors"], arrays["familiarity_levels"])


def _compared_kind(features: Sequence[Features]) -> int:
    """Returns the place of the kind that texts are compared by, in a model with no encoder."""
    return [kind.compares_texts for kind in features].index(True)


def _class_means(rows: Rows, labels: sparse.csr_array, most: int | None) -> sparse.csr_array:
    """Returns each class's mean at length 1, as `[features, classes]`."""
    sums = sparse.csr_array(labels.T.astype(np.float32) @ rows)
    for start, stop in pairwise(sums.indptr.tolist()) if most else ():
        own = sums.data[start:stop]
        own[np.argsort(-own, kind="stable")[most:]] = 0
    sums.eliminate_zeros()
    divide_rows(sums, row_norms(sums))
    if most:
        sums.data = quantize(sums.data, _STEP)
    return sums.T.tocsr()


def _nearest(rows: Rows, means: sparse.csr_array) -> np.ndarray:
    """Returns each text's largest product with a class's mean, or 0 if none is positive."""
    largest = [np.empty(0)]
    for start in range(0, rows.shape[0], _TEXTS_AT_ONCE):
        products = rows[start : start + _TEXTS_AT_ONCE] @ means
        products = products if isinstance(products, np.ndarray) else products.toarray()
        largest.append(products.max(axis=1, initial=0))
    return np.concatenate(largest)


def _margins(scores: np.ndarray) -> np.ndarray:
    return scores.max(axis=1) - scores.mean(axis=1)


def _levels(sums: np.ndarray) -> np.ndarray:
    """Returns the points of a rising line from a sum to the share of the `sums` below it.

    It goes on rising beyond the smallest and the largest, so that those outside keep their order.
    """
    shares = np.linspace(0, 1, _QUANTILES)
    points, firsts = np.unique(np.quantile(sums, shares), return_index=True)
    # Of n texts and a new one, the new one is the lowest once in n + 1 times.
    shares = (1 + shares[firsts] * (len(sums) - 1)) / (len(sums) + 1)
    above = points > 0
    return np.array([[0, *points[above], 2 * points[-1] + 1], [0, *shares[above], 1]])


class SearchIndex(NamedTuple):
    """What `similar` searches beside the document vectors, which say little about a short text.

    It has a row of 8-bit numbers for each training document. That is the encoder's vector, or else
    a sketch of the text's `characters`: their TF-IDF, added with random signs into a fixed number
    of places. A sketch nearly keeps the cosines.
    """

    rows: np.ndarray
    characters: CharacterFeatures | None

    @classmethod
    def of_encoded(cls, encoded: np.ndarray) -> "SearchIndex":
        return cls(_to_int8(encoded), None)

    @classmethod
    def of_characters(cls, characters: CharacterNgrams) -> "SearchIndex":
        features = CharacterFeatures.measure(characters)
        rows = features.tfidf(characters)
        blocks = (rows[at : at + _TEXTS_AT_ONCE] for at in range(0, rows.shape[0], _TEXTS_AT_ONCE))
        width = _SKETCH_WIDTH if rows.shape[0] < _MANY_TEXTS else _SKETCH_WIDTH_FOR_MANY
        sketches = [_to_int8(_sketch(block, features.keys, width)) for block in blocks]
        return cls(np.vstack(sketches), features)

    def similarities(self, text: Inputs, by_vectors: np.ndarray | None) -> np.ndarray:
        """Returns one text's likeness to each document, or NaN where nothing can be compared.

        `by_vectors` has the cosines of the document vectors, if the model has any.
        """
        if self.characters is None:
            assert text.encoded is not None
            row = text.encoded
        else:
            row = _sketch(self.characters.transform(text), self.characters.keys, self.rows.shape[1])
        own = cosines(self.rows, _to_int8(row)[0].astype(np.float32))
        if by_vectors is None:
            return own
        blend = (1 - _SHARE_OF_VECTORS) * own + _SHARE_OF_VECTORS * by_vectors
        # Two texts that are alike must come first, though one of them has no document vector.
        return np.where(np.isnan(by_vectors), own, blend)

    def to_stored(self) -> dict[str, np.ndarray]:
        arrays = {"search_rows": self.rows}
        if (characters := self.characters) is not None:
            arrays |= {"search_run_keys": characters.keys, "search_run_idf": characters.idf}
        return arrays

    @classmethod
    def from_stored(cls, arrays: Mapping[str, np.ndarray]) -> "SearchIndex | None":
        if "search_rows" not in arrays:
            return None
        characters = None
        if "search_run_keys" in arrays:
            characters = CharacterFeatures(arrays["search_run_keys"], arrays["search_run_idf"])
        return cls(arrays["search_rows"], characters)


def _sketch(rows: sparse.csr_array, keys: np.ndarray, width: int) -> np.ndarray:
    """Adds each n-gram into the place, and with the sign, that bits of its key choose."""
    signs = np.where(keys >> 31, -1, 1).astype(np.float32)
    parts = signs, (keys % width).astype(np.int32), np.arange(len(signs) + 1)
    return (rows @ sparse.csr_array(parts, shape=(len(signs), width))).toarray()


def _to_int8(rows: np.ndarray) -> np.ndarray:
    """Rounds each row on a scale of its own, which a cosine ignores."""
    largest = np.abs(rows).max(axis=1, keepdims=True)
    return np.rint(127 * rows / np.where(largest > 0, largest, 1)).astype(np.int8)
