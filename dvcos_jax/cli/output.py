"""What `predict`, `embed` and `audit` share: the stream of rows, and the columns they add."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterable, Mapping
from typing import Any

from dvcos_jax.cli.flags import parse_layout
from dvcos_jax.common.files import as_path, require_apart
from dvcos_jax.common.progress import say
from dvcos_jax.data import streams
from dvcos_jax.data.columns import Layout
from dvcos_jax.data.streams import TextStream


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
