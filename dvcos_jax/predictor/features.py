"""One text's row in each kind of features, as `classifier.features` defines them for a batch.

A call of NumPy costs more than its arithmetic here, so the code makes few, and prefers the methods
`take` and `dot` to indexing and `@`. It gives them arrays of no dimensions for constants, since a
Python number adds to the cost of a call.
"""

import math
import struct
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from itertools import repeat
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from dvcos_jax.text.categories import category_keys
from dvcos_jax.text.words import ngram_keys

# Eight steps settle a cosine. They stop a dot product early, which classifies better than more.
EMBEDDING_STEPS, EMBEDDING_MOMENTUM = np.geomspace(0.4, 0.02, 8), 0.5
LEAST_SQUARED_NORM = 1.0  # A bag of n-grams that tell nothing has no norm to divide by.
BYTE_STEP = 2**-8  # of a table of vectors that is stored as bytes
_CACHED_WORDS = 1 << 14
_ZERO, _ONE, _HALF = np.array(0, np.int32), np.array(1, np.float32), np.array(16, np.uint32)
# Python reads and writes an array's single numbers faster through this view.
_numbers: Any = memoryview

Arrays: TypeAlias = Mapping[str, np.ndarray]
# Takes rows of the n-gram vectors, and their weighted counts, to the text's vector.
Settle: TypeAlias = Callable[[np.ndarray, np.ndarray], np.ndarray]
Entries: TypeAlias = tuple[np.ndarray, np.ndarray]  # a row's features, and their values


class CountedText(NamedTuple):
    words: list[str]
    columns: np.ndarray  # of its known n-grams, in the vocabulary
    counts: np.ndarray  # of those
    categories: list[str]  # see `CategoryColumns.split`


class RowMaker(Protocol):
    def row(self, text: CountedText) -> Entries | None:
        """Returns `None` if the features see nothing in the text. A feature may come twice."""


class _SomeColumns:
    """Finds a text's n-grams among some `columns` of a vocabulary of `size` n-grams."""

    def __init__(self, columns: np.ndarray, size: int) -> None:
        self._columns, self._size = columns, size

    @cached_property
    def _places(self) -> np.ndarray:
        places = np.full(self._size, -1, np.int32)
        places[self._columns] = np.arange(len(self._columns), dtype=np.int32)
        return places

    def find(self, text: CountedText) -> Entries:
        """Returns their places, and their counts."""
        places = self._places.take(text.columns)
        held = places >= _ZERO
        return places[held], text.counts[held]


class BagRow:
    def __init__(self, arrays: Arrays) -> None:
        self._ngrams = _SomeColumns(arrays["linear_bag_columns"], len(arrays["keys"]))
        self._ratio_squares = arrays["linear_ratio_squares"]

    def row(self, text: CountedText) -> Entries | None:
        places, values = self._ngrams.find(text)
        if not len(places):
            return None
        values.fill(1)
        squared_norm = float(values.dot(self._ratio_squares.take(places))) + LEAST_SQUARED_NORM
        values.fill(squared_norm**-0.5)
        return places, values


class WordRow:
    def __init__(self, arrays: Arrays) -> None:
        self._words = _SomeColumns(arrays["linear_word_columns"], len(arrays["keys"]))
        self._idf = arrays["linear_idf"]

    def row(self, text: CountedText) -> Entries | None:
        places, counts = self._words.find(text)
        if not len(places):
            return None
        values = (_ONE + np.log(counts)) * self._idf.take(places)
        return places, values / math.sqrt(values.dot(values))


class CharacterRow:
    def __init__(self, arrays: Arrays, salt: str | None) -> None:
        self._keys, self._idf = arrays["linear_run_keys"], arrays["linear_run_idf"]
        self._salt = salt

    def row(self, text: CountedText) -> Entries | None:
        if not (text.words and len(self._keys)):
            return None
        times = Counter(text.words)
        parts = zip(*map(_split_word, times, times.values(), repeat(self._salt)), strict=True)
        all_keys, all_amounts = map(b"".join, parts)
        unsorted = np.frombuffer(all_keys, np.uint32)
        keys = unsorted.copy()
        keys.sort()
        # Of an n-gram that words share, the first copy gets the whole amount, and the others none.
        amounts = np.bincount(keys.searchsorted(unsorted), np.frombuffer(all_amounts), len(keys))
        places = self._keys.searchsorted(keys)
        known = self._keys.take(places, mode="clip") == keys
        if not len(found := places[known]):
            return None
        places[~known] = -1
        values = amounts.astype(np.float32) * self._idf.take(places)
        return found, values[known] / math.sqrt(values.dot(values))


@lru_cache(_CACHED_WORDS)
def _split_word(word: str, times: int, salt: str | None) -> tuple[bytes, bytes]:
    """Returns its n-grams' keys and amounts as bytes, which join far sooner than arrays."""
    keys = ngram_keys(word, salt)
    amount = (1 + math.log(times)) * len(keys) ** -0.25
    return struct.pack(f"{len(keys)}I", *keys), struct.pack("d", amount) * len(keys)


class CategoryRow:
    def __init__(self, arrays: Arrays) -> None:
        self._places = {key: at for at, key in enumerate(arrays["linear_categories_keys"].tolist())}

    def row(self, text: CountedText) -> Entries | None:
        keys = category_keys(text.categories).tolist()
        places = [self._places[key] for key in keys if key in self._places]
        return (np.array(places), np.ones(len(places), np.float32)) if places else None


class VectorRow:
    """Embeds a text. `settings` are the solver's, and `settle` may stand in for our own steps."""

    def __init__(self, arrays: Arrays, settings: Mapping[str, Any], settle: Settle | None) -> None:
        self._ngrams = _SomeColumns(arrays["columns"], len(arrays["keys"]))
        self._weights, self._takes_roots = arrays["weights"], settings["solver"] != "sgd"
        self._settle = settle or _EmbeddingSteps(arrays, settings)
        self._centre, self._scale = arrays["linear_centre"], arrays["linear_scale"].reshape(())
        self._places = np.arange(len(self._centre))

    def row(self, text: CountedText) -> Entries | None:
        places, counts = self._ngrams.find(text)
        if not (len(places) and self._scale):
            return None
        weighted = (np.sqrt(counts) if self._takes_roots else counts) * self._weights.take(places)
        return self._places, (self._settle(places, weighted) - self._centre) * self._scale


class _EmbeddingSteps:
    """The NumPy twin of `cpu_kernels.embed`, for one text. Each step is

        gradient = the n-grams' pull + the noise's push, less its part along the row
        velocity = momentum * velocity + unit(gradient)
        row = unit(row - length * velocity)

    All three are weighted sums of the rows of one matrix. So a few products with that matrix do the
    work on vectors, and Python finds the weights.
    """

    def __init__(self, arrays: Arrays, settings: Mapping[str, Any]) -> None:
        self._table, self._covariance = arrays["ngrams"], arrays["noise_covariance"]
        self._alpha, self._negatives = settings["objective"]["scale"], settings["negatives"]
        start, self._scale = arrays["start"], np.array(self._alpha, np.float32)
        self._lengths = (math.sqrt(start.dot(start)) * EMBEDDING_STEPS).tolist()
        # After the n-grams: the noise's mean, covariance @ row, the row, velocity and gradient.
        self._last_rows = np.zeros((5, len(start)), np.float32)
        self._last_rows[0], self._last_rows[2] = arrays["noise_mean"], start

    def __call__(self, places: np.ndarray, counts: np.ndarray) -> np.ndarray:
        n, alpha, momentum = len(places), self._alpha, EMBEDDING_MOMENTUM
        matrix = np.empty((n + 5, len(self._covariance)), np.float32)
        self._read_table(places, matrix[:n])
        matrix[n:] = self._last_rows
        product, row, gradient = matrix[n + 1], matrix[n + 2], matrix[n + 4]
        terms, state, moved, columns = matrix[:-2], matrix[-3:], matrix[-3:-1], matrix[-3:].T
        dots, factors = np.empty(n + 3, np.float32), np.empty(n + 3, np.float32)  # of the terms
        update = np.zeros((2, 3), np.float32)  # takes the state to the next row and velocity
        cosines, pulls, minus_counts = dots[:n], factors[:n], -counts
        dot_of, factor_of, update_of = map(_numbers, (dots[n:], factors[n:], update.ravel()))
        stretch, weight = math.pi / 8 * alpha**2, self._negatives * float(counts.sum())
        with np.errstate(over="ignore"):
            for length in self._lengths:
                self._covariance.dot(row, product)
                terms.dot(row, dots)
                np.exp(np.multiply(cosines, self._scale, pulls), pulls)
                np.divide(minus_counts, np.add(pulls, _ONE, pulls), pulls)
                s = math.sqrt(1 + stretch * abs(dot_of[1]))  # See `Moments.expected_softplus`.
                z = alpha * dot_of[0] / s
                small = math.exp(-abs(z))
                slope = (1 if z > 0 else small) / (1 + small)
                entropy = math.log1p(small) + abs(z) * small / (1 + small)  # softplus(z) - z slope
                factor_of[0], factor_of[1] = weight * slope, weight * entropy * stretch / s / alpha
                factor_of[2] = 0
                factor_of[2] = -float(factors.dot(dots))
                factors.dot(terms, gradient)

                (rr, rv, rg), (_, vv, vg), (_, _, gg) = state.dot(columns).tolist()
                to_unit = (gg or 1) ** -0.5
                along = momentum * rv + to_unit * rg  # the new velocity's product with the row
                square = momentum * (momentum * vv + 2 * to_unit * vg) + (gg > 0)  # and itself
                shrink = (rr - 2 * length * along + length * length * square or 1) ** -0.5
                update_of[0], step = shrink, -shrink * length
                update_of[1], update_of[2] = step * momentum, step * to_unit
                update_of[4], update_of[5] = momentum, to_unit
                moved[...] = update.dot(state)
        return row

    def _read_table(self, places: np.ndarray, vectors: np.ndarray) -> None:
        """Writes rows of the table into float32 `vectors`. Its bfloat16 is their upper half."""
        if self._table.dtype == np.int8:
            np.multiply(self._table.take(places, 0), np.float32(BYTE_STEP), vectors)
            return
        bits = vectors.view(np.uint32)
        bits[...] = self._table.take(places, 0)
        bits <<= _HALF
