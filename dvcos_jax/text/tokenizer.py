"""Splits texts into words and numbers them.

A text is first folded, which brings the several ways of writing one word to one plain form. Saved
models depend on all these rules. A changed rule is a new member of `Folding`, and a new format.
"""

import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum
from itertools import chain, count
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex
from scipy import sparse

from dvcos_jax.common.arrays import Strings
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.tables import COLUMN_BREAK
from dvcos_jax.runtime.resources import thread_map

Tokenizer = Callable[[str], Iterable[str]]
UNKNOWN, BREAK = -1, -2

# Scripts written without spaces give a token a character, so their n-grams stand in for words.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTER = rf"[\w--[{_UNSPACED}]]"
_TOKEN = regex.compile(rf"{_LETTER}+(?:'{_LETTER}+)*|\X", regex.VERSION1)
_ASCII_TOKEN = re.compile(r"\w+(?:'\w+)*|\S")  # the same rule, for ASCII alone
_BATCH = 4096  # texts that one thread cuts at a time
_GROUP_CHARACTERS = 1 << 27  # that are in memory together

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


class WordIds(NamedTuple):
    """Word ids of many texts, end to end. Text `i` is `ids[offsets[i]:offsets[i + 1]]`."""

    ids: np.ndarray
    offsets: np.ndarray


def tokenize(text: str, folding: Folding = Folding.PLAIN_FORMS) -> list[str]:
    """Splits a text into plain words, with their inner apostrophes, and single other symbols.

    >>> tokenize("Isn't it GREAT?<br />10/10")
    ["isn't", 'it', 'great', '?', '10', '/', '10']
    """
    return _split_words(fold(text, folding))


def words_by_column(text: str, tokenizer: Tokenizer | None, folding: Folding) -> list[list[str]]:
    """Returns the tokens that `encode` finds in each column of one text."""
    if tokenizer is None:
        return list(map(_split_words, fold(text, folding).split(COLUMN_BREAK)))
    return [list(_custom_tokens(tokenizer, column)) for column in text.split(COLUMN_BREAK)]


def encode(
    texts: Sequence[str],
    word_id: Callable[[str], int],
    tokenizer: Tokenizer | None = None,
    folding: Folding = Folding.PLAIN_FORMS,
) -> WordIds:
    """Applies `word_id` to each text's tokens. A `BREAK` stands between a text's columns."""
    groups = (_encode_group(group, word_id, tokenizer, folding) for group in _memory_groups(texts))
    ids, offsets = zip(*groups, strict=True)
    lengths = np.concatenate(list(map(np.diff, offsets)))
    return WordIds(np.concatenate(ids), np.append(0, np.cumsum(lengths, dtype=np.int64)))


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


def _split_words(plain: str) -> list[str]:
    if plain.isascii():
        return _ASCII_TOKEN.findall(plain)
    return [token for span in plain.split() for token in _TOKEN.findall(span)]


def _memory_groups(texts: Iterable[str]) -> Iterator[list[str]]:
    """Yields the texts in groups that fit in memory. Even no texts make one group."""
    group: list[str] = []
    size = 0
    for text in texts:
        if size > _GROUP_CHARACTERS:
            yield group
            group, size = [], 0
        group.append(text)
        size += len(text) + 1
    yield group


class _Spans(NamedTuple):
    """Texts as numbered spans, which are the pieces between white space. Some may be empty.

    Text `i` is the spans `numbers[offsets[i]:offsets[i + 1]]` of `distinct`, where `None` stands
    between two columns.
    """

    distinct: Sequence[str | None]
    numbers: np.ndarray
    offsets: np.ndarray


def _encode_group(
    texts: Sequence[str],
    word_id: Callable[[str], int],
    tokenizer: Tokenizer | None,
    folding: Folding,
) -> WordIds:
    # The spans are numbered first, so that Python's own code runs only on the distinct ones.
    spans = _split_spans(texts, folding) if tokenizer is None else _custom_spans(texts, tokenizer)
    ids = array("i")
    ends = array("q", [0])
    for span in spans.distinct:
        if span is None:
            ids.append(BREAK)
        elif tokenizer is not None or (span.isascii() and span.isalnum()):
            ids.append(word_id(span))
        else:
            ids.extend(map(word_id, _split_words(span)))
        ends.append(len(ids))
    # A sparse matrix serves as a ragged array here, from which SciPy gathers each span's ids.
    ragged = sparse.csr_array((ids, np.zeros(len(ids), np.int32), ends), shape=(len(ends) - 1, 1))
    found = ragged[spans.numbers]
    return WordIds(found.data, found.indptr[spans.offsets].astype(np.int64))


def _split_spans(texts: Sequence[str], folding: Folding) -> _Spans:
    """Cuts the folded texts at ASCII white space and numbers the pieces, in Arrow."""

    # Arrow's own conversions import pandas and refuse lone surrogates, so its buffers are shared.
    def cut(batch: Strings) -> tuple[pa.Array, np.ndarray]:
        buffers = [None, pa.py_buffer(batch.offsets), pa.py_buffer(batch.data)]
        array = pa.Array.from_buffers(pa.large_string(), len(batch.offsets) - 1, buffers)
        spans = pc.ascii_split_whitespace(array)
        return spans.values.dictionary_encode(), np.diff(np.from_dlpack(spans.offsets))

    batches = (
        Strings.of(
            fold(text, folding).replace(COLUMN_BREAK, f" {COLUMN_BREAK} ")
            for text in texts[start : start + _BATCH]
        )
        for start in range(0, max(len(texts), 1), _BATCH)
    )
    numbered, lengths = zip(*thread_map(cut, batches), strict=True)
    chunks = pa.chunked_array(numbered).unify_dictionaries().chunks
    encoded = chunks[0].dictionary.view(pa.large_binary()).to_pylist()
    distinct = (span.decode(errors="surrogatepass") for span in encoded)
    return _Spans(
        [None if span == COLUMN_BREAK else span for span in distinct],
        np.concatenate([np.from_dlpack(chunk.indices) for chunk in chunks]),
        np.append(0, np.cumsum(np.concatenate(lengths), dtype=np.int64)),
    )


def _custom_spans(texts: Sequence[str], tokenizer: Tokenizer) -> _Spans:
    """Makes a span of each of the user's tokens, and one of `None` between two columns."""

    def tokens_of(text: str) -> Iterable[str | None]:
        first, *others = (_custom_tokens(tokenizer, part) for part in text.split(COLUMN_BREAK))
        return chain(first, *(chain([None], tokens) for tokens in others))

    number: dict[str | None, int] = defaultdict(count().__next__)
    rows = [np.fromiter(map(number.__getitem__, tokens_of(text)), np.int32) for text in texts]
    numbers = np.concatenate([np.empty(0, np.int32), *rows])
    return _Spans(list(number), numbers, np.cumsum([0, *map(len, rows)]))


def _custom_tokens(tokenizer: Tokenizer, text: str) -> Iterator[str]:
    tokens = tokenizer(text)
    listed = isinstance(tokens, Iterable) and not isinstance(tokens, str)
    for token in tokens if listed else [None]:
        if not isinstance(token, str):
            raise DvcosError(
                f"`tokenizer` must give a list of strings, not {tokens!r:.60} for {text!r:.40}."
            )
        yield token
