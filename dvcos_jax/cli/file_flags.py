"""Declares the flags that say how to read a file, and turns them into a `Layout`."""

import argparse
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from dvcos_jax.data.layout import FORMATS, QUOTES, Layout


def add_file_flags(command: argparse.ArgumentParser, labels: bool, training: bool = False) -> None:
    """Adds the flags for reading texts, and on request those for `labels` and for `training`."""
    add = command.add_argument_group("reading files (most need none of these)").add_argument
    add("--text", action="append", metavar="COLUMN", help="the texts; repeat it to join columns")
    if labels:
        add(
            "--label",
            action="append",
            metavar="COLUMN",
            help="the labels; repeat it for columns of 0 and 1 that are each a tag",
        )
        add(
            "--missing-label",
            action="append",
            default=argparse.SUPPRESS,
            metavar="LABEL",
            help='a label that marks unlabelled rows, as in -1; among tags, "" for empty cells',
        )
        add(
            "--exact-labels",
            action="store_true",
            default=argparse.SUPPRESS,
            help="take labels as typed: pos and Pos are two classes, and NA or -999 is a label",
        )
        add("--decimal", choices=[".", ","], metavar="MARK", help="in numbers: a dot or a comma")
        add("--tag-separator", metavar="MARK", help="what stands between a cell's several tags")
    if training:
        add("--group", action=_Once, metavar="COLUMN", help="rows that validation keeps together")
        add("--id", action=_Once, metavar="COLUMN", help="names for similar, which the model keeps")
    add("--format", choices=FORMATS, help="where the file's name does not tell")
    add("--encoding", metavar="NAME", help="if not UTF-8 or UTF-16, as in cp1252")
    add("--separator", type=_separator, metavar="MARK", help="between fields: a character, or tab")
    add("--quote", choices=list(QUOTES), help="the file's quotes (double)")
    add("--no-header", dest="header", action="store_false", help="the columns are 1, 2, ...")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")


def given_layout(
    options: argparse.Namespace,
    remembered: Mapping[str, Any] | None = None,
    kind: type[Layout] = Layout,
) -> Layout:
    """Builds a layout from the flags and from what a model `remembered` of its training file."""
    flags = {field.name: getattr(options, field.name, None) for field in fields(Layout)}
    given = {name: value for name, value in flags.items() if value is not None}
    return kind(**given, remembered=remembered or {})


def _separator(text: str) -> str:
    mark = "\t" if text in ("tab", r"\t") else text
    if len(mark) != 1 or mark in "\r\n\"'":
        raise argparse.ArgumentTypeError(f"{text!r} is not one character, other than a quote")
    return mark


class _Once(argparse.Action):
    """Refuses a second value, which argparse would let replace the first in silence."""

    def __call__(self, parser: Any, options: Any, value: Any, flag: str | None = None) -> None:
        if getattr(options, self.dest) is not None:
            parser.error(f"{flag} takes one column")
        setattr(options, self.dest, value)
