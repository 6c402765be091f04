"""Texts as runs of letters, through which "cook", "cooks" and "cookng" share what is learnt.

Saved models depend on these rules: changing one needs a new format version.
"""

import math
import re
from bisect import bisect
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain, takewhile
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from scipy import sparse

from dvcos_jax.common import model_folder
from dvcos_jax.text.vocabulary import FEWEST_TO_SHOW, Vocabulary, document_frequencies, hidden

# FROM text.letters:

_RUNS = (2, 3, 4)
_REMEMBERED_WORDS = 4096
_LONGEST_PLAIN_WORD = 9
_DIGIT = re.compile(r"\d")
_LONGEST_WORD = 30  # A longer token is a code or an address, and counts only as a whole.


@dataclass(frozen=True, eq=False)
class Letters:
    """Some texts, as their words and those words' runs. A run is known by a 32-bit key.

    Attributes:
      words: the distinct words.
      amounts: `[texts, words]`, each `1 + log count`.
      keys: the sorted keys of the words' runs.
      runs: `[words, keys]`. A word of `n` runs gives each `n ** -0.25`, so that a long word counts
        for only a little more than a short one.
      factors: on each run's weight in a model, in training; see `hiding`.
    """

    words: Sequence[str]
    amounts: sparse.csr_array
    keys: np.ndarray
    runs: sparse.csr_array
    factors: np.ndarray | None = None

    @classmethod
    def of(
        cls, words: Sequence[str], counts: sparse.csr_array, salt: str | None = None
    ) -> "Letters":
        """Spells out the texts whose `counts` are `[texts, words]`."""
        keys_by_word = [_keys_of_runs(word, salt) for word in words]
        sizes = np.array(list(map(len, keys_by_word)), int)
        all_keys = np.fromiter(chain.from_iterable(keys_by_word), np.uint32)
        keys, columns = np.unique(all_keys, return_inverse=True)
        shares = np.repeat(sizes**-0.25, sizes).astype(np.float32)
        offsets = np.append(0, np.cumsum(sizes))
        runs = sparse.csr_array((shares, columns, offsets), shape=(len(words), len(keys)))
        amounts = counts.astype(np.float32)
        amounts.data = 1 + np.log(amounts.data)
        return cls(words, amounts, keys, runs)

    @cached_property
    def by_run(self) -> sparse.csr_array:
        """How much of each run each text has, as `[texts, keys]`."""
        amounts = self.amounts @ self.runs
        amounts.sort_indices()
        return amounts

    def take(self, rows: np.ndarray) -> "Letters":
        return replace(self, amounts=self.amounts[rows])

    def hiding(self, frequencies: np.ndarray, salt: str | None) -> "Letters":
        """Drops the runs from which a password or a number could be pieced together.

        They are those that few texts have, and only in words that are long or have a digit. Such a
        word counts for as much more as a whole. `frequencies` counts the distinct texts that hold
        each word.
        """
        held, is_plain = self.runs.sign(), np.array(list(map(_is_plain, self.words)), bool)
        dropped = (is_plain.astype(int) @ held == 0) & (frequencies @ held < FEWEST_TO_SHOW)
        others = np.flatnonzero(~is_plain).tolist()
        keys = np.fromiter((_key_of_word(self.words[word], salt) for word in others), np.uint32)
        whole = self.keys.searchsorted(keys)
        dropped[whole] = False
        factors = 1.0 - dropped
        factors[whole] = np.sqrt(1 + 2 * (held[others] @ dropped.astype(np.float32)))
        return replace(self, factors=factors)


class RunWeights(NamedTuple):
    """The TF-IDF of runs. It has a column for each of its sorted `keys`.

    `idf` has one more entry, for any run that is not among them. Such a run adds to a text's length
    and to no column, so that a text of strange words gets a short row.
    """

    keys: np.ndarray
    idf: np.ndarray

    @classmethod
    def fit(cls, letters: Letters, most: int | None = None) -> "RunWeights":
        """Measures the runs that the texts hold, and keeps the `most` commonest."""
        frequencies = document_frequencies(letters.by_run)
        factors = np.ones(len(frequencies)) if letters.factors is None else letters.factors
        held = np.flatnonzero(frequencies * factors)
        kept = np.sort(held[np.argsort(-frequencies[held], kind="stable")[:most]])
        texts = letters.amounts.shape[0]
        idf = 1 + np.log((1 + texts) / (1 + np.append(frequencies[kept], 0)))
        idf[:-1] *= factors[kept]
        return cls(letters.keys[kept], idf.astype(np.float32))

    def rows(self, letters: Letters) -> sparse.csr_array:
        """Returns `[texts, keys]`. A text whose runs are all known has a row of length 1."""
        to_columns, lengths = self._measure(letters)
        rows = letters.by_run @ to_columns
        rows.data /= np.repeat(lengths, np.diff(rows.indptr))
        rows.sort_indices()
        return rows

    def row(self, words: Iterable[str], salt: str | None) -> tuple[np.ndarray, np.ndarray]:
        """Returns one text's row of `rows`, as its columns and their values, from its words."""
        amounts: dict[int, float] = {}
        for word, count in Counter(words).items():
            own_keys = _keys_of_runs(word, salt)
            amount = (1 + math.log(count)) * len(own_keys) ** -0.25
            for key in own_keys:
                amounts[key] = amounts.get(key, 0) + amount
        places, known, idf = self._find(np.fromiter(amounts, np.uint32, len(amounts)))
        values = idf * np.fromiter(amounts.values(), np.float32, len(amounts))
        return places[known], values[known] / math.sqrt(values @ values)

    def parts_by_word(self, letters: Letters, weights: np.ndarray) -> dict[str, float]:
        """Splits the product of one text's row and `weights` among the words that add to it."""
        to_columns, (length,) = self._measure(letters)
        words = letters.amounts.indices
        by_word = letters.runs[words] @ to_columns
        parts = letters.amounts.data * (by_word @ weights)
        counted = np.flatnonzero(np.diff(by_word.indptr))
        return {letters.words[words[place]]: float(parts[place] / length) for place in counted}

    def to_stored(self, name: str) -> dict[str, np.ndarray]:
        return {f"{name}_keys": self.keys, f"{name}_idf": self.idf}

    @classmethod
    def from_stored(cls, arrays: Mapping[str, np.ndarray], name: str) -> "RunWeights":
        return cls(arrays[f"{name}_keys"], arrays[f"{name}_idf"])

    def _measure(self, letters: Letters) -> tuple[sparse.csr_array, np.ndarray]:
        """Returns the matrix that takes the texts' runs to our columns, and each text's length."""
        places, known, idf = self._find(letters.keys)
        parts = idf[known], places[known], np.append(0, np.cumsum(known))
        to_columns = sparse.csr_array(parts, shape=(len(known), len(self.keys)))
        return to_columns, np.sqrt(letters.by_run.power(2) @ idf**2)

    def _find(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns each key's column, whether it really has one, and its `idf` in either case."""
        places = self.keys.searchsorted(keys)
        known = self.keys.searchsorted(keys, "right") > places
        return places, known, self.idf[np.where(known, places, -1)]


@lru_cache(_REMEMBERED_WORDS)
def _keys_of_runs(word: str, salt: str | None) -> list[int]:
    """Returns the keys of the whole word and of its runs. Spaces mark its two ends."""
    edged = f" {word} " if len(word) <= _LONGEST_WORD else ""
    runs = {edged[i : i + n] for n in _RUNS for i in range(len(edged) - n + 1)} - {edged}
    return sorted(
        {_key_of_word(word, salt), *(crc32(run.encode(errors="surrogatepass")) for run in runs)}
    )


def _key_of_word(word: str, salt: str | None) -> int:
    """A CRC can be solved for a number, so one that may be a secret is hashed first."""
    edged = f" {word if _is_plain(word) else hidden(word, salt)} "
    return crc32(edged.encode(errors="surrogatepass"))


def _is_plain(word: str) -> bool:
    return len(word) <= _LONGEST_PLAIN_WORD and not _DIGIT.search(word)


# FROM text.typos: Guesses that a word which was never seen is the commonest known word one slip
# away from it.
#
# It may as well be another word, as "furious" is beside "curious". So a text is read both ways,
# and
# the two sets of probabilities are mixed.
#
# Saved models depend on these rules: changing one needs a new format version.

# A slip in a shorter word too often makes another real word.
_SHORTEST, _SHORTEST_TO_REPLACE = 4, 6
_LONGEST = 30
_COMMON_WORDS = 5000  # whose letters make the alphabet
_MOST_LETTERS = 64
# A search among hidden words takes ten times as long, and they count for little beside many others.
_FEW_SHOWN_WORDS = 2000
_LEAST_SHARE = 0.02  # of a text's words; fewer typos than that hardly change a prediction
USUAL_WEIGHT = 0.25


class Speller(NamedTuple):
    """Mends typos, by a vocabulary's words.

    Attributes:
      frequencies: for each word, the number of distinct training texts that hold it.
      alphabet: the letters that a typo may have lost.
      weight: the share of the mended reading in the mixture. Format 2 had only that reading.
    """

    frequencies: np.ndarray
    alphabet: str
    weight: float = 1.0

    @classmethod
    def fit(cls, vocabulary: Vocabulary, frequencies: np.ndarray) -> "Speller":
        common = np.argsort(-frequencies, kind="stable")[:_COMMON_WORDS]
        words = filter(_may_be_mended, (vocabulary.words[word] for word in common))
        letters = Counter("".join(words)).most_common(_MOST_LETTERS)
        alphabet = "".join(sorted(letter for letter, _ in letters))
        return cls(frequencies.astype(np.int32), alphabet, USUAL_WEIGHT)

    def mended(self, word: str, vocabulary: Vocabulary) -> str:
        """Returns what an unknown word may stand for, or else the word itself."""
        if not _may_be_mended(word):
            return word
        # A slip can lie no further in than the letters that some known word starts with.
        shown, place = vocabulary.shown_words, bisect(vocabulary.shown_words, word)
        neighbours = shown[max(place - 1, 0) : place + 1]
        sound = max((_shared_letters(word, other) for other in neighbours), default=0)
        near = vocabulary.word_ids.keys() & self._one_slip_from(word, sound)
        if not near - {word} and len(shown) < min(len(vocabulary.words), _FEW_SHOWN_WORDS):
            slips = set(self._one_slip_from(word, len(word)))
            near = {other for other in slips if vocabulary.word_id(other) >= 0}
        return max(
            sorted(near - {word}),
            key=lambda other: self.frequencies[vocabulary.word_id(other)],
            default=word,
        )

    def is_worth_it(self, words: Any, mended: Any) -> Any:
        """Whether to read a text of so many words again, with so many of them mended."""
        return mended > (0 if self.weight == 1 else _LEAST_SHARE * words)

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        fields = {"alphabet": self.alphabet, "mending_weight": self.weight}
        return fields, {"word_frequencies": self.frequencies}

    @classmethod
    def from_stored(cls, fields: Mapping[str, Any], arrays: Mapping[str, Any]) -> "Speller | None":
        if "word_frequencies" not in arrays:
            return None
        model_folder.require(isinstance(fields["alphabet"], str), "alphabet")
        model_folder.require(
            0 < (weight := fields.get("mending_weight", 1.0)) <= 1, "mending_weight"
        )
        return cls(arrays["word_frequencies"], fields["alphabet"], weight)

    def _one_slip_from(self, word: str, last_place: int) -> Iterator[str]:
        """Yields the word with a letter added, dropped or replaced, or with two letters swapped."""
        for place in range(last_place + 1):
            start, end = word[:place], word[place:]
            rest = end[1:]
            yield start + rest
            yield start + rest[:1] + end[:1] + rest[1:]
            yield from [start + letter + end for letter in self.alphabet]
            if len(word) >= _SHORTEST_TO_REPLACE:
                yield from [start + letter + rest for letter in self.alphabet]


def _shared_letters(word: str, other: str) -> int:
    """Counts the letters that two words both start with."""
    return sum(takewhile(bool, map(str.__eq__, word, other)))


def _may_be_mended(word: str) -> bool:
    return _SHORTEST <= len(word) <= _LONGEST and word.isalpha()
