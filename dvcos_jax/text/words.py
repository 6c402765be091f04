"""The rules for single words: how one is hidden, split into character n-grams, and corrected.

Saved models depend on these rules: changing one needs a new format version.
"""

import re
from base64 import b64encode
from bisect import bisect
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from hashlib import blake2b
from itertools import takewhile
from typing import Any
from zlib import crc32

from dvcos_jax.text.tokenizer import UNKNOWN

_HIDDEN = "\0#"  # starts a hidden word
_LENGTHS = (2, 3, 4)
_CACHED_WORDS = 4096
_LONGEST_PLAIN_WORD = 9
_DIGIT = re.compile(r"\d")
_LONGEST_WORD = 30  # A longer token is a code or an address, and counts only as a whole.
# An edit of a shorter word too often makes another real word.
_SHORTEST, _SHORTEST_TO_REPLACE = 4, 6
_LONGEST = 30
# A search among hidden words takes ten times as long, and they count for little beside many others.
_FEW_SHOWN_WORDS = 2000


class Lexicon:
    """A model's words, of which some may be hidden under its salt."""

    words: list[str]
    salt: str | None

    @cached_property
    def word_ids(self) -> dict[str, int]:
        return {word: i for i, word in enumerate(self.words)}

    @cached_property
    def shown_words(self) -> list[str]:
        """The words that are not hidden, in alphabetical order."""
        return sorted(word for word in self.words if not is_hidden(word))

    def word_id(self, word: str) -> int:
        """Returns the id of a word, hidden or not, or else `UNKNOWN`."""
        found = self.word_ids.get(word)
        return self.word_ids.get(hash_word(word, self.salt), UNKNOWN) if found is None else found

    def correct(self, word: str, frequencies: Any, alphabet: str) -> str:
        """Returns what an unknown word may stand for, or else the word itself."""
        if not is_correctable(word):
            return word
        # An edit can lie no further in than the letters that some known word starts with.
        shown, place = self.shown_words, bisect(self.shown_words, word)
        neighbours = shown[max(place - 1, 0) : place + 1]
        sound = max((_common_prefix(word, other) for other in neighbours), default=0)
        near = self.word_ids.keys() & _edits(word, sound, alphabet)
        if not near - {word} and len(shown) < min(len(self.words), _FEW_SHOWN_WORDS):
            edits = set(_edits(word, len(word), alphabet))
            near = {other for other in edits if self.word_id(other) >= 0}
        return max(
            sorted(near - {word}),
            key=lambda other: frequencies[self.word_id(other)],
            default=word,
        )


def hash_word(word: str, salt: str | None) -> str:
    """Returns what stands for the word where it is hidden."""
    if salt is None or is_hidden(word):
        return word
    salted = (salt + word).encode(errors="surrogatepass")
    return _HIDDEN + b64encode(blake2b(salted, digest_size=6).digest()).decode()


def is_hidden(word: str) -> bool:
    return word.startswith(_HIDDEN)


@lru_cache(_CACHED_WORDS)
def ngram_keys(word: str, salt: str | None) -> list[int]:
    """Returns the sorted keys of the whole word and of its n-grams."""
    ngrams = split_word(word, _LENGTHS) - {f" {word} "}
    keys = (crc32(ngram.encode(errors="surrogatepass")) for ngram in ngrams)
    return sorted({word_key(word, salt), *keys})


def split_word(word: str, lengths: Iterable[int]) -> set[str]:
    """Returns the word's character n-grams of these lengths. Spaces mark its two ends."""
    edged = f" {word} " if len(word) <= _LONGEST_WORD else ""
    return {edged[i : i + n] for n in lengths for i in range(len(edged) - n + 1)}


def word_key(word: str, salt: str | None) -> int:
    """A CRC can be solved for a number, so one that may be a secret is hashed first."""
    edged = f" {word if is_plain(word) else hash_word(word, salt)} "
    return crc32(edged.encode(errors="surrogatepass"))


def is_plain(word: str) -> bool:
    return len(word) <= _LONGEST_PLAIN_WORD and not _DIGIT.search(word)


def _edits(word: str, last_place: int, alphabet: str) -> Iterator[str]:
    """Yields the word with a letter added, dropped or replaced, or with two letters swapped."""
    for place in range(last_place + 1):
        start, end = word[:place], word[place:]
        rest = end[1:]
        yield start + rest
        yield start + rest[:1] + end[:1] + rest[1:]
        yield from [start + letter + end for letter in alphabet]
        if len(word) >= _SHORTEST_TO_REPLACE:
            yield from [start + letter + rest for letter in alphabet]


def _common_prefix(word: str, other: str) -> int:
    """Counts the letters that two words both start with."""
    return sum(takewhile(bool, map(str.__eq__, word, other)))


def is_correctable(word: str) -> bool:
    return _SHORTEST <= len(word) <= _LONGEST and word.isalpha()
