"""A label for each word: a text's words, their tags from lists or spans, and the tagging schemes.

A text's words are the pieces between its white space, unless it was given as a list of words.
"""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.data.tables import as_text, is_missing, parse_list

_Span = tuple[int, int, str]
_SPAN_KEYS = (("start", "start_offset"), ("end", "end_offset"), ("label", "labels", "type"))
_WRITTEN_SPANS = re.compile(r"\s*\[\s*[\[({]")
_MOST_MISFITS = 0.05  # the share of the spans that may fit no words
_FEWEST_LONE_WORDS = 10  # So many texts of one word each, and no others, are a sentence cut up.
OUTSIDE = ("O", "o", "0")
_STYLES = (
    re.compile(r"(?P<letter>[A-Za-z])(?:[-_](?P<type>.+))?"),  # B-LOC, b_loc, or a bare B
    re.compile(r"(?:(?P<type>.+)[-_])?(?P<letter>[A-Za-z])"),  # LOC-B
)
# Each scheme's letters for an entity's beginning, its inside, its end, and an entity of one word.
# The first also covers IOB1, IOB2, IOE1, IOE2 and IO, which use only some of its letters.
_LETTERS = ("BIES", "BILU", "BMES", "BMEW")
_NO_TYPE = "_"


class Words(str):
    """A text whose white space does not tell its words, or which of them have a label."""

    words: Sequence[str]
    labelled: Sequence[int]  # the numbers of the words that are trained on, scored or predicted


def join_words(words: Sequence[str], labelled: Sequence[int] | None = None) -> str:
    """Makes one text of some words, which may be blank or hold spaces."""
    text = " ".join(words)
    labelled = range(len(words)) if labelled is None else labelled
    if text.split() == list(words) and len(labelled) == len(words):
        return text
    text = Words(text)
    text.words, text.labelled = words, labelled
    return text


def words_of(text: str) -> Sequence[str]:
    return text.words if isinstance(text, Words) else text.split()


def labelled_words(text: str) -> Sequence[int]:
    """Returns the numbers of the words that have a label, or are to get one."""
    return text.labelled if isinstance(text, Words) else range(len(text.split()))


def cell_words(cell: Any, where: str) -> str:
    """Returns the text of a file's cell, which holds a string or a list of words."""
    items = parse_list(cell)
    if any(isinstance(item, list | dict | bytes) for item in items or [cell] if item != []):
        raise DvcosError(
            f"{where}: {cell!r:.40} is no text and no list of words. Convert it, or name another "
            f"column with `text`."
        )
    return as_text(cell) if items is None else join_words([as_text(item).strip() for item in items])


def tags_of_words(
    source: str, texts: Sequence[str], labels: Sequence[Any], locations: Sequence[str]
) -> list[list[Any] | None]:
    """Returns a list of tags for each text, or None where it has no labels.

    Each text's `labels` are a list of tags, a string of them between spaces, or a list of spans of
    characters. `locations` says where each text is, for messages.
    """
    lists = list(map(_as_list, labels, locations))
    if any(np.iterable(item) and not isinstance(item, str) for row in lists for item in row or ()):
        return _tags_of_spans(source, texts, lists, locations)
    return [row or None for row in lists]


def drop_unlabelled_words(
    text: str, tags: Sequence[Any], where: str
) -> tuple[str, tuple[Any, ...]]:
    """Leaves out the tags that are None, and returns a text that knows whose those were."""
    numbers = labelled_words(text)
    if len(tags) != len(numbers):
        raise DvcosError(
            f"{where}: the text has {len(numbers)} words, and {len(tags)} labels. Give each word "
            f"between spaces one label, as in B-city I-city O."
        )
    kept = {number: tag for number, tag in zip(numbers, tags, strict=True) if tag is not None}
    if len(kept) < len(numbers):
        text = join_words(words_of(text), list(kept))
    return text, tuple(kept.values())


def require_sentences(source: str, texts: Sequence[str]) -> None:
    """Refuses texts that are each one word, since a word would be learnt and scored alone."""
    if len(texts) >= _FEWEST_LONE_WORDS and all(len(words_of(text)) <= 1 for text in texts):
        raise DvcosError(
            f"{source}: every text is one word, so no word has a context. Give each sentence as a "
            f"list of words. In a file with a word on each row, put an empty row between the "
            f"sentences, or number them in a column called sentence_id."
        )


def _as_list(labels: Any, where: str) -> list[Any] | None:
    if is_missing(labels):
        return None
    if isinstance(labels, str):
        if _WRITTEN_SPANS.match(labels):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError):
                return list(ast.literal_eval(labels.strip()))
        items = parse_list(labels)
        return (labels.split() or None) if items is None else items
    if isinstance(labels, Mapping | bytes):
        raise DvcosError(
            f"{where}: the labels are {labels!r:.40}. Give a list with a label for each word, or a "
            f"list of spans."
        )
    return list(labels) if np.iterable(labels) else [labels]


def _tags_of_spans(
    source: str, texts: Sequence[str], rows: list[list[Any] | None], locations: Sequence[str]
) -> list[list[Any] | None]:
    """Turns spans into IOB2 tags. A text with no spans has no entities."""
    found: list[list[Any] | None] = []
    misfits = []
    for text, row, where in zip(texts, rows, locations, strict=True):
        if row is None:
            found.append(None)
            continue
        tags, unfit = _tags_within(text, [_span(item, text, where) for item in row])
        found.append(tags)
        misfits += [(where, text[start:end]) for start, end, _ in unfit]
    if misfits:
        total = sum(len(row or ()) for row in rows)
        where, piece = misfits[0]
        fault = (
            f"{source}: {len(misfits):,} of {total:,} spans cut a word or share one, first "
            f"{piece!r:.40} at {where.removeprefix(f'{source}, ')}."
        )
        if len(misfits) > _MOST_MISFITS * total:
            raise DvcosError(
                f"{fault} Count characters from 0, end each span after its last character, and let "
                f"no spans overlap. For a language without spaces, give lists of words and tags."
            )
        warnings.warn(f"{fault} Those words have no label.", DvcosWarning, stacklevel=2)
    return found


def _tags_within(text: str, spans: list[_Span]) -> tuple[list[Any], list[_Span]]:
    """Returns each word's tag, and the spans that tags cannot express, whose words get None.

    A word belongs to the span that it touches, so that `(Oslo),` and `Oslo's` are labelled whole.
    """
    starts, ends = np.array([word.span() for word in re.finditer(r"\S+", text)]).reshape(-1, 2).T
    touched = {
        span: range(ends.searchsorted(span[0], "right"), starts.searchsorted(span[1]))
        for span in spans
    }
    claims = np.bincount([word for words in touched.values() for word in words], minlength=1)
    tags: list[Any] = ["O"] * len(starts)
    misfits = []
    for (start, end, kind), words in touched.items():
        cuts = any(len(two := text[at - 1 : at + 1]) == 2 and two.isalnum() for at in (start, end))
        fits = bool(words) and not cuts and claims[words].max() == 1
        for word in words:
            tags[word] = f"{'B' if word == words[0] else 'I'}-{kind}" if fits else None
        if not fits:
            misfits.append((start, end, kind))
    return tags, misfits


def _span(item: Any, text: str, where: str) -> _Span:
    """Reads `[start, end, type]`, or an object with those, as tools for annotation write them."""
    parts = item
    if isinstance(item, Mapping):
        parts = [next((item[key] for key in keys if key in item), None) for keys in _SPAN_KEYS]
    match list(parts) if np.iterable(parts) else None:
        case [Integral() as start, Integral() as end, str(kind) | [str(kind)]] if kind.strip():
            if 0 <= int(start) < int(end) <= len(text):
                return int(start), int(end), kind.strip()
    raise DvcosError(
        f"{where}: {item!r:.60} is no span of the text's {len(text):,} characters. Write each as "
        f'[start, end, type], as in [0, 4, "LOC"].'
    )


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
        for index, (letter, kind) in enumerate(map(self.parse, [*labels, None])):
            if not (last in "BI" and letter in "IE" and kind == current):
                is_whole = first in "BS" and last in "ES"
                if current is not None and (is_whole or self.letters != "BILU"):
                    yield current, start, index
                current, start, first = kind, index, letter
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
