"""Splits a text into words.

A text is first folded, which brings the several ways of writing one word to one plain form. Saved
models depend on all these rules. A changed rule is a new member of `Folding`, and a new format.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from functools import cache
from typing import Any

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.tables import COLUMN_BREAK

Tokenizer = Callable[[str], Iterable[str]]
UNKNOWN, BREAK = -1, -2

# Scripts written without spaces give a token a character, so their n-grams stand in for words.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTER = rf"[\w--[{_UNSPACED}]]"
_TOKEN = rf"{_LETTER}+(?:'{_LETTER}+)*|\X"
# The same rule, for ASCII alone. It is slower with \w.
_ASCII_TOKEN = re.compile(r"[0-9A-Za-z_]++(?:'[0-9A-Za-z_]++)*|\S")

_LINE_BREAKS = ("<br />", "<br/>", "<br>")
# Ligatures, Arabic presentation forms, full-width and half-width forms, and mathematical letters.
# NFKC over a whole text would also join signs to words, as it makes "acmetm" of "Acme™".
_OTHER_SHAPES = re.compile("[\ufb00-\ufdff\ufe70-\ufefe\uff00-\uffef\U0001d400-\U0001d7ff]+")
_OPTIONAL_MARKS = re.compile(
    "["
    "\u0610-\u061a\u064b-\u0652\u0656-\u065f\u0670\u06d6-\u06dc\u06df-\u06e4"  # Arabic vowels
    "\u08e4-\u08fe"  # and those of the Quran and of African languages
    "\u0640"  # tatweel, which only stretches an Arabic word
    "\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7"  # Hebrew points
    "\u00ad\u2060\ufeff"  # soft hyphens and word joiners
    "\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069"  # marks of the direction of writing
    "]+"
)
# Greek drops its accents in capitals.
_ACCENTED_GREEK = re.compile("[\u0390\u03ac-\u03af\u03b0\u03cc-\u03ce]")


class Folding(IntEnum):
    """A model's rules for its tokens, numbered by the format that brought them."""

    LOWER_CASE = 1
    PLAIN_FORMS = 2
    # The same tokens. The words are not numbered alphabetically, so that a hidden word's place
    # among the others does not spell it.
    PLAIN_FORMS_UNSORTED = 3


def tokenize(text: str, folding: Folding = Folding.PLAIN_FORMS) -> list[str]:
    """Splits a text into plain words, with their inner apostrophes, and single other symbols.

    >>> tokenize("Isn't it GREAT?<br />10/10")
    ["isn't", 'it', 'great', '?', '10', '/', '10']
    """
    return split_words(fold(text, folding))


def words_by_column(text: str, tokenizer: Tokenizer | None, folding: Folding) -> list[list[str]]:
    """Returns the tokens that `encode` finds in each column of one text."""
    if tokenizer is None:
        return list(map(split_words, fold(text, folding).split(COLUMN_BREAK)))
    return [list(custom_tokens(tokenizer, column)) for column in text.split(COLUMN_BREAK)]


def fold(text: str, folding: Folding) -> str:
    """Returns the text in its plain form, with spaces for HTML's line breaks."""
    if folding == Folding.LOWER_CASE or text.isascii():
        text = unicodedata.normalize("NFC", text.lower())
    else:
        text = _plain_forms(text)
    for tag in _LINE_BREAKS:
        if "<" in text:  # One character is far quicker to search for.
            text = text.replace(tag, " ")
    return text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")


def _plain_forms(text: str) -> str:
    if len(text.encode("latin-1", "ignore")) == len(text):  # Only these two rules apply to it.
        return text.replace("\N{SOFT HYPHEN}", "").casefold()
    text = _OTHER_SHAPES.sub(lambda run: unicodedata.normalize("NFKC", run[0]), text)
    text = _OPTIONAL_MARKS.sub("", text).replace("\N{ZERO WIDTH SPACE}", " ")
    text = unicodedata.normalize("NFC", text.casefold())
    text = text.replace("\N{ARABIC LETTER ALEF WASLA}", "\N{ARABIC LETTER ALEF}")
    # A capital I is a dotless i in Turkish and a dotted one elsewhere. A text does not say which
    # language it is in, so all four letters become one.
    text = text.replace("\N{LATIN SMALL LETTER DOTLESS I}", "i")
    text = text.replace("i\N{COMBINING DOT ABOVE}", "i")
    return _ACCENTED_GREEK.sub(_without_accent, text)


def _without_accent(letter: re.Match[str]) -> str:
    parts = unicodedata.normalize("NFD", letter[0]).replace("\N{COMBINING ACUTE ACCENT}", "")
    return unicodedata.normalize("NFC", parts)


def split_words(plain: str) -> list[str]:
    if plain.isascii():
        return _ASCII_TOKEN.findall(plain)
    find_tokens = _token_pattern().findall
    return [token for span in plain.split() for token in find_tokens(span)]


@cache
def _token_pattern() -> Any:
    import regex  # A process that meets only ASCII is spared this import.

    return regex.compile(_TOKEN, regex.VERSION1)


def custom_tokens(tokenizer: Tokenizer, text: str) -> Iterator[str]:
    tokens = tokenizer(text)
    listed = isinstance(tokens, Iterable) and not isinstance(tokens, str)
    for token in tokens if listed else [None]:
        if not isinstance(token, str):
            raise DvcosError(
                f"`tokenizer` must give a list of strings, not {tokens!r:.60} for {text!r:.40}."
            )
        yield token
