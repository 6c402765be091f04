"""Turns the classes' labels into phrases that an encoder can read."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import regex

_BETWEEN_WORDS = regex.compile(r"[^\p{L}\p{M}']+|(?<=\p{Ll})(?=\p{Lu})")
# Three letters make a word, or two characters of a script that has no spaces.
_WORD = regex.compile(r"[\p{L}\p{M}]{3}|[\p{Han}\p{Hangul}]{2}")


def class_names(classes: Sequence[Any]) -> list[str] | None:
    """Returns each label's words, or `None` if the labels are mostly codes or numbers.

    A label that has no word of its own gets an empty name.

    >>> class_names(["card_lost", "PlayMusic", "c17"])
    ['card lost', 'Play Music', '']
    >>> class_names(["class_1", "class_2"]) is None
    True
    """
    phrases = [_phrase(label) for label in classes]
    once = {phrase for phrase, count in Counter(phrases).items() if count == 1}
    names = [phrase if phrase in once else "" for phrase in phrases]
    return names if 2 * sum(map(bool, names)) > len(names) else None


def _phrase(label: Any) -> str:
    if not isinstance(label, str) or not _WORD.search(label):
        return ""
    return _BETWEEN_WORDS.sub(" ", label).strip()
