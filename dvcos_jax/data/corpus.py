"""Reads a corpus to train on or to score, from a benchmark's name or from files.

A labelled file takes three steps, of which a multitask run's files share the first two:

    read_source    opens it as a table, whatever its format, and takes each row's text
    read_labels    finds the label columns, and takes each row's label as it is typed
    _apply_rules   gives each class one spelling, and sets the unlabelled rows aside
"""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.common.files import as_path
from dvcos_jax.common.progress import say
from dvcos_jax.data import cells
from dvcos_jax.data.benchmarks import BENCHMARKS
from dvcos_jax.data.classes import hold_to_classes
from dvcos_jax.data.columns import Column, Layout, WordLayout
from dvcos_jax.data.files import STANDARD_INPUT, File
from dvcos_jax.data.formats import TABLE_SUFFIXES, open_table, source_exists
from dvcos_jax.data.labels import (
    LabelRules,
    distinct_labels,
    is_placeholder,
    normal_form,
    plain_value,
    typed_labels,
)
from dvcos_jax.data.tables import (
    ABSENT,
    Corpus,
    Labelled,
    Row,
    Table,
    as_text,
    concat_texts,
    not_among,
    spool_texts,
)
from dvcos_jax.data.word_tags import tags_of_words


class SourceRows(NamedTuple):
    """Holds all the rows of a file or a folder, and their texts."""

    name: str
    table: Table
    rows: list[Row]
    texts: Sequence[Any]  # strings, or pairs of them

    def warn_of_blanks(self) -> None:
        texts = (text if isinstance(text, str) else "".join(text) for text in self.texts)
        warn_of_rows(self.name, self.rows, [not text.strip() for text in texts], "have no text")


def read_corpus(
    source: str | Sequence[str],
    test: str | None,
    unlabeled: str | None,
    layout: Layout,
    fate: str = "train without one",
    declared: Mapping[str, str] | None = None,
) -> Corpus:
    """Reads a benchmark, or one or more labelled files, to train on.

    The file `test` replaces the source's own test set or folds, and the texts of `unlabeled` are
    added. `fate` is as for `read_labelled`. With `declared` classes, no row needs a label.
    """
    declared = dict(declared or {})
    sources = [source] if isinstance(source, str) else list(source)
    if layout.rename and layout.numeric:
        raise DvcosError("`numeric` predicts numbers, which have no names. Leave out `rename`.")
    _require_distinct(sources, test, unlabeled)
    if named := [name for name in sources if name in BENCHMARKS]:
        if len(sources) > 1 or layout.numeric:
            raise DvcosError(
                f"{named[0]} is a benchmark with classes of its own. Give it alone, without "
                f"`numeric`. For a file of that name, write ./{named[0]}."
            )
        corpus = BENCHMARKS[named[0]]()
        if layout.rename:
            raise DvcosError(
                f"{named[0]} is a benchmark, whose classes are fixed. Leave out `rename`."
            )
        if declared:
            rules, rows = LabelRules.of(layout), corpus.train
            labels = hold_to_classes(rows.labels, [*declared], rules, lambda _: named[0])
            corpus = replace(corpus, train=replace(rows, labels=labels))
    elif declared:
        corpus = _read_declared(sources, layout, [*declared])
    else:
        corpus = read_labelled(sources, layout, fate)
        _require_variety(", ".join(sources), corpus, layout)
    corpus = replace(corpus, classes=declared)
    layout = replace(layout, remembered=corpus.columns, group=None, tagged=corpus.tagged)
    if test is not None:
        classes = [*declared] or distinct_labels(corpus.train.labels)
        corpus = replace(corpus, test=read_test(test, layout, classes), folds=None)
    corpus = corpus if unlabeled is None else with_unlabeled(corpus, unlabeled, layout)
    return corpus.take_unlabeled(not_among(corpus.unlabeled, corpus.train.texts))


def read_labelled(
    sources: Sequence[str], layout: Layout, fate: str, classes: Sequence[Any] | None = None
) -> Corpus:
    """Reads labelled files as one. The later ones are read by the first one's columns.

    Of several files, some may have no labels at all.
    Rows with no label become the unlabelled texts, and a warning counts them. `fate` ends that
    warning with what the caller does with them, as in "are not scored". The labels are spelled as
    the `classes` of a model to score are, or else as for training.
    """
    typed = _read_typed(sources, layout, [])
    return _apply_rules(", ".join(sources), typed, layout, fate, classes)[0]


def read_test(source: str, layout: Layout, classes: Sequence[Any] | None = None) -> Labelled:
    """Reads a benchmark's test set, or the rows of a file that have a label."""
    if source not in BENCHMARKS:
        return read_labelled([source], replace(layout, id=None), "are not scored", classes).train
    if layout.numeric:
        raise DvcosError(f"{source} has classes, and this model predicts numbers. Give a file.")
    if (test := BENCHMARKS[source]().test) is None:
        raise DvcosError(
            f"{source} has folds and no test set. `dvcos train {source}` scores it over its folds."
        )
    return replace(test, labels=list(map(LabelRules.of(layout).renamed, test.labels)))


def read_test_with_rows(
    source: str, layout: Layout, classes: Sequence[Any]
) -> tuple[Labelled, Table, list[Row], list[Any]]:
    """Does `read_test`. It gives the table, each text's whole row and the labels as typed too."""
    if source in BENCHMARKS:
        typed = read_test(source, replace(layout, rename=(), remembered={}))
        table = Table("csv", source, ["text", "label"], iter(()), fixed=True)
        return read_test(source, layout), table, _as_rows(typed), distinct_labels(typed.labels)
    found = read_source(source, layout, keep_cells=True)
    whole = _as_typed(found, layout)
    corpus, labelled = _apply_rules(source, whole, layout, "are not scored", classes)
    rows = [found.rows[number].padded(len(found.table.header)) for number in labelled]
    return corpus.train, found.table, rows, distinct_labels(whole.train.labels)


def _as_rows(benchmark: Labelled) -> list[Row]:
    ids = benchmark.ids or map(str, range(len(benchmark.labels)))
    rows = zip(ids, benchmark.texts, benchmark.labels, strict=True)
    return [Row(where, rest) for where, *rest in rows]


def read_unlabeled(sources: Sequence[str], layout: Layout) -> Corpus:
    """Reads the texts of files and of benchmarks, less their test sets, and no labels."""
    _require_distinct(sources)
    corpus = Corpus(Labelled([], []))
    for source in sources:
        if source in BENCHMARKS:
            found = BENCHMARKS[source]()
            corpus = corpus.add_unlabeled(found.train.texts, found.train.ids)
            corpus = corpus.add_unlabeled(found.unlabeled, found.unlabeled_ids)
        else:
            corpus = with_unlabeled(
                corpus, source, replace(layout, remembered=corpus.columns or layout.remembered)
            )
    return corpus


def with_unlabeled(corpus: Corpus, source: str, layout: Layout) -> Corpus:
    """Returns the corpus with the texts of the file `source` added to its unlabelled ones."""
    found = read_source(source, layout)
    found.warn_of_blanks()
    table = found.table
    if not (corpus.columns or corpus.train.labels or table.fixed):  # No labelled file named them.
        names = [table.header[index] for index in cells.text_indices(table, layout)]
        corpus = replace(corpus, columns={"text": names, "numbered": not layout.header})
    return corpus.add_unlabeled(found.texts, _read_ids(found, layout))


def read_with_rows(source: str, layout: Layout) -> tuple[Corpus, list[str], list[Row]]:
    """Reads a corpus to audit, with the header and the whole row of each labelled text."""
    if source in BENCHMARKS:
        corpus = read_corpus(source, None, None, layout)
        return corpus, ["text", "label"], _as_rows(corpus.train)
    found = read_source(source, layout, keep_cells=True)
    corpus, labelled = _apply_rules(source, _as_typed(found, layout), layout, "are not listed")
    _require_variety(source, corpus, layout)
    header = found.table.header
    return corpus, header, [found.rows[number].padded(len(header)) for number in labelled]


def read_source(source: str, layout: Layout, keep_cells: bool = False) -> SourceRows:
    """Reads every row of a source, and refuses one that is missing or has no rows.

    Without `keep_cells`, the texts move from the rows to a spool as they are read, so that a large
    file is never in memory.
    """
    if not source_exists(source):
        raise DvcosError(
            f"There is no file {source}. Give a file, a folder, or one of {', '.join(BENCHMARKS)}."
        )
    table = open_table(source, _layout_of_round(source, layout) or layout)
    if table.format != "jsonl":
        cells.text_indices(table, layout)  # a wrong header explains more than the rows under it
    if (first := next(table.rows, None)) is None:
        below = "" if table.fixed else " below its header"
        raise DvcosError(f"{source} is empty{below}. Add a row for each text.")
    rows: Iterable[Row] = chain([first], table.rows)
    if keep_cells or (table.format == "jsonl" and File.at(source).live):
        rows = list(rows)  # The last record of a pipe may bring a key.
    text_of = cells.text_reader(table, layout)
    if keep_cells:
        return SourceRows(source, table, list(rows), list(map(text_of, rows)))

    # A text column that is also the id or the group keeps its cells.
    spare = set(cells.text_indices(table, layout)) - _id_and_group_indices(table, layout)
    rest = []

    def take_text(row: Row) -> str:
        rest.append(Row(row.where, [None if i in spare else c for i, c in enumerate(row.cells)]))
        return text_of(row)

    return SourceRows(source, table, rest, spool_texts(map(take_text, rows)))


def read_labels(
    source: SourceRows, layout: Layout, scores: Sequence[float] | None = None, strict: bool = False
) -> tuple[list[Any], dict[str, Any]]:
    """Returns each row's number, label as typed, tags or `None`, and what a model must remember.

    `scores` is the range that the user has stated for numbers. Several columns of labels are read
    as tags. If the check is `strict` and the layout has none, they are a soft label.
    """
    name, table, rows, texts = source
    text_indices, indices = _find_columns(source, layout)
    is_soft = len(indices) > 1 and strict and not layout.tagged
    if is_soft and (layout.numeric or isinstance(layout, WordLayout)):
        raise DvcosError("This task takes one column of labels. Name it with `label`.")
    if len(indices) > 1 and layout.numeric:
        raise DvcosError(f"{table.where}: `numeric` predicts one column. Give `label` once.")
    columns = _columns_to_remember(table, text_indices, [table.header[i] for i in indices], layout)

    labels: list[Any]
    of_numbers: dict[str, Any] = {}
    if isinstance(layout, WordLayout):
        values = [None if (cell := row.cell(indices[0])) is ABSENT else cell for row in rows]
        tags = tags_of_words(name, texts, values, [row.where for row in rows])
        labels = [row and [as_text(tag).strip() or None for tag in row] for row in tags]
    elif is_soft:
        labels = cells.read_soft_labels(table, rows, indices, layout)
    elif layout.numeric:
        labels, of_numbers = cells.read_numbers(table, rows, indices[0], layout, scores)
    else:
        labels, tagged, typed = cells.read_label_columns(table, rows, indices, layout)
        if typed and _spell_values({tags[0] for tags in labels if tags}):
            columns["typed_labels"] = True
        if not tagged:
            labels = list(map(_one_label, rows, labels))
    return labels, columns | LabelRules.of(layout).to_remember() | of_numbers


def warn_of_rows(source: str, rows: list[Row], faulty: list[bool], fault: str) -> None:
    """Warns of how many rows are faulty, and names the first."""
    if any(faulty):
        first = rows[faulty.index(True)].where.removeprefix(f"{source}, ")
        message = f"{source}: {sum(faulty):,} of {len(rows):,} rows {fault}, first at {first}."
        warnings.warn(message, DvcosWarning, stacklevel=3)


def has_label_column(table: Table, layout: Layout) -> bool:
    columns = (Layout() if table.fixed else layout).label_columns(table.header)
    return any(column.matches(table.header) for column in columns)


def _layout_of_round(source: str, layout: Layout) -> Layout | None:
    """A file from `select` has a header and its name's format, whatever flags its pool needs."""
    file = File.at(source)
    if (layout.header and not (layout.format or layout.encoding)) or file.live:
        return None
    encoding = None if file.suffix == ".jsonl" else layout.encoding
    own = replace(layout, header=True, format=None, encoding=encoding)
    with suppress(DvcosError), warnings.catch_warnings(action="ignore"):
        table = open_table(source, own) if file.suffix in TABLE_SUFFIXES else None
        if table and cells.read_uncertain(table, list(islice(table.rows, 1))) is not None:
            return own
    return None


def _read_declared(sources: Sequence[str], layout: Layout, classes: list[str]) -> Corpus:
    """Reads files whose labels, if they have any, must be among the `classes`."""
    if layout.numeric:
        raise DvcosError("`numeric` predicts numbers, which have no `classes`. Leave out one.")
    if layout.tag_separator:
        layout = replace(layout, tagged=True)
    return _read_typed(sources, layout, classes).set_unlabelled_aside()


def _read_typed(sources: Sequence[str], layout: Layout, declared: list[str]) -> Corpus:
    parts: list[Corpus] = []
    without_labels = []
    for source in sources:
        found = read_source(source, layout)
        without_labels += [] if has_label_column(found.table, layout) else [found]
        parts.append(_as_typed(found, layout, declared, len(sources) > 1))
        layout = replace(layout, remembered=_concatenate_columns(parts))
    for found in without_labels:
        classes = declared or distinct_labels(x for part in parts for x in part.train.labels)
        _check_unread_labels(found, classes, is_refused=not declared)
    return _concatenate(*_without_repeats(parts))


def _check_unread_labels(source: SourceRows, classes: Sequence[str], is_refused: bool) -> None:
    """Finds the classes in a file that has no column of labels, under some other name."""
    names, sample = set(map(normal_form, classes)), source.rows[:: len(source.rows) // 200 + 1]
    for index, name in enumerate(source.table.header):
        values = [normal_form(as_text(row.cell(index))[:200]) for row in sample]
        if 2 * sum(value in names for value in values) > sum(map(bool, values)):
            message = (
                f"{source.name} has no column of labels, but {name!r} seems to hold some. Name it "
                f"with `label`, and give it that name in every file; or give the file as "
                f"`unlabeled`."
            )
            if is_refused:
                raise DvcosError(message)
            warnings.warn(message, DvcosWarning, stacklevel=3)


def _without_repeats(parts: list[Corpus]) -> list[Corpus]:
    """Drops the rows of a file from `select` that were left empty, and that its pool has too."""
    pool = concat_texts([], *(part.train.texts for part in parts if part.train.uncertain is None))

    def own_rows(rows: Labelled) -> Labelled:
        new = set(not_among(rows.texts, pool))
        return rows.take(at for at, x in enumerate(rows.labels) if x is not None or at in new)

    return [p if p.train.uncertain is None else replace(p, train=own_rows(p.train)) for p in parts]


def _as_typed(
    source: SourceRows, layout: Layout, declared: Sequence[str] = (), has_others: bool = False
) -> Corpus:
    """Puts every row in `train`, before the rules for labels apply, but for `declared` classes."""
    name, table, rows, texts = source
    uncertain, rules = cells.read_uncertain(table, rows), LabelRules.of(layout)
    if (declared or has_others) and uncertain is None and not has_label_column(table, layout):
        labels, columns = [None] * len(rows), _columns_without_labels(source, layout)
    elif uncertain is None and not (declared or (has_others and _is_empty(source, layout))):
        labels, columns = read_labels(source, layout)
    else:  # An empty cell is still to be labelled here, even among tags.
        labels, columns = read_labels(
            source, replace(layout, missing_label=[*rules.missing_label, ""])
        )
        columns = {k: x for k, x in columns.items() if k != "missing_label"} | rules.to_remember()
    if declared:
        labels = hold_to_classes(labels, declared, rules, lambda row: rows[row].where)
    elif not has_others:
        _require_labels(name, labels)
    source.warn_of_blanks()
    groups = None
    if layout.group and any(label is not None for label in labels):
        groups = cells.read_groups(table, rows, layout.group)
    train = Labelled(texts, labels, _read_ids(source, layout), groups, uncertain)
    return Corpus(train, columns=columns)


def _is_empty(source: SourceRows, layout: Layout) -> bool:
    """Whether no row has anything in a column of labels."""
    columns = (Layout() if source.table.fixed else layout).label_columns(source.table.header)
    indices = [index for column in columns for index in column.matches(source.table.header)]
    return not any(as_text(row.cell(index)).strip() for row in source.rows for index in indices)


def _columns_without_labels(source: SourceRows, layout: Layout) -> dict[str, Any]:
    """Says that a file has no labels. A model remembers any `label` all the same, for `select`."""
    name, table, rows, _ = source
    say(f"{name} has no column of labels, so its {len(rows):,} texts are unlabelled")
    texts = cells.text_indices(table, layout)
    _warn_of_unused_texts(source, layout, texts, [])
    named = [layout.label] if isinstance(layout.label, str) else [*(layout.label or ())]
    return _columns_to_remember(table, texts, named, layout) | LabelRules.of(layout).to_remember()


def _concatenate(*parts: Corpus) -> Corpus:
    """Joins the rows of several files."""
    labels = [label for part in parts for label in part.train.labels]
    if any(isinstance(label, tuple) for label in labels):  # A file may have just one tag a row.
        labels = [(label,) if isinstance(label, str) else label for label in labels]

    def joined(name: str, missing: Any) -> Any:
        own = [(getattr(part.train, name), len(part.train.labels)) for part in parts]
        found = [cell for column, size in own for cell in column or [missing] * size]
        return found if any(column for column, _ in own) else None

    texts = concat_texts(*(part.train.texts for part in parts))
    rows = Labelled(
        texts, labels, joined("ids", ""), joined("groups", None), joined("uncertain", False)
    )
    return Corpus(rows, columns=_concatenate_columns(parts))


def _concatenate_columns(parts: Sequence[Corpus]) -> dict[str, Any]:
    """Takes the first file's, and those of the labels from the first that has any.

    The remembered range of numbers takes in those of all the files.
    """
    labelled = (part for part in parts if any(label is not None for label in part.train.labels))
    ends = [end for part in parts for end in part.columns.get("range", ())]
    of_texts = {name: x for name, x in parts[0].columns.items() if name in ("text", "numbered")}
    columns = next(labelled, parts[0]).columns | of_texts
    return columns | ({"range": [min(ends), max(ends)]} if ends else {})


def _apply_rules(
    source: str, typed: Corpus, layout: Layout, fate: str, classes: Sequence[Any] | None = None
) -> tuple[Corpus, list[int]]:
    """Applies the rules for labels. Returns the corpus, and its labelled rows' numbers."""
    rows = typed.train
    if not layout.numeric:
        names = None if classes is None else list(map(as_text, classes))
        rows = replace(rows, labels=LabelRules.of(layout).apply(rows.labels, source, names))
    _require_labels(source, rows.labels)
    labelled = [row for row, label in enumerate(rows.labels) if label is not None]
    if rest := len(rows.labels) - len(labelled):
        count = f"{rest:,} of {len(rows.labels):,}"
        message = f"{source}: {count} rows have no label, and {fate}."
        warnings.warn(message, DvcosWarning, stacklevel=3)
    return replace(typed, train=rows).set_unlabelled_aside(), labelled


def _find_columns(source: SourceRows, layout: Layout) -> tuple[list[int], list[int]]:
    """Returns the indices of the text columns and of the label columns."""
    name, table, rows, _ = source
    if table.format == "lines":
        raise DvcosError(
            f"{name} is plain lines, with no header and no labels. Give a table, or lines that "
            f"start with __label__. For a table, name its columns with `text` and `label`."
        )
    texts = cells.text_indices(table, layout)
    columns = (Layout() if table.fixed else layout).label_columns(table.header)
    may_be_tags = not (layout.label or layout.numeric or layout.tagged is False)
    if may_be_tags and not columns[0].matches(table.header):
        _suggest_tag_columns(table, rows)
    labels = [column.index(table.header, table.where) for column in columns]
    if set(labels) & set(texts):
        raise DvcosError(
            f"{table.where}: one column is both text and label. Change `text` or `label`."
        )
    if len(set(labels)) < len(labels):
        raise DvcosError(f"{table.where}: `label` names one column twice. Name each once.")
    _warn_of_unused_texts(source, layout, texts, labels)
    return texts, labels


def _warn_of_unused_texts(
    source: SourceRows, layout: Layout, texts: list[int], labels: list[int]
) -> None:
    """Names other columns that hold prose, where the user named no column for the texts."""
    _, table, rows, _ = source
    is_chosen = table.fixed or layout.text or layout.remembered.get("text")
    if not (is_chosen or isinstance(layout, WordLayout)):  # No column can be joined to words.
        others = {*labels, *_id_and_group_indices(table, layout)}
        cells.warn_of_unused_texts(table, rows, texts, others)


def _suggest_tag_columns(table: Table, rows: list[Row]) -> None:
    """Raises an error that says how to read tags, if several columns hold only 0 and 1."""
    if len(names := cells.indicator_columns(table, rows)) > 1:
        raise DvcosError(
            f"{table.where}: no column has a usual name for the label, and {len(names)} columns "
            f"hold only 0 and 1. Name the label's column with `label`, or if each of those is a "
            f"tag, pass `label={names!r}`"
        )


def _columns_to_remember(
    table: Table, texts: list[int], names: list[str], layout: Layout
) -> dict[str, Any]:
    """Returns what a model keeps of its training file's columns. See `Layout.remembered`."""
    if table.fixed:
        return {}
    return {
        "text": [table.header[index] for index in texts],
        **({"label": names[0]} if len(names) == 1 else {"tag_columns": names} if names else {}),
        "tag_separator": layout.separator_of_tags(),
        "numbered": not layout.header,
    }


def _spell_values(labels: set[str]) -> bool:
    """Whether all the labels, but for placeholders, spell numbers or truth values."""
    return bool(typed_labels([plain_value(label) for label in labels if not is_placeholder(label)]))


def _one_label(row: Row, tags: tuple[str, ...] | None) -> str | None:
    if tags and len(tags) > 1:
        raise DvcosError(
            f"{row.where}: the row has {len(tags)} labels, and this task takes one. Keep one, or "
            f"train on texts with several; in a task file, that kind is multilabel."
        )
    return tags[0] if tags else None


def _read_ids(source: SourceRows, layout: Layout) -> list[str]:
    """Returns each row's id: its cell in the id column if that is wanted, or else its location."""
    _, table, rows, _ = source
    column = Column("id", None if table.fixed else layout.id)
    locations = [os.path.basename(row.where) for row in rows]  # noqa: PTH119, as Path is slow
    may_find = table.fixed or layout.keep_texts  # A folder's ids are its files' paths.
    if not column.named and not (may_find and len(column.matches(table.header)) == 1):
        return locations
    index = column.index(table.header, table.where)
    ids = (as_text(row.cell(index)).strip() for row in rows)
    return [name or location for name, location in zip(ids, locations, strict=True)]


def _id_and_group_indices(table: Table, layout: Layout) -> set[int]:
    columns = Column("id", layout.id), Column("group", layout.group)
    return {index for column in columns for index in column.matches(table.header)}


def _require_variety(source: str, corpus: Corpus, layout: Layout) -> None:
    """Refuses a corpus whose rows all have one label."""
    if len(classes := set(corpus.train.labels)) == 1:
        needs, kind = "a classifier needs at least two classes", "class"
        if layout.numeric:
            needs, kind = "a regressor needs at least two numbers", "number"
        raise DvcosError(
            f"{source}: every row has the label {classes.pop()!r}, and {needs}. Add rows of "
            f"another {kind}, or name the column with `label`."
        )


def _require_labels(source: str, labels: list[Any]) -> None:
    if all(label is None for label in labels):
        raise DvcosError(
            f"{source}: no row has a label. Name the labels' column with `label`, or put the "
            f"files of a folder in one folder for each class. To train on texts that have no "
            f"labels, name their `classes`, or pass them as `unlabeled`, or with `DocVectorizer`."
        )


def _require_distinct(sources: Sequence[str], *others: str | None) -> None:
    if [*sources, *others].count(STANDARD_INPUT) > 1:
        raise DvcosError("Standard input can be read only once. Give the other texts in a file.")
    paths = [os.path.realpath(as_path(source)) for source in sources]
    for index, path in enumerate(paths):
        if path in paths[:index]:
            raise DvcosError(f"{sources[index]} is given twice. Name each file once.")
