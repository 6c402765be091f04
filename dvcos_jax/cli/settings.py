"""Makes flags of the declared settings, and puts flags in place of their names in messages."""

import argparse
import ast
import json
import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from dvcos_jax.settings.classifier import ClassifierSettings
from dvcos_jax.settings.declaring import Setting, declared, flag_of
from dvcos_jax.settings.multitask import Resuming, Settings
from dvcos_jax.settings.rules import Rule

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
