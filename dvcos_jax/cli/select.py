"""Runs `dvcos select`, which writes a sheet of rows to label that `train` reads as it is."""

import os
import warnings
from argparse import Namespace
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from dvcos_jax.classifier.pretrained import sharing_encoders
from dvcos_jax.cli import output
from dvcos_jax.cli.flags import parse_layout
from dvcos_jax.common import model_folder
from dvcos_jax.common.errors import DvcosError, prefix_errors
from dvcos_jax.common.files import as_path
from dvcos_jax.common.progress import say
from dvcos_jax.data import cells, streams
from dvcos_jax.data.columns import AS_UNCERTAIN, AT_RANDOM, PICKED, Layout
from dvcos_jax.data.corpus import SourceRows, read_source
from dvcos_jax.data.labels import LabelRules
from dvcos_jax.data.tables import Table, as_text
from dvcos_jax.estimators import open_estimator
from dvcos_jax.estimators.base import vector_model_of
from dvcos_jax.estimators.classifier import DocClassifier, select_rows
from dvcos_jax.estimators.supervised import model_of

_SUGGESTIONS = ["suggestion", "suggestion_2", "suggestion_3"]


def select(options: Namespace) -> None:
    out = as_path(options.out)
    output.refuse_to_overwrite(options)
    streams.check_destination(out)
    model = open_estimator(model_folder.load(options.model))
    if not isinstance(model, DocClassifier):
        raise DvcosError(
            f"{options.model} has no classes or tags to label with. Give a classifier."
        )
    model.set_params(backend=options.backend, verbose=True)
    layout = _layout(options, vector_model_of(model).columns)
    _refuse_to_lose_labels(options.out, layout, model)
    source = read_source(options.source, layout, keep_cells=True)
    header, columns = _with_label_columns(source.table, layout)

    classes = list(map(as_text, model.classes_.tolist()))
    with sharing_encoders(), prefix_errors(options.source):
        has_label = _has_label(source, columns, layout, classes)
        rows = select_rows(model, source.texts, options.count, has_label)
        guesses = _suggestions(model, [source.texts[row] for row in rows])
    say(f"Only {len(rows):,} distinct texts are left to label", len(rows) < options.count)

    own = [source.rows[row].padded(len(source.table.header)).cells for row in rows]
    own = [[None if at in columns else cell for at, cell in enumerate(row)] for row in own]
    own = [row + [None] * (len(header) - len(row)) for row in own]
    added = [
        [*found, AT_RANDOM if is_random else AS_UNCERTAIN]
        for found, is_random in zip(guesses, rows.at_random, strict=True)
    ]
    batch = output.append_columns(header, own, [*_SUGGESTIONS[: len(classes)], PICKED], added)
    choices = classes if len(columns) == 1 else ["1", "0"]
    strict, wide = model_of(model).labels.exclusive, cells.text_indices(source.table, layout)
    streams.write_file(
        out, [batch], streams.Form(layout, columns, choices, strict, wide, len(batch[0]))
    )
    output.report_written(options, len(rows), "rows to label", at_random=sum(rows.at_random))


def _layout(options: Namespace, remembered: Mapping[str, Any]) -> Layout:
    """Takes the labels' columns from the model, and then from no other with a usual name."""
    layout = parse_layout(options, remembered)
    return replace(
        layout, label=layout.label or remembered.get("tag_columns", remembered.get("label"))
    )


def _with_label_columns(table: Table, layout: Layout) -> tuple[list[str], list[int]]:
    """Returns the header with any columns for labels that it lacks, and the indices of them all."""
    header, indices = table.header.copy(), []
    for column in layout.label_columns(header):
        if not column.matches(header):
            header.append(column.named or "label")
        indices.append(column.index(header, table.where))
    return header, indices


def _has_label(
    source: SourceRows, columns: list[int], layout: Layout, classes: list[str]
) -> np.ndarray:
    """Marks the rows that have a label in the file itself, which the model may not have learnt."""
    typed = [[x for at in columns if (x := as_text(row.cell(at)).strip())] for row in source.rows]
    if source.table.format == "fasttext":  # An empty list is there a line without a label.
        typed = [[x for x in own if x != "[]"] for own in typed]
    return np.array(list(map(bool, LabelRules.of(layout).for_scoring(typed, classes))), bool)


def _suggestions(model: DocClassifier, texts: Sequence[str]) -> list[list[str]]:
    with warnings.catch_warnings(action="ignore"):  # A text may be picked for being unknown.
        found = model.predict_top(texts, len(_SUGGESTIONS), min_confidence=0)
    return [list(map(as_text, top.labels)) for top in found]


def _refuse_to_lose_labels(out: str, layout: Layout, model: DocClassifier) -> None:
    """Lets only an empty file be replaced, or one from this model in which nobody has typed."""
    if not os.path.exists(as_path(out)) or not as_path(out).stat().st_size:  # noqa: PTH110
        return
    with suppress(DvcosError), warnings.catch_warnings(action="ignore"):
        _, table, rows, texts = read_source(out, layout, keep_cells=True)
        header, columns = _with_label_columns(table, layout)
        guesses, last = _suggestions(model, texts), len(header) - 1
        ours = [*columns, *range(last - len(guesses[0]), last)]
        if (
            header == table.header
            and header[last].rstrip("_") == PICKED
            and all(len(row.cells) <= len(header) for row in rows)
            and [[as_text(row.cell(at)) for at in ours] for row in rows]
            == [[""] * len(columns) + found for found in guesses]
        ):
            return
    raise DvcosError(
        f"{out} exists and may hold labels, so it will not be replaced. Give each round a file of "
        f"its own, and train on them all."
    )
