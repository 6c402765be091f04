"""Reads a word that was never seen as the commonest known word that is one slip away from it.

Saved models depend on these rules: changing one needs a new format version.
"""

from bisect import bisect
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from dvcos_jax.common import storage
from dvcos_jax.text.vocabulary import Vocabulary

# A slip in a shorter word too often makes another real word.
_SHORTEST, _SHORTEST_TO_REPLACE = 4, 6
_LONGEST = 30
_COMMON_WORDS = 5000  # whose letters make the alphabet
_MOST_LETTERS = 64


class Speller(NamedTuple):
    """Mends typos, by a vocabulary's words.

    Attributes:
      frequencies: for each word, the number of training texts that hold it.
      alphabet: the letters that a typo may have lost.
    """

    frequencies: np.ndarray
    alphabet: str

    @classmethod
    def fit(cls, vocabulary: Vocabulary, frequencies: np.ndarray) -> "Speller":
        common = np.argsort(-frequencies, kind="stable")[:_COMMON_WORDS]
        words = filter(_may_be_mended, (vocabulary.words[word] for word in common))
        letters = Counter("".join(words)).most_common(_MOST_LETTERS)
        return cls(frequencies.astype(np.int32), "".join(sorted(letter for letter, _ in letters)))

    def mended(self, word: str, vocabulary: Vocabulary) -> str:
        """Returns the word that was probably meant, which is `word` itself if none is near."""
        known = vocabulary.word_ids
        if word in known or not _may_be_mended(word):
            return word
        # A slip can lie no further in than the letters that some known word starts with.
        place = bisect(vocabulary.words, word)
        neighbours = vocabulary.words[max(place - 1, 0) : place + 1]
        sound = max((_shared_letters(word, other) for other in neighbours), default=0)
        near = sorted(known.keys() & self._one_slip_from(word, sound))
        return max(near, key=lambda other: self.frequencies[known[other]], default=word)

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {"alphabet": self.alphabet}, {"word_frequencies": self.frequencies}

    @classmethod
    def from_stored(cls, fields: Mapping[str, Any], arrays: Mapping[str, Any]) -> "Speller | None":
        if "word_frequencies" not in arrays:
            return None
        storage.require(isinstance(fields["alphabet"], str), "alphabet")
        return cls(arrays["word_frequencies"], fields["alphabet"])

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
