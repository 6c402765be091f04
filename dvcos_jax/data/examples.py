"""Reads a task's examples, from a file or from Python: texts, pairs or words, with labels.

The `layout` says what an example is. A `PairLayout` has pairs of texts, a `WordLayout` a tuple
with a label for each word, and a `tagged` one a tuple of tags. The labels are numbers within the
range of `scores`, if there is one. Otherwise they are spelled as a model's `classes` are, or with
none, as for training.
"""

import math
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence, Set
from dataclasses import replace
from itertools import chain, compress
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from dvcos_jax.common.errors import DvcosError, DvcosWarning, listed
from dvcos_jax.data.arguments import (
    as_column,
    as_text_rows,
    as_texts,
    column_names,
    remembered_columns,
)
from dvcos_jax.data.cells import read_groups, text_indices
from dvcos_jax.data.columns import Layout, PairLayout, TextOrPairLayout, WordLayout
from dvcos_jax.data.corpus import read_labels, read_source, warn_of_rows
from dvcos_jax.data.formats.conll import document_names
from dvcos_jax.data.holdout import units_of
from dvcos_jax.data.labels import LabelRules, distinct_labels
from dvcos_jax.data.numeric import parse_numbers
from dvcos_jax.data.soft_labels import SoftLabel, as_soft_labels
from dvcos_jax.data.tables import as_text, is_missing
from dvcos_jax.data.word_tags import (
    OUTSIDE,
    Words,
    drop_unlabelled_words,
    join_words,
    require_sentences,
    scheme_of,
    tags_of_words,
)

ANY_SCORE = (-math.inf, math.inf)
_FEWEST_DOCUMENTS = 10  # for a tenth of the sentences to be whole documents


class Examples(NamedTuple):
    """Examples that all have a label, read by the rules for labels."""

    texts: list[Any]  # strings, or pairs of them
    labels: list[Any]

    def take(self, rows: Iterable[int]) -> "Examples":
        """Returns the examples with these numbers."""
        rows = list(rows)
        return Examples([self.texts[i] for i in rows], [self.labels[i] for i in rows])


class GroupedExamples(NamedTuple):
    """Examples, with what a model must remember of them, and the groups that stay together."""

    examples: Examples
    columns: dict[str, Any]  # see `Layout.remembered`
    groups: list[Any] | None


def read_examples(
    source: str,
    layout: Layout,
    scores: Sequence[float] | None = None,
    classes: Sequence[Any] | None = None,
) -> GroupedExamples:
    """Reads the rows of a file that have a label.

    With no `group` in the layout, sentences whose words have labels are grouped by their documents.
    """
    layout = replace(layout, tagged=bool(layout.tagged), numeric=scores is not None)
    by_word = isinstance(layout, WordLayout)
    found = read_source(source, layout, keep_cells=True)
    labels, columns = read_labels(found, layout, scores, strict=True)
    found.warn_of_blanks()
    _, table, rows, texts = found
    if by_word:
        texts = [text if isinstance(text, Words) else " ".join(text.split()) for text in texts]
    typed, locations = Examples(list(texts), labels), [row.where for row in rows]
    examples, kept = _apply_rules(source, typed, locations, layout, scores, classes)

    rows = [rows[number] for number in kept]
    if isinstance(examples.texts[0], tuple):
        halves = [bool(first.strip()) != bool(second.strip()) for first, second in examples.texts]
        warn_of_rows(source, rows, halves, "lack one of their two texts")
    if table.format == "conll":  # Its columns have their numbers, whatever `header` says.
        columns["numbered"] = False
    groups = None
    if layout.group:
        groups = read_groups(table, rows, layout.group)
    elif by_word and len(set(names := document_names(table.header, rows))) >= _FEWEST_DOCUMENTS:
        groups = _without_shared(names, examples.texts)  # A document repeats its entities.
    return GroupedExamples(examples, columns, groups)


def read_texts(source: str, layout: Layout) -> GroupedExamples:
    """Reads a file's texts, or its pairs of texts that belong together. Each label is None."""
    found = read_source(source, layout, keep_cells=True)
    _, table, rows, texts = found
    indices = text_indices(table, layout)
    if isinstance(layout, PairLayout) and not layout.text:
        for index in set(layout.label_matches(table.header)) - set(indices):
            if len({as_text(row.cell(index)) for row in rows}) > 1:
                raise DvcosError(
                    f"{source}: its column {table.header[index]!r} may say that some pairs do not "
                    f"belong together. Remove those rows, or change the `kind`. If all do belong "
                    f"together, name their columns with `text`."
                )
    columns = {} if table.fixed else {"text": [table.header[index] for index in indices]}
    groups = read_groups(table, rows, layout.group) if layout.group else None
    return _without_blanks(source, list(texts), [row.where for row in rows], columns, groups)


def as_unlabelled(texts: Any, name: str, layout: Layout, groups: Any = None) -> GroupedExamples:
    """Does `read_texts` for the argument `name`, which is texts or pairs."""
    if isinstance(texts, Examples):
        texts = texts.texts
    elif (
        isinstance(texts, tuple)
        and len(texts) == 2
        and not isinstance(texts[0], str)
        and not _is_pair(texts[0])
    ):
        raise DvcosError(f"This kind of task has no labels. Give `{name}` only the texts.")
    columns = dict(layout.remembered) or column_names(texts)
    texts = as_inputs(texts, name, layout)
    groups = None if groups is None else as_column(groups, "groups", len(texts))
    locations = [f"{name}[{number}]" for number in range(len(texts))]
    return _without_blanks(f"`{name}`", texts, locations, columns, groups)


def _without_blanks(
    source: str, texts: list[Any], locations: list[str], columns: dict[str, Any], groups: Any
) -> GroupedExamples:
    is_whole = [all(map(str.strip, [x] if isinstance(x, str) else x)) for x in texts]
    if not any(is_whole):
        raise DvcosError(f"{source} has no examples. Give some.")
    _warn_of_skipped(source, is_whole, locations, "an empty text")
    examples = Examples(list(compress(texts, is_whole)), [None] * sum(is_whole))
    return GroupedExamples(examples, columns, groups and list(compress(groups, is_whole)))


def _warn_of_skipped(source: str, is_kept: list[bool], locations: Sequence[str], why: str) -> None:
    if not all(is_kept):
        first = locations[is_kept.index(False)].removeprefix(f"{source}, ")
        count = f"{is_kept.count(False):,} of {len(is_kept):,}"
        message = f"{source}: {count} rows have {why} and are skipped, first at {first}."
        warnings.warn(message, DvcosWarning, stacklevel=4)


def as_examples(
    pair: Any,
    name: str,
    layout: Layout,
    scores: Sequence[float] | None = None,
    classes: Sequence[Any] | None = None,
    groups: Any = None,
) -> GroupedExamples:
    """Checks the argument `name`, which is `(texts, labels)`, and keeps the labelled examples."""
    if not isinstance(pair, list | tuple) or len(pair) != 2:
        raise DvcosError(f"`{name}` must be (texts, labels), not {pair!r:.40}.")
    texts = as_inputs(pair[0], f"{name} texts", layout)
    if not texts:
        raise DvcosError(f"`{name}` has no examples. Give some.")
    has_one_class = not (scores or layout.tagged or isinstance(layout, WordLayout))
    soft = as_soft_labels(pair[1], name) if has_one_class else None
    examples = Examples(texts, as_column(pair[1] if soft is None else soft, "labels", len(texts)))
    kept: Sequence[int] = range(len(texts))
    columns = (dict(layout.remembered) or column_names(*pair)) | LabelRules.of(layout).to_remember()
    if not isinstance(pair, Examples):  # Else a file's reader has applied the rules.
        source, locations = f"`{name}`", [f"{name} labels[{number}]" for number in kept]
        labels, of_numbers = _check_labels(source, examples, locations, layout, scores)
        typed, columns = Examples(texts, labels), columns | of_numbers
        examples, kept = _apply_rules(source, typed, locations, layout, scores, classes)
    if groups is not None:
        groups = as_column(groups, "groups", len(texts))
        groups = [groups[number] for number in kept]
    return GroupedExamples(examples, columns, groups)


def as_inputs(texts: Any, name: str, layout: Layout) -> list[Any]:
    """Returns strings, or pairs of them. Of a data frame, it takes the columns of training."""
    texts = remembered_columns(texts, layout.remembered, name)
    if isinstance(layout, WordLayout):
        rows = as_text_rows(texts, name, "texts")
        if getattr(texts, "shape", ())[1:] == (1,):  # a data frame's one column
            rows = [cell for (cell,) in rows]
        rows = [_join_words(row, f"{name}[{number}]") for number, row in enumerate(rows)]
        as_texts(rows, name)  # Its copies of the texts would not know their words.
        return rows
    if not isinstance(layout, PairLayout):
        return as_texts(texts, name)
    rows = as_text_rows(texts, name, "pairs")
    if isinstance(layout, TextOrPairLayout) and not any(map(_is_pair, rows)):
        return as_texts(rows, name)
    for number, row in enumerate(rows):
        if not _is_pair(row):
            raise DvcosError(
                f"{name}[{number}] is {row!r:.40}, and this task takes pairs. Give each as "
                f"(first, second), as zip does."
            )
    as_texts(rows, name)  # This checks the texts within the pairs.
    return list(map(tuple, rows))


def _is_pair(row: Any) -> bool:
    return isinstance(row, list | tuple) and len(row) == 2


def check_tag_names(rows: list[tuple[Any, ...]]) -> None:
    """Refuses rows of probabilities, or of zeros and ones, in place of the tags' names."""
    distinct = distinct_labels(rows)
    remedy = "Give each example a list of the names of its tags"
    if all(len(row) == len(distinct) for row in rows):
        raise DvcosError(f"every training example has the tags {listed(rows[0])}. {remedy}.")
    try:
        numbers = np.array([float(tag) for tag in distinct])
    except ValueError:
        return
    are_shares = ((numbers >= 0) & (numbers <= 1)).all()
    seldom_repeat = len(distinct) > max(len(rows), 10)
    if (numbers % 1).any() and (are_shares or seldom_repeat):
        raise DvcosError(
            f"the tags are {len(distinct):,} numbers, as in {listed(max(rows, key=len), 4)}, which "
            f"look like probabilities. {remedy}, such as those above 0.5. If these are names, set "
            f"`exact_labels=True`."
        )


def _apply_rules(
    source: str,
    typed: Examples,
    locations: Sequence[str],
    layout: Layout,
    scores: Sequence[float] | None,
    classes: Sequence[Any] | None,
) -> tuple[Examples, list[int]]:
    """Applies the rules for labels, and returns the examples that have one, with their numbers."""
    rules, by_word = LabelRules.of(layout), isinstance(layout, WordLayout)
    labels = typed.labels
    if by_word:
        _refuse_blanks_for_outside(labels, locations, rules)
    if scores is not None:
        _require_within(labels, locations, scores)
    elif not any(isinstance(label, SoftLabel) for label in labels):
        labels = rules.apply(labels, source, classes, by_word)

    kept = [number for number, label in enumerate(labels) if label is not None]
    if not kept:
        raise DvcosError(f"{source}: no row has a label. Check which column holds the labels.")
    _warn_of_skipped(source, [label is not None for label in labels], locations, "no label")
    texts, labels = Examples(typed.texts, labels).take(kept)
    if by_word:
        require_sentences(source, texts)
        found = map(drop_unlabelled_words, texts, labels, (locations[number] for number in kept))
        texts, labels = map(list, zip(*found, strict=True))
        if not rules.exact_labels:
            labels = _with_one_outside(labels, classes)
    return Examples(texts, labels), kept


def _check_labels(
    source: str,
    examples: Examples,
    locations: list[str],
    layout: Layout,
    scores: Sequence[float] | None,
) -> tuple[list[Any], dict[str, Any]]:
    """Does for Python's labels what `read_labels` does for a file's."""
    labels = list(map(_as_python, examples.labels))
    if scores is not None:
        rules = LabelRules.of(layout)
        numbers, remembered = parse_numbers(labels, locations.__getitem__, rules, stated=scores)
        # A number stays as it was typed, since a run's identity holds its spelling.
        pairs = zip(labels, numbers, strict=True)
        return [x if isinstance(x, Real) and x == n else n for x, n in pairs], remembered
    if isinstance(layout, WordLayout):
        rows = zip(tags_of_words(source, examples.texts, labels, locations), locations, strict=True)
        return [row and [_check_label(x, f"An item of {at}") for x in row] for row, at in rows], {}
    return list(map(_check_tags if layout.tagged else _check_label, labels, locations)), {}


def _check_tags(row: Any, where: str) -> tuple[Any, ...] | None:
    """Checks one text's tags."""
    if row is None:
        return None
    if isinstance(row, Set):
        row = sorted(row, key=str)
    if not isinstance(row, list | tuple | np.ndarray):
        raise DvcosError(f"{where} is {row!r:.40}, and this task takes a list. Put it in [ ].")
    tags = tuple(_check_label(tag, f"An item of {where}") for tag in row)
    if None in tags:
        raise DvcosError(f"An item of {where} is None. Remove it, or give None for the whole list.")
    if len(set(tags)) < len(tags):
        raise DvcosError(
            f"{where} is {row!r:.40}, which repeats a tag. List each tag's name once, and not a "
            f"row of zeros and ones."
        )
    return tags


def _check_label(label: Any, where: str) -> Any:
    if not isinstance(label := _as_python(label), str | int | float | SoftLabel | None):
        raise DvcosError(f"{where} is {label!r:.40}. Make it one string, number or boolean.")
    return label


def _as_python(label: Any) -> Any:
    """Returns a scalar of NumPy's as Python's, and None for a NaN of any library."""
    if is_missing(label):
        return None
    return label.item() if getattr(label, "shape", None) == () else label


def _join_words(words: Any, where: str) -> Any:
    """Makes one text of a list of words, and leaves anything else as it is."""
    if not isinstance(words, list | tuple | np.ndarray):
        return words
    for word in words:
        if not isinstance(word, str):
            raise DvcosError(f"{where} holds {word!r:.40}, which is no word. Make it a string.")
    return join_words(list(map(str, words)))


def _without_shared(names: list[str | None], texts: list[str]) -> list[str | None]:
    """Gives no group to a sentence that several documents hold, or it would tie them together."""
    units = units_of(texts).tolist()
    holders = Counter(unit for unit, _ in set(zip(units, names, strict=True)))
    return [name if holders[unit] == 1 else None for unit, name in zip(units, names, strict=True)]


def _require_within(labels: list[Any], locations: Sequence[str], scores: Sequence[float]) -> None:
    for score, where in zip(labels, locations, strict=True):
        if score is not None and not scores[0] <= score <= scores[1]:
            raise DvcosError(
                f"{where}: the score {as_text(score)} is outside the task's range, {scores[0]:g} "
                f"to {scores[1]:g}. Correct the score, or the range. If it means no label, set "
                f"`missing_label={as_text(score)!r}`."
            )


def _refuse_blanks_for_outside(
    rows: list[Any], locations: Sequence[str], rules: LabelRules
) -> None:
    """Refuses words' labels that are mostly blank and never O, as people leave the O out."""
    texts = [list(map(as_text, row or ())) for row in rows]
    partly = {number: tags for number, tags in enumerate(texts) if any(tags)}
    counts = Counter(chain.from_iterable(partly.values()))
    if 2 * counts[""] > counts.total() and not (counts.keys() & OUTSIDE or rules.is_marked("")):
        first = next(number for number, tags in partly.items() if "" in tags)
        raise DvcosError(
            f"{locations[first]}: most words have an empty label. If those are outside every "
            f"entity, label them O. If their labels are unknown, set `missing_label=''`."
        )


def _with_one_outside(rows: list[tuple[Any, ...]], classes: Sequence[Any] | None) -> list[Any]:
    """Spells the label of the words outside every entity in one way, where 0 and O both occur."""
    counts = Counter(chain.from_iterable(rows))
    spellings = [label for label in classes or counts if label in OUTSIDE]
    if not (spellings and scheme_of(classes or counts)):
        return rows
    outside = max(spellings, key=counts.__getitem__)
    return [tuple(outside if label in OUTSIDE else label for label in row) for row in rows]
