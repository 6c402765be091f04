"""Guesses that a word which was never seen is the commonest known word one slip away from it.

It may as well be another word, as "furious" is beside "curious". So a text is read both ways, and
the two sets of probabilities are mixed.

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
        storage.require(isinstance(fields["alphabet"], str), "alphabet")
        storage.require(0 < (weight := fields.get("mending_weight", 1.0)) <= 1, "mending_weight")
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
