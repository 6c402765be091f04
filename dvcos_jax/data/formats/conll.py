"""Reads files that have a word on each row, CoNLL's among them, with one row for each sentence.

Each cell of such a row is a list, with an item for each word.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice, pairwise, zip_longest
from typing import NamedTuple

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.columns import Column, Layout
from dvcos_jax.data.files import File
from dvcos_jax.data.formats import delimited
from dvcos_jax.data.formats.header import HEADER_WITHIN, cell_texts, numbered_header, take_through
from dvcos_jax.data.tables import Gaps, Row, Table, as_text, parse_list
from dvcos_jax.data.word_tags import OUTSIDE, scheme_of

_CONLL_SUFFIXES = (".conll", ".conllu", ".iob", ".iob2", ".bio")
_OTHER_SUFFIXES = re.compile(r"\.(csv|xls.?|ods|(nd)?jsonl?|parquet|pq)")
_SENTENCE_COLUMNS = (
    "sentence",
    *(f"{name} {end}" for name in ("sentence", "sent") for end in ("id", "idx", "#", "number")),
)
_DOCUMENT_COLUMNS = ("document id", "doc id")
_NEW_DOCUMENT = "-DOCSTART-"
_SAMPLE = 1000  # rows that show how a file is laid out
_MOST = 0.9
_SHORTEST_SENTENCES = 3  # words on average, for blank lines to show that a file has sentences
_CONLLU_WIDTH = 10
_NO_WORD = re.compile(r"\d+[-.]\d+")  # CoNLL-U's number for a contraction, or for an omitted word
_QUOTED = re.compile(r'"((?:[^"]|"")*""(?:[^"]|"")*)"')  # as pandas writes a word with a quote

_Word = Row | tuple[()] | None  # None ends a sentence, and () a document too.


class _Sentence(Row):
    document: int  # how many have ended before it


def read(file: File, layout: Layout, read_table: Callable[[File, Layout], Table]) -> Table:
    """Reads CoNLL's lines, or else the table that `read_table` finds, with a sentence a row."""
    is_conll = layout.format == "conll" or (not layout.format and file.suffix in _CONLL_SUFFIXES)
    may_be = not (file.live or layout.format or _OTHER_SUFFIXES.fullmatch(file.suffix))
    if (is_conll or may_be) and layout.separator in (None, "\t", " "):
        lines = file.lines(layout.encoding)
        early = list(islice(lines, _SAMPLE))
        fields = _detect_fields(early)
        if is_conll or (fields.look_like_conll(early) and not _is_table(early, fields, layout)):
            return _join_sentences(*_read_conll(file.name, early, lines, fields, layout), layout)
    return _join_if_words(read_table(file, layout), layout, file.prompt)


def document_names(header: list[str], rows: list[Row]) -> list[str | None]:
    """Names each sentence's document, by a column or else by the lines that start documents."""
    for name in _DOCUMENT_COLUMNS:
        for index in Column("id", name).matches(header):
            last = None
            return [last := _cell_text(row, index) or last for row in rows]
    return [str(row.document) if isinstance(row, _Sentence) else None for row in rows]


def _rows(words: Iterable[_Word]) -> Iterator[Row]:
    return (word for word in words if isinstance(word, Row))


def _join_if_words(table: Table, layout: Layout, prompt: bool) -> Table:
    """Joins a table's rows if each is a word, and something marks the sentences."""
    texts, labels = layout.text_matches(table.header), layout.label_matches(table.header)
    if table.fixed or len(texts) != 1:
        return table
    # A pipe of texts gets its answers at once, though the first is a single word.
    names_words = table.header[texts[0]].lower().startswith(("word", "token"))
    if prompt and layout.header and not names_words:
        return table
    words = _with_gaps(table)
    first = take_through(words, bool)
    if first and (not prompt or _is_one_word(first[-1], texts[0])):
        first += islice(words, _SAMPLE)
    sample = list(_rows(first))
    by_word = sum(_is_one_word(row, texts[0]) for row in sample) > _MOST * len(sample)
    by_word &= all(_is_one_word(row, index) for index in labels[:1] for row in sample)
    if by_word and (None in first or _numbering_columns(table.header, sample, layout)):
        return _join_sentences(table, chain(first, words), layout)
    return replace(table, rows=_rows(chain(first, words)))


class _Fields(NamedTuple):
    """Says how the lines of a file split into fields."""

    tabs: bool  # or else spaces
    width: int
    tags: Counter[str]  # the last fields of the early lines

    def split(self, line: str) -> list[str]:
        if not self.tabs:
            return re.findall(r"[^ \r\n]+", line)
        cells = line.rstrip("\r\n").split("\t")
        if not "".join(cells[self.width :]).strip():
            del cells[self.width :]
        return [m[1].replace('""', '"') if (m := _QUOTED.fullmatch(c)) else c for c in cells]

    def is_comment(self, line: str, within_sentence: bool) -> bool:
        """Whether a line is a comment, and not a word such as # or #Oslo."""
        if not line.startswith("#"):
            return False
        cells = self.split(line)
        if len(cells) != self.width:
            return True
        return not (self.tabs or within_sentence or self.width == 1 or self.is_tag(cells[-1]))

    def is_tag(self, cell: str) -> bool:
        return cell in self.tags or bool(scheme_of([cell]))

    def look_like_conll(self, early: list[str]) -> bool:
        """Whether lines of a few fields end in an entity's tags, or stand in blocks."""
        rows = [self.split(line) for line in early if _is_plain(line)]
        if len(rows) < 2 or sum(len(row) == self.width for row in rows) <= _MOST * len(rows):
            return False
        if any(len(tag.split()) > 1 for tag in self.tags):
            return False
        tags = [row[-1].strip() for row in rows[1:]]  # The first may be a header.
        if self.width > 1 and scheme_of(tags) and not set(tags).isdisjoint(OUTSIDE):
            return True
        breaks = sum(not a.strip() and bool(b.strip()) for a, b in pairwise(early))
        lone = sum(len(row[0].split()) <= 1 for row in rows) > _MOST * len(rows)
        return lone and 0 < breaks < len(rows) // _SHORTEST_SENTENCES


def _is_plain(line: str) -> bool:
    """Whether a line is surely a word's, or the header."""
    return bool(line.strip()) and not line.startswith(("#", _NEW_DOCUMENT))


def _is_table(early: list[str], fields: _Fields, layout: Layout) -> bool:
    """Whether the lines have quoted labels, a title, or other separators, as CoNLL's never do."""
    if all(len(tag) > 1 and tag[0] == tag[-1] == '"' for tag in fields.tags):
        return True
    if fields.width == 1 and delimited.evident_separator(early):
        return True
    top = fields.split(next(filter(_is_plain, early)))
    return delimited.has_header(early[:HEADER_WITHIN], layout) and not layout.count_roles(top)


def _detect_fields(early: list[str]) -> _Fields:
    lines = [line.rstrip() for line in early if _is_plain(line)]
    tabs = 2 * sum("\t" in line for line in lines) > len(lines)
    rows = [line.split("\t") if tabs else re.findall("[^ ]+", line) for line in lines]
    width = max(Counter(map(len, rows)).most_common(1), default=(1, 0))[0]
    return _Fields(tabs, width, Counter(row[-1].strip() for row in rows if len(row) == width))


def _read_conll(
    name: str, early: list[str], later: Iterator[str], fields: _Fields, layout: Layout
) -> tuple[Table, Iterator[_Word]]:
    """Returns a table that has only its header, and the words."""
    words = _conll_words(name, chain(early, later), fields)
    first = list(islice(words, _SAMPLE))
    sample = list(_rows(first))
    if not sample:
        raise DvcosError(f"{name} has no words. Give it a word and its label on each line.")
    top = cell_texts(sample[0].cells)
    others = fields.tags - Counter(top[-1:])
    # A header names a column that we look for, or ends in the only field that is no tag.
    names_ours = layout.count_roles(top) and (len(top) > 1 or top[0].islower())
    is_no_tag = scheme_of(others) and not scheme_of(fields.tags)
    header = numbered_header(fields.width)
    if layout.header and top[-1] not in others and (names_ours or is_no_tag):
        header = top
        first.remove(sample.pop(0))
    if not (header is top and names_ours):
        _name_columns(header, sample, layout)
    return Table("conll", name, header, iter(())), chain(first, words)


def _conll_words(name: str, lines: Iterable[str], fields: _Fields) -> Iterator[_Word]:
    word: _Word = None
    for number, line in enumerate(lines, 1):
        if line.startswith((_NEW_DOCUMENT, "# newdoc")):
            yield (word := ())
        elif not line.strip():
            yield (word := None)
        elif not fields.is_comment(line, bool(word)):
            word = Row(f"{name}, line {number}", fields.split(line))
            if len(word.cells) != fields.width:
                raise DvcosError(
                    f"{word.where}: the line has {len(word.cells)} fields, and most have "
                    f"{fields.width}. Give each word a line with all its fields, and put tabs "
                    f"between them if a word holds a space."
                )
            if not (fields.width == _CONLLU_WIDTH and _NO_WORD.fullmatch(word.cells[0])):
                yield word


def _name_columns(header: list[str], sample: list[Row], layout: Layout) -> None:
    """Gives usual names to the columns of the words and the labels, unless the user chose others.

    The words come first, or after their own numbers. The labels come last, except in CoNLL-U.
    """
    width = len(header)
    counted = width > 1 and all(row.cells[0].isdecimal() for row in sample)
    word, label = int(counted), 3 if counted and width == _CONLLU_WIDTH else width - 1
    has_text, has_label = layout.text_matches(header), layout.label_matches(header)
    if not has_label and label not in (word, *has_text):
        header[label] = "labels"
    if not has_text and word not in has_label:
        header[word] = "tokens"


def _with_gaps(table: Table) -> Iterator[_Word]:
    """Yields a table's rows, and None where its reader has passed over an empty one."""
    gaps = 0
    for row in table.rows:
        if table.gaps.count > gaps:
            gaps = table.gaps.count
            yield None
        yield row


def _is_one_word(row: _Word, index: int) -> bool:
    cell = row.cell(index) if row else None
    return parse_list(cell) is None and len(as_text(cell).split()) <= 1


def _numbering_columns(
    header: list[str],
    sample: list[Row],
    layout: Layout,
    names: Iterable[str] = (*_SENTENCE_COLUMNS, *_DOCUMENT_COLUMNS, "id"),
) -> list[int]:
    """Returns the indices of the columns that number the sentences, or their documents.

    In those, the next word often has the same cell, or an empty one.
    """
    named = {index for name in names for index in Column("id", name).matches(header)}
    named.difference_update(layout.text_matches(header))

    def repeats(index: int) -> bool:
        cells = [_cell_text(row, index) for row in sample]
        return any(cells) and 2 * sum(b in (a, "") for a, b in pairwise(cells)) >= len(cells)

    return sorted(filter(repeats, named))


def _cell_text(row: Row, index: int) -> str:
    return as_text(row.cell(index)).strip()


def _join_sentences(table: Table, words: Iterator[_Word], layout: Layout) -> Table:
    """Joins the rows of each sentence. It ends at a gap, unless the sentences have numbers."""
    first = list(islice(words, _SAMPLE))
    sample = list(_rows(first))
    numbering = _numbering_columns(table.header, sample, layout)
    words = chain(first, words)
    if _numbering_columns(table.header, sample, layout, _SENTENCE_COLUMNS):
        words = (word for word in words if word is not None)

    def sentence(rows: list[Row], document: int) -> Row:
        columns = map(cell_texts, zip_longest(*(row.cells for row in rows)))
        cells = [cells[0] if at in numbering else cells for at, cells in enumerate(columns)]
        found = _Sentence(rows[0].where, cells)
        found.document = document
        return found

    def sentences() -> Iterator[Row]:
        held: list[Row] = []
        numbers, document = dict.fromkeys(numbering, ""), 0
        for word in chain(words, [None]):
            if word and _NEW_DOCUMENT in word.cells:
                word = ()
            before = numbers
            if word:
                numbers = {at: _cell_text(word, at) or number for at, number in before.items()}
            if held and (not word or numbers != before):
                yield sentence(held, document)
                held = []
            document += word == ()
            if word:
                held.append(word)

    return replace(table, rows=sentences(), gaps=Gaps())
