"""Reads a task's examples: texts or pairs, each with its labels or its score."""

import math
import re
from dataclasses import replace
from typing import Any, NamedTuple

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data import doubts, sources
from dvcos_jax.data.cells import words_in
from dvcos_jax.data.label_cells import Answer, Answers, read_answers
from dvcos_jax.data.layout import Layout, PairLayout, WordLayout
from dvcos_jax.data.records import COLUMN_BREAK, Row, Table

ANY_SCORE = (-math.inf, math.inf)
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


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
        mark = "," if _has_decimal_commas(labels, table.separator) else "."
        labels = [_score(row, text, mark, scores) for row, text in zip(kept, labels, strict=True)]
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


def _has_decimal_commas(scores: list[str], separator: str | None) -> bool:
    """Whether the commas in a column of scores can only be decimal commas.

    Alone, 1,250 could be either. A spreadsheet puts semicolons between fields just where the comma
    is decimal, so those settle it too.
    """
    with_comma = list(filter(_DECIMAL_COMMA.fullmatch, scores))
    if not with_comma or any("." in score for score in scores):
        return False
    return separator == ";" or not all(map(_THOUSANDS.fullmatch, with_comma))


def _score(row: Row, text: str, decimal_mark: str, scores: tuple[float, float]) -> float:
    """Parses a row's score, and refuses one that is no number or is outside the range `scores`."""
    try:
        score = float(text.replace(decimal_mark, "."))
    except ValueError:
        score = math.nan
    if not math.isfinite(score):
        raise DvcosError(
            f"{row.where}: the score {text!r:.40} is not a number. Write every score with one "
            f"decimal mark and no thousands, as in 1250.5, or name another column with --label."
        )
    if not scores[0] <= score <= scores[1]:
        raise DvcosError(
            f"{row.where}: the score {text} is outside the task's range, {scores[0]:g} to "
            f"{scores[1]:g}. Correct the score, or the range."
        )
    return score
