"""Puts the classes into words, which a model reads beside the labelled texts or in their place."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import regex

_BETWEEN_WORDS = regex.compile(r"[^\p{L}\p{M}']+|(?<=\p{Ll})(?=\p{Lu})")
# Three letters make a word, or two characters of a script that has no spaces.
_WORD = regex.compile(r"[\p{L}\p{M}]{3}|[\p{Han}\p{Hangul}]{2}")
_SHORT_WORD = regex.compile(r"[\p{L}\p{M}]{2}|[\p{Han}\p{Hangul}]")


def class_names(classes: Sequence[Any]) -> list[str] | None:
    """Returns each label's words, or `None` if the labels are mostly codes or numbers.

    A label that has no word of its own gets an empty name.

    >>> class_names(["card_lost", "PlayMusic", "c17"])
    ['card lost', 'Play Music', '']
    >>> class_names(["class_1", "class_2"]) is None
    True
    """
    names = _own_words(classes, _WORD)
    return names if 2 * sum(map(bool, names)) > len(names) else None


def describe_classes(classes: Sequence[Any], descriptions: Mapping[Any, str]) -> list[str]:
    """Returns a text for each declared class: its words, and then its description.

    >>> describe_classes(["HR", "c17", "c18"], {"HR": "pay", "c17": "a card is lost", "c18": ""})
    ['HR: pay', 'a card is lost', '']
    """
    pairs = zip(_own_words(classes, _SHORT_WORD), map(descriptions.get, classes), strict=True)
    return [": ".join(filter(None, pair)) for pair in pairs]


def _own_words(classes: Sequence[Any], word: regex.Pattern[str]) -> list[str]:
    phrases = [
        _BETWEEN_WORDS.sub(" ", label).strip()
        if isinstance(label, str) and word.search(label)
        else ""
        for label in classes
    ]
    once = {phrase for phrase, count in Counter(phrases).items() if count == 1}
    return [phrase if phrase in once else "" for phrase in phrases]
