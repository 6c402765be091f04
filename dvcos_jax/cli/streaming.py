"""Opens the input, and writes the output, of a command that reads a file a batch at a time."""

import json
import math
import sys
from argparse import Namespace
from collections.abc import Iterable, Mapping
from typing import Any

from dvcos_jax.cli.file_flags import given_layout
from dvcos_jax.common.paths import as_path, require_apart
from dvcos_jax.common.progress import say
from dvcos_jax.data import writers
from dvcos_jax.data.layout import Layout
from dvcos_jax.data.streams import TextStream


def open_stream(
    options: Namespace, remembered: Mapping[str, Any], kind: type[Layout] = Layout
) -> TextStream:
    """Opens the command's source, and refuses an --out that would overwrite it.

    `remembered` is what the model keeps of its training file (see `Layout.remembered`).
    """
    refuse_to_overwrite(options)
    return TextStream(options.source, given_layout(options, remembered, kind))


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


def joined(
    header: list[str], rows: list[list[Any]], names: list[str], added: list[list[Any]]
) -> writers.RowBatch:
    """Appends our columns to the input's. A name that the input has already gets underscores."""
    header = header + [writers.unused(name, header) for name in names]
    return header, [row + cells for row, cells in zip(rows, added, strict=True)]


def report_unanswered(options: Namespace, count: int, total: int) -> None:
    """Says how many texts got no label, if --min-confidence is given."""
    say(
        f"{count:,} of {total:,} texts have no label at that confidence", options.min_confidence > 0
    )


def write_predictions(
    options: Namespace, stream: TextStream, batches: Iterable[writers.RowBatch]
) -> None:
    """Writes the batches to --out, or else to standard output as JSON, JSON Lines or CSV."""
    if options.out:
        writers.write_file(as_path(options.out), batches)
        report_written(options, stream.documents, "predictions")
    elif options.json:
        _print_one_object(batches)
    else:
        writers.write_text(sys.stdout, ".jsonl" if stream.format == "jsonl" else ".csv", batches)


def _print_one_object(batches: Iterable[writers.RowBatch]) -> None:
    """Prints all the rows as one JSON object, without holding them in memory."""
    opening = '{"predictions": ['  # It waits for the first row, since most faults show at once.
    count = 0
    for header, rows in batches:
        for row in rows:
            print(",\n" if count else opening, writers.as_json(header, row), sep="", end="")
            count += 1
        sys.stdout.flush()
    print("" if count else opening, f'], "documents": {count}}}', sep="")
