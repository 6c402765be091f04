"""Reads a task's examples: texts or pairs, each with its labels or its score."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data import doubts, sources
from dvcos_jax.data.cells import words_in
from dvcos_jax.data.label_cells import Answer, Answers, read_answers
from dvcos_jax.data.layout import Layout, PairLayout, WordLayout
from dvcos_jax.data.numeric import read_numbers
from dvcos_jax.data.records import COLUMN_BREAK, Row, Table

ANY_SCORE = (-math.inf, math.inf)


class Examples(NamedTuple):
    texts: list[Any]  # strings, or pairs of them
    labels: list[Any]


def read_examples(
    source: str, layout: Layout, scores: tuple[float, float] | None = None
) -> tuple[Examples, dict[str, Any]]:
    """Returns the rows that have a label, and the columns to remember (see `Layout.remembered`).

    A `PairLayout` gives pairs. With a range of `scores`, the labels are numbers within it. A row's
    label is a tuple for a `WordLayout`, and for a layout that is `tagged`.
    """
    layout = replace(layout, tagged=bool(layout.tagged))
    table, rows = sources.all_rows(source, layout)
    text_places, label_places = sources.text_and_label_places(source, table, rows, layout)
    if len(label_places) > 1 and not layout.tagged:
        raise DvcosError("This task takes one column of labels. Name it with --label.")
    if isinstance(layout, WordLayout):
        answers = _labels_of_words(table, rows, text_places[0], label_places[0], layout)
    else:
        answers = read_answers(table, rows, label_places, layout)
    kept = [row for row, tags in zip(rows, answers.rows, strict=True) if tags is not None]
    if not kept:
        raise DvcosError(f"{source}: no row has a label. Name the labels' column with --label.")
    labels: list[Any] = [tags for tags in answers.rows if tags is not None]
    if not answers.tagged:
        labels = list(map(_one_label, kept, labels))
    if scores is not None:
        numbers = read_numbers(kept, labels, table.separator)
        for row, text, number in zip(kept, labels, numbers, strict=True):
            _require_within(row, text, number, scores)
        labels = numbers
    elif not answers.tagged:
        doubts.warn_of_doubtful_labels(source, labels, doubts.IN_A_TASKS_FILE)
    unlabelled = [tags is None for tags in answers.rows]
    sources.warn_of_rows(source, rows, unlabelled, "have no label and are skipped")
    texts = parted(sources.read_texts(source, table, kept, layout), layout)
    if isinstance(layout, PairLayout):
        halves = [bool(first.strip()) != bool(second.strip()) for first, second in texts]
        sources.warn_of_rows(source, kept, halves, "lack one of their two texts")
    remembered = sources.to_remember(table, text_places, label_places, answers, layout)
    return Examples(texts, labels), remembered


def parted(texts: list[str], layout: Layout) -> list[Any]:
    """Splits each text of a `PairLayout` back into the two that the reader joined."""
    if isinstance(layout, PairLayout):
        return [tuple(text.split(COLUMN_BREAK)) for text in texts]
    return texts


def _labels_of_words(
    table: Table, rows: list[Row], text_place: int, label_place: int, layout: Layout
) -> Answers:
    answers: list[Answer] = []
    for row in rows:
        words, labels = (words_in(row, place, table.header) for place in (text_place, label_place))
        if not labels or " ".join(labels) in layout.missing_labels():
            answers.append(None)
        elif len(labels) == len(words):
            answers.append(tuple(labels))
        else:
            raise DvcosError(
                f"{row.where}: the text has {len(words)} words, and {len(labels)} labels. Give "
                f"each word between spaces one label, as in B-city I-city O."
            )
    return Answers(answers, tagged=True, typed=False)


def _one_label(row: Row, tags: tuple[str, ...]) -> str:
    if len(tags) > 1:
        raise DvcosError(
            f"{row.where}: the row has {len(tags)} labels, and this task takes one. Keep one, or "
            f"train a task whose kind is multilabel."
        )
    return tags[0]


def _require_within(row: Row, text: str, score: float, scores: tuple[float, float]) -> None:
    if not scores[0] <= score <= scores[1]:
        raise DvcosError(
            f"{row.where}: the score {text} is outside the task's range, {scores[0]:g} to "
            f"{scores[1]:g}. Correct the score, or the range."
        )
