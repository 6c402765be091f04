"""Flags that several commands share: the settings, how to read a file, and several processes.

It also writes the library's messages in terms of those flags. It imports nothing heavy.
"""

import argparse
import ast
import json
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import fields
from functools import partial
from typing import Any

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.columns import FORMATS, QUOTES, Layout
from dvcos_jax.runtime import process
from dvcos_jax.settings.estimators import ClassifierSettings
from dvcos_jax.settings.fields import Rule, Setting, declared, flag_of
from dvcos_jax.settings.multitask import Resuming, Settings

CLASSIFIER = declared(ClassifierSettings)
MULTITASK = declared(Settings)
RESUMING = declared(Resuming)
# Messages name these too. They are arguments of a call, and no settings of a model.
_ARGUMENTS = (
    *("preset", "task", "pooling", "max_length", "checkpoint_minutes", "numeric", "unlabeled"),
    *("out", "megabytes", "min_confidence", "target_accuracy", "missing_label", "exact_labels"),
    *("classes", "count", "top", "min_familiarity", "name", "rename", "calibrate"),
)
_FILE_ARGUMENTS = ("text", "label", "id", "group", "format", "sheet", "encoding")
_VALUE = r"""True|False|'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_ASSIGNMENT = re.compile(rf"(set )?`(\w+)=({_VALUE}|\[(?:(?:{_VALUE})(?:, )?)+\])`")


def add_setting_flags(group: Any, settings: Iterable[Setting], show_defaults: bool = True) -> None:
    """Adds a flag for each setting. One that is not given stays out of the parsed options."""
    for setting in settings:
        if setting.flag:
            text = setting.help.partition(" In Python, ")[0]
            if show_defaults:
                text += f" ({setting.default})".lower()
            group.add_argument(
                setting.flag,
                dest=setting.name,
                default=argparse.SUPPRESS,
                help=text.replace("%", "%%"),
                **_argument_for(setting.rule),
            )


def _argument_for(rule: Rule) -> dict[str, Any]:
    """Returns the keywords by which argparse reads a value of the rule's kind."""
    if rule.is_switch:
        return {"action": argparse.BooleanOptionalAction}
    if rule.choices:
        return {"choices": list(rule.choices), "type": type(rule.choices[0])}
    metavars: dict[Any, str] = {int: "N", float: "X"}
    return {"type": _parser(rule), "metavar": metavars.get(rule.parse, "NAME")}


def stated_settings(options: argparse.Namespace, settings: Mapping[str, Setting]) -> dict[str, Any]:
    """Returns those of the settings whose flags are in the parsed options."""
    return {name: value for name, value in vars(options).items() if name in settings}


def as_flags(settings: Mapping[str, Any]) -> str:
    """Writes a classifier's settings that take a value as they would be typed."""
    return " ".join(f"{CLASSIFIER[name].flag} {value}" for name, value in settings.items())


def with_flags(message: str, command: str) -> str:
    """Puts flags in place of the library's names for settings, which stand in backticks."""
    flags = {name: flag_of(name) for name in _ARGUMENTS}
    flags |= {"DocRegressor": "--numeric", "DocVectorizer": "--no-labels"}
    if in_a_task := command == "multitask":  # A file is then described by its task's keys.
        settings = MULTITASK | RESUMING
        flags["yelp"] = "--yelp"
    else:
        settings = CLASSIFIER
        flags |= {name: flag_of(name) for name in _FILE_ARGUMENTS}
    flags |= {name: setting.flag for name, setting in settings.items() if setting.flag}
    message = _ASSIGNMENT.sub(partial(_as_typed, in_a_task=in_a_task), message)
    return re.sub(r"`(\w+)`", lambda name: flags.get(name[1], name[0]), message)


def _as_typed(assignment: re.Match[str], in_a_task: bool) -> str:
    """Writes Python's `name=value` as flags, or as a line of a task's table."""
    verb, name = assignment[1], assignment[2]
    if not (verb or name in {field.name for field in fields(Layout)}):
        return assignment[0]
    value = ast.literal_eval(assignment[3])
    if in_a_task:
        line = f"{name} = {json.dumps(value, ensure_ascii=False)}"
        return f"write {line} in the task" if verb else line
    if isinstance(value, bool):
        flags = flag_of(name if value else f"no_{name}")
    else:  # What follows "set" may be a label such as -1, which only "=" keeps from being a flag.
        values = value if isinstance(value, list) else [value]
        flags = " ".join(flag_of(name) + ("=" if verb else " ") + shlex.quote(v) for v in values)
    return f"pass {flags}" if verb else flags


def _parser(rule: Rule) -> Callable[[str], Any]:
    """Returns a function that parses a flag's text as one of the rule's words, or as a value."""

    def parse(text: str) -> Any:
        try:
            return rule.value_of(text)
        except ValueError:
            raise argparse.ArgumentTypeError(f"{text!r} is not {rule.wording}") from None

    return parse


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


def parse_layout(
    options: argparse.Namespace,
    remembered: Mapping[str, Any] | None = None,
    kind: type[Layout] = Layout,
) -> Layout:
    """Builds a layout from the flags and from what a model `remembered` of its training file."""
    flags = {field.name: getattr(options, field.name, None) for field in fields(Layout)}
    stated = {name: value for name, value in flags.items() if value is not None}
    return kind(**stated, remembered=remembered or {})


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


_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")


def add_distributed_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("several processes (run the command in each)").add_argument
    add(
        "--distributed",
        action="store_true",
        help="find the others on a TPU pod, or under Slurm or MPI with one task for each GPU",
    )
    add("--coordinator", metavar="HOST:PORT", help="or name them: a free port on process 0's host")
    add("--processes", type=int, metavar="N", help="how many there are")
    add("--process-id", type=int, metavar="K", help="this one's number, from 0")


@contextmanager
def join_processes(options: argparse.Namespace) -> Iterator[None]:
    """Waits for the other processes, if the flags ask for any. Only the first prints results."""
    named = [getattr(options, name, None) for name in ("coordinator", "processes", "process_id")]
    any_named = any(value is not None for value in named)
    if not (any_named or getattr(options, "distributed", False)):
        yield
        return
    how = _by_name(options) if any_named else {}
    import jax

    try:
        jax.distributed.initialize(**how)
    except (ValueError, RuntimeError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise DvcosError(
            f"Cannot join the other processes: {cause}. Outside a TPU pod, Slurm or MPI, give each "
            f"process --coordinator, --processes and --process-id."
        ) from error
    # The collectives' own code writes to standard output, which must hold only results.
    sys.stdout.flush()
    with open(os.dup(1), "w", encoding="utf-8", errors="backslashreplace") as results:  # noqa: PTH123
        os.dup2(2, 1)
        with redirect_stdout(results if process.is_first() else None):
            yield


def _by_name(options: argparse.Namespace) -> dict[str, Any]:
    """Checks the three flags that name the processes, and returns them as JAX's arguments."""
    address, count, number = options.coordinator, options.processes, options.process_id
    if None in (address, count, number):
        raise DvcosError("--coordinator, --processes and --process-id go together. Give all three.")
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 65536):
        raise DvcosError(f"--coordinator must be as in 10.0.0.1:8476, not {address!r}.")
    if not 0 <= number < count:
        raise DvcosError(f"--process-id must be from 0 to one less than --processes, not {number}.")
    return {
        "coordinator_address": address,
        "num_processes": count,
        "process_id": number,
        "cluster_detection_method": "deactivate",
        "coordinator_bind_address": address if host in _LOOPBACK else None,
    }
