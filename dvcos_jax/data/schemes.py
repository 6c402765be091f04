"""Recognises the scheme by which the labels of words mark entities, and finds those entities."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

OUTSIDE = ("O", "o", "0")
_STYLES = (
    re.compile(r"(?P<letter>[A-Za-z])(?:[-_](?P<type>.+))?"),  # B-LOC, b_loc, or a bare B
    re.compile(r"(?:(?P<type>.+)[-_])?(?P<letter>[A-Za-z])"),  # LOC-B
)
# Each scheme's letters for an entity's beginning, its inside, its end, and an entity of one word.
# The first also covers IOB1, IOB2, IOE1, IOE2 and IO, which use only some of its letters.
_LETTERS = ("BIES", "BILU", "BMES", "BMEW")
_NO_TYPE = "_"


class Scheme(NamedTuple):
    """Says where a label has its letter, and which letters there are."""

    style: re.Pattern[str]
    letters: str

    def parse(self, label: Any) -> tuple[str, str | None]:
        """Returns a label's letter as IOBES has it, and its type of entity.

        A label from outside the scheme is an entity of one word, so that it counts as an error.
        """
        if label is None or str(label) in OUTSIDE:
            return "O", None
        match = self.style.fullmatch(str(label))
        if not match or (letter := match["letter"].upper()) not in self.letters:
            return "S", str(label)
        return "BIES"[self.letters.index(letter)], match["type"] or _NO_TYPE

    def entities(self, labels: Sequence[Any]) -> Iterator[tuple[str, int, int]]:
        """Yields the type, start and end of each entity, as seqeval finds them.

        By the rules of CoNLL's scorer, an I or E that continues nothing starts an entity. seqeval
        reads BILOU only strictly, so there an entity needs both its first letter and its last.

        >>> labels = ["B-city", "I-city", "O", "I-day", "B-day"]
        >>> list(scheme_of(labels).entities(labels))
        [('city', 0, 2), ('day', 3, 4), ('day', 4, 5)]
        """
        current, start, first, last = None, 0, "O", "O"
        for place, (letter, kind) in enumerate(map(self.parse, [*labels, None])):
            if not (last in "BI" and letter in "IE" and kind == current):
                is_whole = first in "BS" and last in "ES"
                if current is not None and (is_whole or self.letters != "BILU"):
                    yield current, start, place
                current, start, first = kind, place, letter
            last = letter


def scheme_of(labels: Iterable[Any]) -> Scheme | None:
    """Returns the scheme that all the labels follow. Numbers and parts of speech follow none."""
    inside = {str(label) for label in labels}.difference(OUTSIDE)
    for style in _STYLES:
        matches = [style.fullmatch(label) for label in inside]
        if matches and all(matches):
            used = {match["letter"].upper() for match in matches if match}
            for letters in _LETTERS:
                if used <= set(letters):
                    return Scheme(style, letters)
    return None
