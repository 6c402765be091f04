"""Brings the several ways of writing one word to one plain form.

Saved models depend on these rules. A changed rule is a new member of `Folding`, and a new format.
"""

import re
import unicodedata
from enum import IntEnum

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
    """A model's rules, numbered by the format that brought them.

    Release 0.1.0 lacks this class, so it refuses a newer pickle whose texts it would misread.
    """

    LOWER_CASE = 1
    PLAIN_FORMS = 2
    # The same tokens. The words are not numbered alphabetically, so that a hidden word's place
    # among the others does not spell it.
    PLAIN_FORMS_UNSORTED = 3


def fold(text: str, folding: Folding) -> str:
    """Returns the text in its plain form, with spaces for HTML's line breaks."""
    if folding == Folding.LOWER_CASE or text.isascii():
        text = unicodedata.normalize("NFC", text.lower())
    else:
        text = _plain_forms(text)
    for tag in _LINE_BREAKS:
        text = text.replace(tag, " ")
    return text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")


def _plain_forms(text: str) -> str:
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
