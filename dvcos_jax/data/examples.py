"""Reads a task's examples: texts or pairs, each with its labels or its score."""

import math
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.data import cells, corpus
from dvcos_jax.data.cells import numbers_in_column, read_answers
from dvcos_jax.data.columns import Column, Layout, PairLayout, WordLayout
from dvcos_jax.data.formats.conll import documents
from dvcos_jax.data.holdout import units_of
from dvcos_jax.data.labels import LabelRules
from dvcos_jax.data.tables import ABSENT, COLUMN_BREAK, Row, as_text
from dvcos_jax.data.word_tags import (
    OUTSIDE,
    Words,
    require_sentences,
    scheme_of,
    tags_of_words,
    without_unlabelled,
)

ANY_SCORE = (-math.inf, math.inf)
_FEWEST_DOCUMENTS = 10  # for a tenth of the sentences to be whole documents


class Examples(NamedTuple):
    """Examples that all have a label, read by the rules for labels."""

    texts: list[Any]  # strings, or pairs of them
    labels: list[Any]


class Labelling(NamedTuple):
    """Says how labels are read.

    They are numbers within the range of `scores`, if there is one. Otherwise they are spelled as a
    model's `classes` are, or with none, as for training.
    """

    rules: LabelRules
    scores: Sequence[float] | None
    classes: Sequence[Any] | None
    by_word: bool


class GroupedExamples(NamedTuple):
    examples: Examples
    columns: dict[str, Any]  # see `Layout.remembered`
    groups: list[Any] | None


def read_examples(
    source: str,
    layout: Layout,
    scores: Sequence[float] | None = None,
    classes: Sequence[Any] | None = None,
) -> tuple[Examples, dict[str, Any]]:
    """Returns the rows that have a label, and the columns to remember.

    A `PairLayout` gives pairs. A row's label is a tuple for a `WordLayout`, and for a layout that
    is `tagged`. `scores` and `classes` are as in `Labelling`.
    """
    return read_grouped_examples(source, layout, scores, classes)[:2]


def read_grouped_examples(
    source: str,
    layout: Layout,
    scores: Sequence[float] | None = None,
    classes: Sequence[Any] | None = None,
) -> GroupedExamples:
    """Does what `read_examples` does, and returns the cells of the layout's `group` too.

    With no `group`, sentences whose words have labels are grouped by their documents.
    """
    layout = replace(layout, tagged=bool(layout.tagged), numeric=scores is not None)
    table, rows = corpus.all_rows(source, layout)
    by_word = isinstance(layout, WordLayout)
    if by_word:  # Naming the column spares the advice to join others to it, which words cannot be.
        layout = replace(layout, text=[table.header[cells.text_places(table, layout)[0]]])
    text_places, label_places = corpus.text_and_label_places(source, table, rows, layout)
    if len(label_places) > 1 and not layout.tagged:
        raise DvcosError("This task takes one column of labels. Name it with --label.")
    texts = parted(corpus.read_texts(source, table, rows, layout), layout)
    places = [row.where for row in rows]

    labels: list[Any]
    answers = None
    of_numbers: dict[str, Any] = {}
    if by_word:
        given = [cells.cell(row, label_places[0]) for row in rows]
        tags = tags_of_words(source, texts, [None if x is ABSENT else x for x in given], places)
        labels = [row and [as_text(tag).strip() or None for tag in row] for row in tags]
        texts = [text if isinstance(text, Words) else " ".join(text.split()) for text in texts]
    elif scores is not None:
        labels, of_numbers = numbers_in_column(table, rows, label_places[0], layout, scores)
    else:
        answers = read_answers(table, rows, label_places, layout)
        labels = answers.rows if answers.tagged else list(map(_one_label, rows, answers.rows))
    labelling = Labelling(LabelRules.of(layout), scores, classes, by_word)
    examples, kept = labelled_examples(source, texts, labels, places, labelling)

    rows = [rows[number] for number in kept]
    if isinstance(layout, PairLayout):
        halves = [bool(first.strip()) != bool(second.strip()) for first, second in examples.texts]
        corpus.warn_of_rows(source, rows, halves, "lack one of their two texts")
    columns = corpus.to_remember(table, text_places, label_places, answers, layout) | of_numbers
    if table.format == "conll":  # Its columns have their numbers, whatever `header` says.
        columns["numbered"] = False
    groups = None
    if layout.group:
        at = Column("group", layout.group).place(table.header, table.where)
        groups = [_group(row, at, table.header) for row in rows]
    elif by_word and len(set(found := documents(table.header, rows))) >= _FEWEST_DOCUMENTS:
        groups = _without_shared(found, examples.texts)  # A document repeats its names.
    return GroupedExamples(examples, columns, groups)


def labelled_examples(
    source: str, texts: list[Any], labels: list[Any], places: Sequence[str], labelling: Labelling
) -> tuple[Examples, list[int]]:
    """Applies the rules for labels, and returns the examples that have one, with their numbers.

    Examples from files and from Python both pass through here. `places` says where each is.
    """
    rules, scores, classes, by_word = labelling
    if by_word:
        _refuse_blanks_for_outside(labels, places, rules)
    if scores is not None:
        _require_within(labels, places, scores)
    elif classes is None:
        labels = rules.for_training(labels, source, by_word)
    else:
        labels = rules.for_scoring(labels, classes, by_word)

    kept = [number for number, label in enumerate(labels) if label is not None]
    if not kept:
        raise DvcosError(f"{source}: no row has a label. Check which column holds the labels.")
    if len(kept) < len(labels):
        first = places[labels.index(None)].removeprefix(f"{source}, ")
        count = f"{len(labels) - len(kept):,} of {len(labels):,}"
        message = f"{source}: {count} rows have no label and are skipped, first at {first}."
        warnings.warn(message, DvcosWarning, stacklevel=3)
    texts, labels = ([column[number] for number in kept] for column in (texts, labels))
    if by_word:
        require_sentences(source, texts)
        found = map(without_unlabelled, texts, labels, (places[number] for number in kept))
        texts, labels = map(list, zip(*found, strict=True))
        if not rules.exact_labels:
            labels = _with_one_outside(labels, classes)
    return Examples(texts, labels), kept


def parted(texts: list[str], layout: Layout) -> list[Any]:
    """Splits each text of a `PairLayout` back into the two that the reader joined."""
    if isinstance(layout, PairLayout):
        return [tuple(text.split(COLUMN_BREAK)) for text in texts]
    return texts


def _one_label(row: Row, tags: tuple[str, ...] | None) -> str | None:
    if tags and len(tags) > 1:
        raise DvcosError(
            f"{row.where}: the row has {len(tags)} labels, and this task takes one. Keep one, or "
            f"train a task whose kind is multilabel."
        )
    return tags[0] if tags else None


def _group(row: Row, place: int, header: list[str]) -> str | None:
    """Returns a row's group. A sentence that had a row for each word has it in its first."""
    value = cells.cell(row, place)
    if isinstance(value, list) and len({*value[1:]} - {"", *value[:1]}) == 0:
        value = value[0] if value else None
    return cells.one_value(value, row.where, header[place]) or None


def _without_shared(names: list[str | None], texts: list[str]) -> list[str | None]:
    """Gives no group to a sentence that several documents hold, or it would tie them together."""
    units = units_of(texts).tolist()
    holders = Counter(unit for unit, _ in set(zip(units, names, strict=True)))
    return [name if holders[unit] == 1 else None for unit, name in zip(units, names, strict=True)]


def _require_within(labels: list[Any], places: Sequence[str], scores: Sequence[float]) -> None:
    for score, place in zip(labels, places, strict=True):
        if score is not None and not scores[0] <= score <= scores[1]:
            raise DvcosError(
                f"{place}: the score {as_text(score)} is outside the task's range, {scores[0]:g} "
                f"to {scores[1]:g}. Correct the score, or the range. If it means no label, set "
                f"`missing_label={as_text(score)!r}`."
            )


def _refuse_blanks_for_outside(rows: list[Any], places: Sequence[str], rules: LabelRules) -> None:
    """Refuses words' labels that are mostly blank and never O, as people leave the O out."""
    texts = [list(map(as_text, row or ())) for row in rows]
    partly = {number: tags for number, tags in enumerate(texts) if any(tags)}
    counts = Counter(chain.from_iterable(partly.values()))
    if 2 * counts[""] > counts.total() and not (counts.keys() & OUTSIDE or rules.is_marked("")):
        first = next(number for number, tags in partly.items() if "" in tags)
        raise DvcosError(
            f"{places[first]}: most words have an empty label. If those are outside every entity, "
            f"label them O. If their labels are unknown, set `missing_label=''`."
        )


def _with_one_outside(rows: list[tuple[Any, ...]], classes: Sequence[Any] | None) -> list[Any]:
    """Spells the label of the words outside every entity in one way, where 0 and O both occur."""
    counts = Counter(chain.from_iterable(rows))
    spellings = [label for label in classes or counts if label in OUTSIDE]
    if not (spellings and scheme_of(classes or counts)):
        return rows
    outside = max(spellings, key=counts.__getitem__)
    return [tuple(outside if label in OUTSIDE else label for label in row) for row in rows]
