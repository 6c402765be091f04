"""Declares a setting once. Its check, flag, help and docstring all follow from the declaration.

@dataclass
class Settings:
    dimensions: int = setting(128, whole(2, 2048), "The length of a vector.")
"""

import re
import textwrap
from collections.abc import Collection, Mapping
from dataclasses import field, fields
from functools import cache
from typing import Any, NamedTuple

from dvcos_jax.settings.rules import Rule


class Setting(NamedTuple):
    name: str
    default: Any
    rule: Rule
    help: str
    flag: str | None  # It is None for a setting that only Python can give.


def setting(default: Any, rule: Rule, help: str, *, flag: str | bool = True) -> Any:
    """Returns a dataclass field that declares a setting.

    Args:
      default: the value that the setting has unless it is given. A setting that is added after a
        release must have a default that keeps the earlier behaviour.
      rule: the values that it takes.
      help: whole sentences, for `--help` and for the docstring. Put other settings in backticks.
      flag: `True` makes `--max-ngram` of `max_ngram`. A string names another flag, and `False`
        gives the setting none.
    """
    return field(default=default, metadata={"rule": rule, "help": help, "flag": flag})


def declared(cls: Any) -> dict[str, Setting]:
    """Returns the settings of a dataclass, or of an instance of one, by name."""
    settings = {}
    for found in fields(cls):
        rule, told, flag = (found.metadata[key] for key in ("rule", "help", "flag"))
        flag = flag_of(found.name) if flag is True else flag or None
        settings[found.name] = Setting(found.name, found.default, rule, told, flag)
    return settings


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def check(settings: Any) -> None:
    """Raises a `DvcosError` for the first value of a dataclass that breaks its rule."""
    for name, default, rule, _, _ in _declared_by(settings.__class__):
        value = getattr(settings, name)
        # Every prediction checks, and most settings are at their defaults.
        if type(value) is not type(default) or value != default:
            rule.check(name, value)


@cache
def _declared_by(cls: Any) -> tuple[Setting, ...]:
    return tuple(declared(cls).values())


def identifying(values: Mapping[str, Any], cls: Any, released: Collection[str]) -> dict[str, Any]:
    """Returns the values that tell one run from another.

    A setting that is not among the `released` ones counts only where it differs from its default in
    the dataclass `cls`. So a new setting does not make a stranger of an earlier run.
    """
    defaults = {found.name: found.default for found in fields(cls)}
    return {
        name: value
        for name, value in values.items()
        if name in released or name not in defaults or value != defaults[name]
    }


def documented(cls: Any) -> Any:
    """Decorates a class, and writes its settings in place of `{settings}` in its docstring."""
    if marker := re.search(r"(?m)^( *)\{settings\}", cls.__doc__ or ""):
        indents: dict[str, Any] = {
            "initial_indent": marker[1],
            "subsequent_indent": f"{marker[1]}  ",
        }
        lines = (f"{found.name}: {found.help}" for found in declared(cls).values())
        entries = "\n".join(textwrap.fill(line, 96, **indents) for line in lines)
        cls.__doc__ = cls.__doc__.replace(marker[0], entries)
    return cls
