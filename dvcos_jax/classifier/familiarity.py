"""Familiarity: how like the training texts of some class a text is.

Two signs are added, each in units of its spread over the held-out texts. One is the text's cosine
with the nearest class's mean. The other, where there are many classes, is how far its best score
stands above its mean score. The sum is given as the share of held-out texts that had a lower one.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dvcos_jax.classifier.features.base import Fold, Inputs, Rows, View, divide_rows, row_lengths
from dvcos_jax.classifier.stack import blank
from dvcos_jax.classifier.targets import Targets
from dvcos_jax.docvec.model import cosines
from dvcos_jax.text.characters import Letters, RunWeights

# FROM supervised.familiarity:

_BEST_VIEWS = ("letters", "words", "vectors")  # to compare texts by, in a model with no encoder
# Among fewer classes, a close score says only that a text lies between two of them.
_MANY_CLASSES = 8
_LEVELS = 41
_TEXTS_AT_ONCE = 4096
TOO_FEW_TO_MEASURE = (
    "This model has no familiarity: too few distinct texts could be held out to measure it by. "
    "Train it on more texts of each class."
)


class Familiarity(NamedTuple):
    """Measures new texts against the training texts.

    Attributes:
      means: `[features, classes]`: each class's mean row, scaled to length 1.
      factors: on the two signs.
      levels: `[2, points]`: rising sums, and the familiarity at each.
    """

    means: sparse.csr_array
    factors: np.ndarray
    levels: np.ndarray

    @classmethod
    def fit(
        cls,
        views: Sequence[View],
        inputs: Inputs,
        targets: Targets,
        folds: Sequence[Fold],
        held_out_scores: np.ndarray,
    ) -> "Familiarity | None":
        """Measures the labelled texts. `held_out_scores` are those of the folds' texts.

        It returns `None` if no texts are held out, or if most of them measure the same, since a
        share of those would say nothing of a new text.
        """
        if len(held_out_scores) < 2:
            return None
        members = targets.with_untagged_class()
        features = _features(views, inputs)
        parts = []
        for fold in folds:
            own = features if fold.inputs is inputs else _features(views, fold.inputs)
            rest = fold.rest
            parts.append(_nearest(own[fold.held], _class_means(own[rest], members[rest])))
        nearest, leads = np.concatenate(parts), _leads(held_out_scores)
        if 2 * np.unique(nearest.round(4), return_counts=True)[1].max() > len(nearest):
            return None
        signs = np.stack([nearest, leads], axis=1)
        counted = np.array([True, members.shape[1] >= _MANY_CLASSES and leads.any()])
        factors = counted / np.maximum(signs.std(axis=0), 1e-3)
        return cls(_class_means(features, members), factors, _levels(signs @ factors))

    def of(
        self, views: Sequence[View], inputs: Inputs, rows: Sequence[Rows], scores: np.ndarray
    ) -> np.ndarray:
        """Returns a number from 0 to 1 for each text, given the views' `rows` and the `scores`."""
        nearest = _nearest(_features(views, inputs, rows), self.means)
        sums = np.stack([nearest, _leads(scores)], axis=1) @ self.factors
        return np.where(blank(rows), 0.0, np.interp(sums, *self.levels))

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


def _features(views: Sequence[View], inputs: Inputs, rows: Sequence[Rows] | None = None) -> Rows:
    """Returns the texts in the form that best tells their subject. `rows` saves making them."""
    if inputs.encoded is not None:
        return inputs.encoded
    names = [view.name for view in views]
    place = next(names.index(name) for name in _BEST_VIEWS if name in names)
    return views[place].rows(inputs) if rows is None else rows[place]


def _class_means(features: Rows, members: sparse.csr_array) -> sparse.csr_array:
    """Returns each class's mean at length 1, as `[features, classes]`."""
    sums = sparse.csr_array(members.T.astype(np.float32) @ features)
    sums.eliminate_zeros()
    divide_rows(sums, row_lengths(sums))
    return sums.T.tocsr()


def _nearest(features: Rows, means: sparse.csr_array) -> np.ndarray:
    """Returns each text's largest product with a class's mean, or 0 if none is positive."""
    largest = [np.empty(0)]
    for start in range(0, features.shape[0], _TEXTS_AT_ONCE):
        products = features[start : start + _TEXTS_AT_ONCE] @ means
        products = products if isinstance(products, np.ndarray) else products.toarray()
        largest.append(products.max(axis=1, initial=0))
    return np.concatenate(largest)


def _leads(scores: np.ndarray) -> np.ndarray:
    return scores.max(axis=1) - scores.mean(axis=1)


def _levels(sums: np.ndarray) -> np.ndarray:
    """Returns the points of a rising line from a sum to the share of the `sums` below it.

    It goes on rising beyond the smallest and the largest, so that those outside keep their order.
    """
    shares = np.linspace(0, 1, _LEVELS)
    points, firsts = np.unique(np.quantile(sums, shares), return_index=True)
    # Of n texts and a new one, the new one is the lowest once in n + 1 times.
    shares = (1 + shares[firsts] * (len(sums) - 1)) / (len(sums) + 1)
    above = points > 0
    return np.array([[0, *points[above], 2 * points[-1] + 1], [0, *shares[above], 1]])


# FROM supervised.search: What `similar` searches beside the document vectors, which say little
# about a short text.
#
# That is the encoder's vectors, or else a sketch of each text's runs of letters: their TF-IDF,
# added
# with random signs into a fixed number of places. A sketch nearly keeps the cosines.

_PLACES, _PLACES_FOR_MANY = 2048, 1024
_MANY_TEXTS = 20_000
_SHARE_OF_VECTORS = 1 / 6  # in a similarity
_TEXTS_AT_ONCE_SEARCH = 8192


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
        blocks = (
            rows[at : at + _TEXTS_AT_ONCE_SEARCH]
            for at in range(0, rows.shape[0], _TEXTS_AT_ONCE_SEARCH)
        )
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
