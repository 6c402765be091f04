"""Runs `dvcos audit`."""

import json
from argparse import Namespace
from typing import Any

from dvcos_jax.cli import streaming
from dvcos_jax.cli.file_flags import given_layout
from dvcos_jax.cli.training import unfitted
from dvcos_jax.common.paths import as_path
from dvcos_jax.common.progress import say
from dvcos_jax.data import cells, sources, writers
from dvcos_jax.data.benchmarks import BENCHMARKS
from dvcos_jax.data.records import Corpus, Row
from dvcos_jax.data.spellings import typed_labels
from dvcos_jax.supervised.suspects import Suspect

_ADDED = ["doubt", "likelier_label", "labels_of_copies", "place"]


def audit(options: Namespace) -> None:
    """Writes every labelled row with its own columns, the most doubtful first."""
    model = unfitted(options)
    out = as_path(options.out)
    streaming.refuse_to_overwrite(options)
    writers.check_destination(out)
    corpus, header, rows = _read(options)
    train = corpus.train
    unlabeled = corpus.unlabeled if model.vectors is None else None
    suspects = model.audit(train.texts, train.labels, unlabeled, groups=train.groups)

    as_typed = corpus.columns.get("typed_labels") and not (train.tagged or options.numeric)
    typed = typed_labels(list(set(train.labels))) if as_typed else {}
    own = [[cells.cell(rows[s.row], place) for place in range(len(header))] for s in suspects]
    span = max(train.labels) - min(train.labels) if options.numeric else 1
    decimals = streaming.decimals_for(span)
    added = [_cells(s, rows[s.row].where, options.source, typed, decimals) for s in suspects]
    writers.write_file(out, [streaming.joined(header, own, _ADDED, added)])

    counts = {"conflicting": sum(bool(suspect.conflicting) for suspect in suspects)}
    told = f"{counts['conflicting']:,} have a copy with another label"
    if not options.numeric:
        counts["disputed"] = sum(suspect.likelier is not None for suspect in suspects)
        told = f"{counts['disputed']:,} have a likelier label than their own, and {told}"
    if options.json:
        print(json.dumps({"out": options.out, "documents": len(suspects), **counts}))
    else:
        print(f"Wrote {len(suspects):,} rows to {options.out}, the most doubtful first.\n{told}.")


def _read(options: Namespace) -> tuple[Corpus, list[str], list[Row]]:
    """Returns the corpus, with the header and the whole rows of its labelled texts."""
    source, layout = options.source, given_layout(options)
    say(f"Reading {source}")
    if source in BENCHMARKS:
        corpus = sources.read_corpus(source, None, None, layout)
        train = corpus.train
        places = train.ids or [str(number) for number in range(len(train.labels))]
        parts = zip(places, train.texts, train.labels, strict=True)
        return corpus, ["text", "label"], [Row(place, rest) for place, *rest in parts]
    table, rows = sources.all_rows(source, layout)
    texts = list(map(cells.text_reader(table, layout), rows))
    corpus, labelled = sources.labelled_corpus(source, table, rows, texts, layout, "are not listed")
    sources.require_variety(source, corpus, layout)
    return corpus, table.header, labelled


def _cells(
    suspect: Suspect, where: str, source: str, typed: dict[Any, Any], decimals: int
) -> list[Any]:
    likelier = suspect.likelier
    if isinstance(likelier, float):
        likelier = round(likelier, decimals)
    elif isinstance(likelier, str):
        likelier = typed.get(likelier, likelier)
    place = where.removeprefix(f"{source}, ")
    return [round(suspect.doubt, decimals), likelier, suspect.conflicting or None, place]
