"""The rules for single words: how one is hidden, split into character n-grams, and corrected.

Saved models depend on these rules: changing one needs a new format version.
"""

import re
from base64 import b64decode, b64encode
from bisect import bisect
from collections.abc import Callable, Iterable
from functools import cache, cached_property, lru_cache
from hashlib import blake2b
from itertools import takewhile
from operator import itemgetter
from typing import Any
from zlib import crc32

from dvcos_jax.text.tokenizer import UNKNOWN

_HIDDEN = "\0#"  # starts a hidden word
_DIGEST = 6  # bytes of its hash
_HIDDEN_WORD = re.compile(f"{_HIDDEN}([A-Za-z0-9+/]{{8}})")
_LENGTHS = (2, 3, 4)
_CACHED_WORDS = 4096
_LONGEST_PLAIN_WORD = 9
_DIGIT = re.compile(r"\d")
_LONGEST_WORD = 30  # A longer token is a code or an address, and counts only as a whole.
# An edit of a shorter word too often makes another real word.
_SHORTEST, _SHORTEST_TO_REPLACE = 4, 6
_LONGEST = 30
# A search among hidden words is slower, and they count for little beside many others.
_FEW_SHOWN_WORDS = 2000
_LEAST_SHARE = 0.02  # of a text's words; fewer typos than that hardly change a prediction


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

    def ids_of(self, words: list[str]) -> list[int]:
        """Does `word_id` for each word."""
        ids: list[Any] = list(map(self.word_ids.get, words))
        place = -1
        for _ in range(ids.count(None)):  # These are few, so the others are left to C.
            place = ids.index(None, place + 1)
            ids[place] = self.word_id(words[place])
        return ids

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
            near = self._hidden_among(_edits(word, len(word), alphabet))
        return max(
            sorted(near - {word}),
            key=lambda other: frequencies[self.word_id(other)],
            default=word,
        )

    def _hidden_among(self, words: list[str]) -> set[str]:
        """Finds those that are known by `hash_word`, more quickly than by calling it."""
        if self.salt is None:
            return set()
        salted, digests = blake2b(self.salt.encode(), digest_size=_DIGEST), self._digests
        found = set()
        for word in words:
            own = salted.copy()
            own.update(word.encode())
            if own.digest() in digests:
                found.add(word)
        return found

    @cached_property
    def _digests(self) -> set[bytes]:
        codes = (_HIDDEN_WORD.fullmatch(word) for word in self.words)
        return {b64decode(code[1]) for code in codes if code}


def hash_word(word: str, salt: str | None) -> str:
    """Returns what stands for the word where it is hidden."""
    if salt is None or is_hidden(word):
        return word
    salted = (salt + word).encode(errors="surrogatepass")
    return _HIDDEN + b64encode(blake2b(salted, digest_size=_DIGEST).digest()).decode()


def is_hidden(word: str) -> bool:
    return word.startswith(_HIDDEN)


@lru_cache(_CACHED_WORDS)
def ngram_keys(word: str, salt: str | None) -> list[int]:
    """Returns the sorted keys of the whole word and of its n-grams."""
    if word.isascii() and 0 < len(word) <= _LONGEST_WORD:  # Its bytes can then be cut at once.
        ngrams: Iterable[bytes] = _cutter(len(word) + 2)(f" {word} ".encode())
    else:
        shorter = split_word(word, _LENGTHS) - {f" {word} "}
        ngrams = (ngram.encode(errors="surrogatepass") for ngram in shorter)
    return sorted({word_key(word, salt), *map(crc32, ngrams)})


@cache
def _cutter(size: int) -> Callable[[bytes], tuple[bytes, ...]]:
    """Returns a function that gives the n-grams of so many bytes, less the whole."""
    return itemgetter(*(slice(i, i + n) for n in _LENGTHS if n < size for i in range(size - n + 1)))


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


def _edits(word: str, last_place: int, alphabet: str) -> list[str]:
    """Returns the word with a letter added, dropped or replaced, or with two letters swapped."""
    edits = []
    for place in range(last_place + 1):
        start, end = word[:place], word[place:]
        rest = end[1:]
        edits += [start + rest, start + rest[:1] + end[:1] + rest[1:]]
        # One join and one split put in every letter, far sooner than a loop would.
        for after in (end, rest) if len(word) >= _SHORTEST_TO_REPLACE else (end,):
            edits += f"{start}{f'{after} {start}'.join(alphabet)}{after}".split(" ")
    return edits


def _common_prefix(word: str, other: str) -> int:
    """Counts the letters that two words both start with."""
    return sum(takewhile(bool, map(str.__eq__, word, other)))


def is_correctable(word: str) -> bool:
    return _SHORTEST <= len(word) <= _LONGEST and word.isalpha()


def is_worth_correcting(words: Any, typos: Any, weight: float) -> Any:
    """Whether to score a text of so many words again, with so many typos corrected.

    `weight` is the share of the corrected text in the mixture.
    """
    return typos > (0 if weight == 1 else _LEAST_SHARE * words)
