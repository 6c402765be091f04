"""What `predict`, `embed` and `audit` share: the stream of rows, and the columns they add."""

import json
import math
import sys
from argparse import Namespace
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dvcos_jax.cli.flags import parse_layout
from dvcos_jax.common.files import as_path, require_apart
from dvcos_jax.common.progress import say
from dvcos_jax.data import streams
from dvcos_jax.data.columns import Layout
from dvcos_jax.data.labels import typed_labels
from dvcos_jax.data.streams import TextStream


class Ranking:
    """Lays out one label, or the `--top` few, each beside its probability.

    A text is doubtful if no label reaches `--min-confidence`, and its prediction then stays empty.
    With `--top`, its likeliest labels go in columns of their own, as suggestions.
    """

    def __init__(
        self, options: Namespace, classes: Sequence[Any], columns: Mapping[str, Any]
    ) -> None:
        self.ranks = min(options.top or 1, len(classes))
        self._least = options.min_confidence
        self._suggests = bool(options.top and options.min_confidence)
        self._typed = typed_labels(classes) if columns.get("typed_labels") else {}

    def names(self, between: Sequence[str] = ()) -> list[str]:
        """Returns the columns' names. The model's own columns stand `between` our two groups."""
        names = [*self._number("prediction", "probability"), *between]
        if self._suggests:
            names += self._number("suggestion", "suggestion_probability")
        return names

    def cells(
        self, labels: Sequence[Any], probabilities: Sequence[float], between: Sequence[Any] = ()
    ) -> list[Any]:
        """Returns one text's cells, from its `ranks` likeliest labels in order."""
        ranked = list(zip(labels, probabilities, strict=True))
        sure = [(label, chance) for label, chance in ranked if chance >= self._least]
        cells = [*self._pad(sure), *between]
        if self._suggests:
            cells += self._pad([] if sure else ranked)
        return cells

    def _number(self, label: str, probability: str) -> list[str]:
        """Returns the two names for each rank, as in prediction, probability, prediction_2."""
        suffixes = ["", *(f"_{rank}" for rank in range(2, self.ranks + 1))]
        return [f"{name}{suffix}" for suffix in suffixes for name in (label, probability)]

    def _pad(self, ranked: list[tuple[Any, float]]) -> list[Any]:
        """Returns a label and a probability for each rank, with `None` for the ranks not given."""
        cells: list[Any] = []
        for label, chance in ranked:
            cells += [self._typed.get(label, label), round(float(chance), 6)]
        return cells + [None] * (2 * self.ranks - len(cells))


def open_stream(
    options: Namespace, remembered: Mapping[str, Any], kind: type[Layout] = Layout
) -> TextStream:
    """Opens the command's source, and refuses an --out that would overwrite it.

    `remembered` is what the model keeps of its training file (see `Layout.remembered`).
    """
    refuse_to_overwrite(options)
    return TextStream(options.source, parse_layout(options, remembered, kind))


def refuse_to_overwrite(options: Namespace) -> None:
    require_apart(options.out, options.source, "the file being read")


def decimals_for(span: float, digits: int = 7) -> int:
    """Returns the decimal places that show so many digits of numbers which range over `span`."""
    return max(digits - 1 - math.floor(math.log10(span)), 0)


def report_written(options: Namespace, documents: int, what: str, **more: int) -> None:
    """Says how much went to --out. With --json, the printed object also has the keys of `more`."""
    if options.json:
        print(json.dumps({"out": options.out, "documents": documents, **more}))
    else:
        say(f"Wrote {documents:,} {what} to {options.out}")


def append_columns(
    header: list[str], rows: list[list[Any]], names: list[str], added: list[list[Any]]
) -> streams.RowBatch:
    """Appends our columns to the input's. A name that the input has already gets underscores."""
    header = header + [streams.unique_name(name, header) for name in names]
    return header, [row + cells for row, cells in zip(rows, added, strict=True)]


def report_unanswered(options: Namespace, count: int, total: int) -> None:
    """Says how many texts got no label, if --min-confidence is given."""
    say(
        f"{count:,} of {total:,} texts have no label at that confidence", options.min_confidence > 0
    )


def write_predictions(
    options: Namespace, stream: TextStream, batches: Iterable[streams.RowBatch]
) -> None:
    """Writes the batches to --out, or else to standard output as JSON, JSON Lines or CSV."""
    if options.out:
        streams.write_file(as_path(options.out), batches)
        report_written(options, stream.documents, "predictions")
    elif options.json:
        _print_one_object(batches)
    else:
        streams.write_text(sys.stdout, ".jsonl" if stream.format == "jsonl" else ".csv", batches)


def _print_one_object(batches: Iterable[streams.RowBatch]) -> None:
    """Prints all the rows as one JSON object, without holding them in memory."""
    opening = '{"predictions": ['  # It waits for the first row, since most faults show at once.
    count = 0
    for header, rows in batches:
        for row in rows:
            print(",\n" if count else opening, streams.as_json(header, row), sep="", end="")
            count += 1
        sys.stdout.flush()
    print("" if count else opening, f'], "documents": {count}}}', sep="")
