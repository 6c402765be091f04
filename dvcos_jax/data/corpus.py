"""Turns what a user names, a benchmark or a file, into texts to train on or to score."""

import os
import shlex
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain
from pathlib import PurePath
from typing import Any

from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.common.files import as_path
from dvcos_jax.data import cells, tables
from dvcos_jax.data.benchmarks import BENCHMARKS
from dvcos_jax.data.cells import LabelCells, indicator_columns, numbers_in_column, read_answers
from dvcos_jax.data.columns import Column, Layout
from dvcos_jax.data.files import STANDARD_INPUT, File
from dvcos_jax.data.formats import open_table
from dvcos_jax.data.labels import LabelRules, is_placeholder, plain_value, typed_labels
from dvcos_jax.data.tables import Corpus, Labelled, Row, Table, as_text


def read_corpus(
    source: str | Sequence[str],
    test: str | None,
    unlabeled: str | None,
    layout: Layout,
    fate: str = "only train the vectors",
) -> Corpus:
    """Reads a benchmark, or one or more labelled files, to train on.

    The file `test` replaces the source's own test set or folds, and the texts of `unlabeled` are
    added. `fate` is as for `read_labelled`.
    """
    sources = [source] if isinstance(source, str) else list(source)
    _require_distinct(sources, test, unlabeled)
    if named := [name for name in sources if name in BENCHMARKS]:
        if len(sources) > 1 or layout.numeric:
            raise DvcosError(
                f"{named[0]} is a benchmark with classes of its own. Give it alone, without "
                f"--numeric. For a file of that name, write ./{named[0]}."
            )
        corpus = BENCHMARKS[named[0]]()
    else:
        corpus = _joined(sources, layout, fate)
        require_variety(", ".join(sources), corpus, layout)
    layout = replace(layout, remembered=corpus.columns, group=None, tagged=corpus.train.tagged)
    if test is not None:
        corpus = replace(corpus, test=read_test(test, layout, classes_of(corpus.train)), folds=None)
    return corpus if unlabeled is None else with_unlabeled(corpus, unlabeled, layout)


def read_unlabeled(sources: Sequence[str], layout: Layout) -> Corpus:
    """Reads the texts of files and of benchmarks, less their test sets, and no labels."""
    _require_distinct(sources)
    corpus = Corpus(Labelled([], []))
    for source in sources:
        if source not in BENCHMARKS:
            corpus = with_unlabeled(corpus, source, replace(layout, remembered=corpus.columns))
            continue
        found = BENCHMARKS[source]()
        texts = tables.joined(found.train.texts, found.unlabeled)
        ids = [*found.train.ids, *found.unlabeled_ids] if found.train.ids else [""] * len(texts)
        texts = tables.joined(corpus.unlabeled, texts)
        corpus = replace(corpus, unlabeled=texts, unlabeled_ids=corpus.unlabeled_ids + ids)
    return corpus


def require_variety(source: str, corpus: Corpus, layout: Layout) -> None:
    """Refuses a corpus whose rows all have one label."""
    if len(classes := set(corpus.train.labels)) == 1:
        needs, kind = "a classifier needs at least two classes", "class"
        if layout.numeric:
            needs, kind = "a regressor needs at least two numbers", "number"
        raise DvcosError(
            f"{source}: every row has the label {classes.pop()!r}, and {needs}. Add rows of "
            f"another {kind}, or name the column with --label."
        )


def _require_distinct(sources: Sequence[str], *others: str | None) -> None:
    if [*sources, *others].count(STANDARD_INPUT) > 1:
        raise DvcosError("Standard input can be read only once. Give the other texts in a file.")
    paths = [os.path.realpath(as_path(source)) for source in sources]
    for place, path in enumerate(paths):
        if path in paths[:place]:
            raise DvcosError(f"{sources[place]} is given twice. Name each file once.")


def _joined(sources: Sequence[str], layout: Layout, fate: str) -> Corpus:
    """Reads labelled files as one. The later ones are read by the first one's columns."""
    first = _as_typed(sources[0], *_rows_and_texts(sources[0], layout), layout)
    if len(sources) == 1:
        return _labelled(sources[0], first, layout, fate)[0]
    layout = replace(layout, remembered=first.columns)
    parts = [first, *(_as_typed(s, *_rows_and_texts(s, layout), layout) for s in sources[1:])]
    labels = [label for part in parts for label in part.train.labels]
    if any(
        isinstance(label, tuple) for label in labels
    ):  # A file may happen to have one tag a row.
        labels = [(label,) if isinstance(label, str) else label for label in labels]
    groups = [group for part in parts for group in part.train.groups or ()]
    rows = Labelled(
        reduce(tables.joined, [part.train.texts for part in parts]),
        labels,
        [name for part in parts for name in part.train.ids or ()],
        groups if len(groups) == len(labels) else None,
    )
    columns = reduce(lambda known, part: _widened(known, part.columns), parts, first.columns)
    return _labelled(", ".join(sources), Corpus(rows, columns=columns), layout, fate)[0]


def _widened(columns: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    """Widens the remembered range of numbers to take in another file's."""
    ends = [*columns.get("range", ()), *other.get("range", ())]
    return columns | {"range": [min(ends), max(ends)]} if ends else columns


def with_unlabeled(corpus: Corpus, source: str, layout: Layout) -> Corpus:
    """Returns the corpus with the texts of `source` added to its unlabelled ones."""
    table, rows, texts = _rows_and_texts(source, layout)
    _warn_of_blanks(source, rows, texts)
    columns = corpus.columns
    if not (columns or corpus.train.labels or table.fixed):  # No labelled file has named them.
        names = [table.header[place] for place in cells.text_places(table, layout)]
        columns = {"text": names, "numbered": not layout.header}
    return replace(
        corpus,
        columns=columns,
        unlabeled=tables.joined(corpus.unlabeled, texts),
        unlabeled_ids=corpus.unlabeled_ids + _ids(table, rows, layout),
    )


def classes_of(rows: Labelled) -> list[Any]:
    """Returns the distinct labels, or tags, of some rows."""
    return list(dict.fromkeys(chain.from_iterable(rows.labels) if rows.tagged else rows.labels))


def read_test(source: str, layout: Layout, classes: Sequence[Any] | None = None) -> Labelled:
    """Reads a benchmark's test set, or the rows of a file that have a label.

    The labels are spelled as the `classes` of the model to score are, or else as for training.
    """
    if source not in BENCHMARKS:
        layout = replace(layout, id=None)
        typed = _as_typed(source, *_rows_and_texts(source, layout), layout)
        return _labelled(source, typed, layout, "are not scored", classes)[0].train
    if layout.numeric:
        raise DvcosError(f"{source} has classes, and this model predicts numbers. Give a file.")
    if (test := BENCHMARKS[source]().test) is None:
        raise DvcosError(
            f"{source} has folds and no test set. `dvcos train {source}` scores it over its folds."
        )
    return test


def read_labelled(source: str, layout: Layout, fate: str) -> Corpus:
    """Reads every row of a file into a corpus, or fails.

    Rows with no label become the unlabelled texts, and a warning counts them. `fate` ends that
    warning with what the caller does with them, as in "are not scored".
    """
    corpus, _ = labelled_corpus(source, *_rows_and_texts(source, layout), layout, fate)
    return corpus


def labelled_corpus(
    source: str, table: Table, rows: list[Row], texts: Sequence[str], layout: Layout, fate: str
) -> tuple[Corpus, list[Row]]:
    """Does `read_labelled` for rows that are read already, and returns the labelled ones too."""
    corpus, labelled = _labelled(
        source, _as_typed(source, table, rows, texts, layout), layout, fate
    )
    return corpus, [rows[row] for row in labelled]


def _as_typed(
    source: str, table: Table, rows: list[Row], texts: Sequence[str], layout: Layout
) -> Corpus:
    """Puts every row in `train`, with its number, its label as typed, or `None`."""
    if layout.numeric:
        layout = replace(layout, tagged=False)
    text_places, label_places = text_and_label_places(source, table, rows, layout)
    labels: list[Any]
    if not layout.numeric:
        answers = read_answers(table, rows, label_places, layout)
        labels = [tags if answers.tagged or not tags else tags[0] for tags in answers.rows]
        columns = to_remember(table, text_places, label_places, answers, layout)
    elif len(label_places) == 1:
        labels, of_numbers = numbers_in_column(table, rows, label_places[0], layout)
        columns = to_remember(table, text_places, label_places, None, layout) | of_numbers
    else:
        raise DvcosError(f"{table.where}: --numeric predicts one column. Give --label once.")
    _require_labels(source, labels)
    _warn_of_blanks(source, rows, texts)
    groups = None
    if layout.group:
        at = Column("group", layout.group).place(table.header, table.where)
        groups = [cells.single(row, at, table.header) or None for row in rows]
    return Corpus(Labelled(texts, labels, _ids(table, rows, layout), groups), columns=columns)


def _labelled(
    source: str, typed: Corpus, layout: Layout, fate: str, classes: Sequence[Any] | None = None
) -> tuple[Corpus, list[int]]:
    """Applies the rules for labels, and parts the rows that have one from the rest.

    It also returns the labelled rows' numbers. `classes` is as for `read_test`.
    """
    rows, rules, columns = typed.train, LabelRules.of(layout), typed.columns
    if classes is not None and not layout.numeric:
        rows = replace(rows, labels=rules.for_scoring(rows.labels, list(map(as_text, classes))))
    elif not layout.numeric:
        rows = replace(rows, labels=rules.for_training(rows.labels, source))
    _require_labels(source, rows.labels)
    labelled = [row for row, label in enumerate(rows.labels) if label is not None]
    rest = rows.take(row for row, label in enumerate(rows.labels) if label is None)
    if rest.labels:
        count = f"{len(rest.labels):,} of {len(rows.labels):,}"
        message = f"{source}: {count} rows have no label, and {fate}."
        warnings.warn(message, DvcosWarning, stacklevel=3)
    corpus = Corpus(rows.take(labelled), None, rest.texts, rest.ids or [], columns=columns)
    return corpus, labelled


def _require_labels(source: str, labels: list[Any]) -> None:
    if all(label is None for label in labels):
        raise DvcosError(
            f"{source}: no row has a label. Name the labels' column with --label, or put the "
            f"files of a folder in one folder for each class. To train on texts that have no "
            f"labels, pass them as --unlabeled, or with --no-labels."
        )


def to_remember(
    table: Table,
    text_places: list[int],
    label_places: list[int],
    answers: LabelCells | None,
    layout: Layout,
) -> dict[str, Any]:
    """Returns what a model keeps of its training file. See `Layout.remembered`."""
    remembered: dict[str, Any] = {}
    if not table.fixed:
        names = [table.header[place] for place in label_places]
        remembered["text"] = [table.header[place] for place in text_places]
        if len(names) == 1:
            remembered["label"] = names[0]
        else:
            remembered["tag_columns"] = names
        remembered["tag_separator"] = layout.separator_of_tags()
        remembered["numbered"] = not layout.header
    if answers is not None and answers.typed:
        firsts = {tags[0] for tags in answers.rows if tags}
        if typed_labels([plain_value(name) for name in firsts if not is_placeholder(name)]):
            remembered["typed_labels"] = True
    return remembered | LabelRules.of(layout).to_remember()


def text_and_label_places(
    source: str, table: Table, rows: list[Row], layout: Layout
) -> tuple[list[int], list[int]]:
    """Returns the indices of the text columns and of the label columns.

    Where the user named no column for the texts, a warning names other columns that hold prose.
    """
    if table.format == "lines":
        raise DvcosError(
            f"{source} is plain lines, with no header and no labels. Give a table, or lines that "
            f"start with __label__. For a table, name its columns with --text and --label."
        )
    text_places = cells.text_places(table, layout)
    columns = (Layout() if table.fixed else layout).label_columns(table.header)
    if not (layout.label or layout.tagged is False or columns[0].matches(table.header)):
        _offer_tag_columns(table, rows)
    label_places = [column.place(table.header, table.where) for column in columns]
    if set(label_places) & set(text_places):
        raise DvcosError(
            f"{table.where}: one column is both text and label. Change --text or --label."
        )
    if len(set(label_places)) < len(label_places):
        raise DvcosError(f"{table.where}: --label names one column twice. Name each once.")
    if not (table.fixed or layout.text or layout.remembered.get("text")):
        names = Column("id", layout.id), Column("group", layout.group)
        others = {*label_places, *(place for name in names for place in name.matches(table.header))}
        cells.warn_of_unused_texts(table, rows, text_places, others)
    return text_places, label_places


def _offer_tag_columns(table: Table, rows: list[Row]) -> None:
    """Raises an error that suggests the flags for tags, if several columns hold only 0 and 1."""
    if len(names := indicator_columns(table, rows)) > 1:
        flags = " ".join(f"--label {shlex.quote(name)}" for name in names)
        raise DvcosError(
            f"{table.where}: no column has a usual name for the label, and {len(names)} columns "
            f"hold only 0 and 1. Name the label's column with --label, or if each of those is a "
            f"tag, pass {flags}"
        )


def all_rows(source: str, layout: Layout) -> tuple[Table, list[Row]]:
    """Opens a source, and reads all of its rows into memory."""
    table, rows = _opened(source, layout)
    return table, list(rows)


def read_texts(source: str, table: Table, rows: list[Row], layout: Layout) -> list[str]:
    """Returns the rows' texts, and warns of blank ones."""
    texts = list(map(cells.text_reader(table, layout), rows))
    _warn_of_blanks(source, rows, texts)
    return texts


def _rows_and_texts(source: str, layout: Layout) -> tuple[Table, list[Row], Sequence[str]]:
    """Reads a source, and returns its table, its rows without their texts, and the texts.

    The texts move to a spool as they are read, so that a large file is never in memory.
    """
    table, rows = _opened(source, layout)
    if table.format == "jsonl" and File.at(source).live:  # its last record may bring a key
        rows = iter(list(rows))
    text_of = cells.text_reader(table, layout)
    rest = []
    # A text column that is also the id or the group keeps its cells.
    still_needed = Column("id", layout.id), Column("group", layout.group or layout.id)
    spare = set(cells.text_places(table, layout))
    for column in still_needed:
        spare.difference_update(column.matches(table.header))

    def take_text(row: Row) -> str:
        rest.append(Row(row.where, [None if i in spare else c for i, c in enumerate(row.cells)]))
        return text_of(row)

    return table, rest, tables.kept(map(take_text, rows))


def _opened(source: str, layout: Layout) -> tuple[Table, Iterator[Row]]:
    """Returns a source's table and its rows. Refuses a source that is missing or has no rows."""
    if source != STANDARD_INPUT and not os.path.exists(as_path(source)):  # noqa: PTH110, as Path can raise
        raise DvcosError(
            f"There is no file {source}. Give a file, a folder, or one of {', '.join(BENCHMARKS)}."
        )
    table = open_table(source, layout)
    if table.format != "jsonl":
        cells.text_places(table, layout)  # a wrong header explains more than the rows under it
    if (first := next(table.rows, None)) is None:
        below = "" if table.fixed else " below its header"
        raise DvcosError(f"{source} is empty{below}. Add a row for each text.")
    return table, chain([first], table.rows)


def _warn_of_blanks(source: str, rows: list[Row], texts: Sequence[str]) -> None:
    warn_of_rows(source, rows, [not text.strip() for text in texts], "have no text")


def warn_of_rows(source: str, rows: list[Row], faulty: list[bool], fault: str) -> None:
    """Warns of how many rows are faulty, and names the first."""
    if any(faulty):
        first = rows[faulty.index(True)].where.removeprefix(f"{source}, ")
        message = f"{source}: {sum(faulty):,} of {len(rows):,} rows {fault}, first at {first}."
        warnings.warn(message, DvcosWarning, stacklevel=3)


def _ids(table: Table, rows: list[Row], layout: Layout) -> list[str]:
    """Returns each row's id: its cell in the id column if that is wanted, or else its place."""
    column = Column("id", None if table.fixed else layout.id)
    places = [PurePath(row.where).name for row in rows]
    may_find = table.fixed or layout.keep_texts  # A folder's ids are its files' places.
    if not column.named and not (may_find and len(column.matches(table.header)) == 1):
        return places
    at = column.place(table.header, table.where)
    given = (as_text(cells.cell(row, at)).strip() for row in rows)
    return [name or place for name, place in zip(given, places, strict=True)]
