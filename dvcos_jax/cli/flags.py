"""Makes flags of the declared settings, and puts flags in place of their names in messages."""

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
from dvcos_jax.settings.multitask import PRESETS, Resuming, Settings

# FROM cli.settings:

CLASSIFIER = declared(ClassifierSettings)
MULTITASK = declared(Settings)
RESUMING = declared(Resuming)
# Messages name these too. They are arguments of a call, and no settings of a model.
_ARGUMENTS = (
    *("preset", "task", "pooling", "max_length", "checkpoint_minutes"),
    *("megabytes", "min_confidence", "target_accuracy", "missing_label", "exact_labels"),
)
_ASSIGNED = re.compile(r"""set `(\w+)=(True|'[^'\\\n]*'|"[^"\\\n]*")`""")


def add_setting_flags(group: Any, settings: Iterable[Setting], show_defaults: bool = True) -> None:
    """Adds a flag for each setting. One that is not given stays out of the parsed options."""
    for setting in settings:
        if setting.flag:
            told = setting.help
            if show_defaults:
                told += f" ({setting.default})".lower()
            group.add_argument(
                setting.flag,
                dest=setting.name,
                default=argparse.SUPPRESS,
                help=told.replace("%", "%%"),
                **argument_for(setting.rule),
            )


def argument_for(rule: Rule) -> dict[str, Any]:
    """Returns the keywords by which argparse reads a value of the rule's kind."""
    if rule.is_switch:
        return {"action": argparse.BooleanOptionalAction}
    if rule.choices:
        return {"choices": list(rule.choices), "type": type(rule.choices[0])}
    metavars: dict[Any, str] = {int: "N", float: "X"}
    return {"type": _parser(rule), "metavar": metavars.get(rule.parse, "NAME")}


def given_settings(options: argparse.Namespace, settings: Mapping[str, Setting]) -> dict[str, Any]:
    """Returns those of the settings whose flags are in the parsed options."""
    return {name: value for name, value in vars(options).items() if name in settings}


def as_flags(settings: Mapping[str, Any]) -> str:
    """Writes a classifier's settings that take a value as they would be typed."""
    return " ".join(f"{CLASSIFIER[name].flag} {value}" for name, value in settings.items())


def with_flags(message: str, command: str) -> str:
    """Puts flags in place of the library's names for settings, which stand in backticks."""
    flags = {name: flag_of(name) for name in _ARGUMENTS}
    settings = CLASSIFIER
    if command == "multitask":
        settings = MULTITASK | RESUMING
        flags["yelp"] = "--yelp"
    flags |= {name: setting.flag for name, setting in settings.items() if setting.flag}
    message = _ASSIGNED.sub(partial(_as_typed, in_a_task=command == "multitask"), message)
    return re.sub(r"`(\w+)`", lambda name: flags.get(name[1], name[0]), message)


def _as_typed(assigned: re.Match[str], in_a_task: bool) -> str:
    """Writes Python's `name=value` as a flag, or as a line of a task's table."""
    name, value = assigned[1], ast.literal_eval(assigned[2])
    if in_a_task:
        return f"write {name} = {json.dumps(value, ensure_ascii=False)} in the task"
    return f"pass {flag_of(name)}" + ("" if value is True else f"={shlex.quote(value)}")


def _parser(rule: Rule) -> Callable[[str], Any]:
    """Returns a function that parses a flag's text as one of the rule's words, or as a value."""

    def parse(text: str) -> Any:
        try:
            return rule.value_of(text)
        except ValueError:
            raise argparse.ArgumentTypeError(f"{text!r} is not {rule.wording}") from None

    return parse


# FROM cli.file_flags: Declares the flags that say how to read a file, and turns them into a
# `Layout`.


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


# FROM cli.multitask_options: Declares the flags of `dvcos multitask`.
#
# A flag that is not given keeps the task file's or the preset's value.

EXAMPLE = """tasks.toml --out model

where tasks.toml holds, for each task:
  [tasks.mood]
  kind = "classification"  # or multilabel, regression, token_classification,
                           # pair_classification or scored_pairs
  train = "mood.csv"
  dev = "mood-dev.csv\""""


def add_multitask_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("source", metavar="TASKS", help="a TOML file; or cs224n, sst, quora, sts, cfimdb or yelp")
    add("--out", required=True, metavar="DIR", help="the folder for the model")
    add(
        "--preset",
        choices=list(PRESETS),
        help="MiniLM for a laptop (the default), E5-small for more accuracy there, BERT-base for "
        "an accelerator, or the report's",
    )
    add("--yelp", action="store_true", help="give SST-5 a first stage on Yelp")
    add("--weight", action="append", type=_weight, metavar="TASK=X", help="a factor on its loss")
    add_setting_flags(command.add_argument_group("resuming and logging"), RESUMING.values())
    changes = command.add_argument_group("changes to the preset (none lifts a limit)")
    add_setting_flags(changes, MULTITASK.values(), show_defaults=False)


def _weight(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    try:
        return name, float(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not as in sst=2") from None


# FROM cli.distributing: Lets `train` and `multitask` run as several processes, under
# `jax.distributed`.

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
def joining(options: argparse.Namespace) -> Iterator[None]:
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
