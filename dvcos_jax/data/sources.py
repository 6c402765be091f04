"""Turns what a user names, a benchmark or a file, into texts to train on or to score."""

import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import PurePath

from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.data import cells, spool
from dvcos_jax.data.benchmarks import BENCHMARKS
from dvcos_jax.data.files import STANDARD_INPUT
from dvcos_jax.data.formats import open_table
from dvcos_jax.data.layout import Column, Layout
from dvcos_jax.data.records import Corpus, Labelled, Row, Table


def read_corpus(source: str, test: str | None, unlabeled: str | None, layout: Layout) -> Corpus:
    """The source, with `test` in place of its own test set or folds, and `unlabeled` added."""
    if [source, test, unlabeled].count(STANDARD_INPUT) > 1:
        raise DvcosError("Standard input can be read only once. Give the other texts in a file.")
    if source in BENCHMARKS:
        corpus = BENCHMARKS[source]()
    else:
        corpus = read_labelled(source, layout, "only train the vectors")
        if len(classes := set(corpus.train.labels)) == 1:
            raise DvcosError(
                f"{source}: every row has the label {classes.pop()!r}, and a classifier needs at "
                f"least two classes. Add rows of another class, or name the column with --label."
            )
    layout = replace(layout, remembered=corpus.columns, group=None)
    if test is not None:
        corpus = replace(corpus, test=read_test(test, layout), folds=None)
    return corpus if unlabeled is None else with_unlabeled(corpus, unlabeled, layout)


def with_unlabeled(corpus: Corpus, source: str, layout: Layout) -> Corpus:
    table, rows, texts = _rows_and_texts(source, layout)
    _warn_of_blanks(source, rows, texts)
    return replace(
        corpus,
        unlabeled=spool.joined(corpus.unlabeled, texts),
        unlabeled_ids=corpus.unlabeled_ids + _ids(table, rows, layout),
    )


def read_test(source: str, layout: Layout) -> Labelled:
    """A benchmark's test set, or the rows of a file that have a label."""
    if source not in BENCHMARKS:
        return read_labelled(source, replace(layout, id=None), "are not scored").train
    if (test := BENCHMARKS[source]().test) is None:
        raise DvcosError(
            f"{source} has folds and no test set. `dvcos train {source}` scores it over its folds."
        )
    return test


def read_labelled(source: str, layout: Layout, fate: str) -> Corpus:
    """Reads every row or fails. A warning counts those with no label, and tells their `fate`."""
    table, rows, texts = _rows_and_texts(source, layout)
    header, (places, place) = table.header, text_and_label_places(source, table, layout)
    separator = layout.tag_separator or layout.remembered.get("tag_separator")
    tags = cells.read_labels(rows, place, header, separator)
    if not any(tags):
        raise DvcosError(
            f"{source}: no row has a label. Name the labels' column with --label, or put the "
            f"files of a folder in one folder for each class."
        )
    if blank := tags.count(()):
        message = f"{source}: {blank:,} of {len(rows):,} rows have no label, and {fate}."
        warnings.warn(message, DvcosWarning, stacklevel=2)
    cells.warn_of_doubtful_labels(source, chain.from_iterable(tags))

    labels = tags if max(map(len, tags)) > 1 else ["".join(row) for row in tags]
    _warn_of_blanks(source, rows, texts)
    ids, groups = _ids(table, rows, layout), None
    if layout.group:
        at = Column("group", layout.group).place(header, table.where)
        groups = [cells.single(row, at, header) or None for row in rows]
    columns = {"text": [header[i] for i in places], "label": header[place]}
    more = {"tag_separator": separator, "numbered": not layout.header}
    bare = [i for i, row in enumerate(tags) if not row]
    return Corpus(
        Labelled(texts, labels, ids, groups).take(i for i, row in enumerate(tags) if row),
        unlabeled=spool.taken(texts, bare),
        unlabeled_ids=[ids[i] for i in bare],
        columns={} if table.fixed else {**columns, **more},
    )


def text_and_label_places(source: str, table: Table, layout: Layout) -> tuple[list[int], int]:
    if table.format == "lines":
        raise DvcosError(
            f"{source} is plain lines, with no header and no labels. Give a table, or lines that "
            f"start with __label__. For a table, name its columns with --text and --label."
        )
    places = cells.text_places(table, layout)
    place = (Layout() if table.fixed else layout).label_column().place(table.header, table.where)
    if place in places:
        raise DvcosError(
            f"{table.where}: one column is both text and label. Change --text or --label."
        )
    return places, place


def all_rows(source: str, layout: Layout) -> tuple[Table, list[Row]]:
    table, rows = _opened(source, layout)
    return table, list(rows)


def read_texts(source: str, table: Table, rows: list[Row], layout: Layout) -> list[str]:
    texts = list(map(cells.text_reader(table, layout), rows))
    _warn_of_blanks(source, rows, texts)
    return texts


def _rows_and_texts(source: str, layout: Layout) -> tuple[Table, list[Row], Sequence[str]]:
    """The rows give up their texts as they are read, so that a large file is never in memory."""
    table, rows = _opened(source, layout)
    if table.format == "jsonl" and source == STANDARD_INPUT:  # its last record may bring a key
        rows = iter(list(rows))
    text_of, rest = cells.text_reader(table, layout), []
    names = Column("id", layout.id), Column("group", layout.group or layout.id)
    spare = set(cells.text_places(table, layout)).difference(
        *(c.matches(table.header) for c in names)
    )

    def take_text(row: Row) -> str:
        rest.append(Row(row.where, [None if i in spare else c for i, c in enumerate(row.cells)]))
        return text_of(row)

    return table, rest, spool.kept(map(take_text, rows))


def _opened(source: str, layout: Layout) -> tuple[Table, Iterator[Row]]:
    if source != STANDARD_INPUT and not os.path.exists(source):  # noqa: PTH110, as Path can raise
        raise DvcosError(
            f"There is no file {source}. Give a file, a folder, or one of {', '.join(BENCHMARKS)}."
        )
    table = open_table(source, layout)
    if table.format != "jsonl":
        cells.text_places(table, layout)  # a wrong header explains more than the rows under it
    if (first := next(table.rows, None)) is None:
        below = " below its header" * (not table.fixed)
        raise DvcosError(f"{source} is empty{below}. Add a row for each text.")
    return table, chain([first], table.rows)


def _warn_of_blanks(source: str, rows: list[Row], texts: Sequence[str]) -> None:
    warn_of_rows(source, rows, [not text.strip() for text in texts], "have no text")


def warn_of_rows(source: str, rows: list[Row], faulty: list[bool], fault: str) -> None:
    """Counts the faulty rows, and names the first."""
    if any(faulty):
        first = rows[faulty.index(True)].where.removeprefix(f"{source}, ")
        message = f"{source}: {sum(faulty):,} of {len(rows):,} rows {fault}, first at {first}."
        warnings.warn(message, DvcosWarning, stacklevel=3)


def _ids(table: Table, rows: list[Row], layout: Layout) -> list[str]:
    """The cells of the id column; or where there are none, the file's name and the line."""
    column = Column("id", None if table.fixed else layout.id)
    places = [PurePath(row.where).name for row in rows]
    if not column.named and len(column.matches(table.header)) != 1:
        return places
    at = column.place(table.header, table.where)
    given = (cells.as_text(cells.cell(row, at)).strip() for row in rows)
    return [name or place for name, place in zip(given, places, strict=True)]
