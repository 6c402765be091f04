"""Declares a setting once, with a rule that serves Python, flags and TOML files alike.

Its check, flag, help and docstring all follow from the declaration:

    @dataclass
    class Settings:
        dimensions: int = setting(128, whole(2, 2048), "The length of a vector.")
"""

import math
import re
import sys
import textwrap
from collections.abc import Callable, Collection, Mapping
from dataclasses import field, fields, make_dataclass
from functools import cache
from numbers import Integral, Real
from typing import Any, NamedTuple

from dvcos_jax.common.errors import DvcosError


class Rule(NamedTuple):
    """The values that a setting takes.

    Attributes:
      accepts: tests a value.
      wording: completes the sentence "The setting must be ...".
      parse: turns a flag's text into a value, as `int` does.
      choices: the values that a flag can name, if there are only a few. A rule whose choices
        include both `True` and `False` makes a pair of flags, `--name` and `--no-name`.
      words: further values beside those that `parse` reads, such as `"auto"` or `None`.
    """

    accepts: Callable[[Any], bool]
    wording: str
    parse: Callable[[str], Any] = str
    choices: tuple[Any, ...] = ()
    words: tuple[str | None, ...] = ()

    def or_else(self, word: str | None) -> "Rule":
        """Returns a rule that takes one more value."""
        return self._replace(
            accepts=lambda x: x == word or self.accepts(x),
            wording=f"{self.wording} or {word!r}",
            words=(*self.words, word),
        )

    def or_any(self, accepts: Callable[[Any], bool], wording: str) -> "Rule":
        """Returns a rule that also takes a kind of object that only Python can give."""
        return self._replace(
            accepts=lambda x: accepts(x) or self.accepts(x), wording=f"{self.wording}, or {wording}"
        )

    @property
    def is_switch(self) -> bool:
        """Whether the setting is given by a pair of flags, one for true and one for false."""
        return {"True", "False"} <= set(map(repr, self.choices))

    def value_of(self, text: str) -> Any:
        """Parses a flag's text as one of the rule's words, or as a value. It checks nothing."""
        words = {str(word).lower(): word for word in (*self.choices, *self.words)}
        return words[text] if text in words else self.parse(text)

    def read(self, name: str, text: str) -> Any:
        """Returns the value that a flag's text stands for, or raises a `DvcosError`."""
        try:
            value = self.value_of(text)
        except ValueError:
            value = text
        self.check(name, value)
        return value

    def check(self, name: str, value: Any) -> None:
        """Raises a `DvcosError` unless the rule accepts the value."""
        if not self.accepts(value):
            raise DvcosError(f"`{name}` must be {self.wording}, not {value!r:.80}.")


def one_of(*choices: Any) -> Rule:
    wording = f"one of {', '.join(map(repr, choices))}"
    return Rule(lambda x: x in choices, wording, choices=choices)


def whole(low: int, high: float = math.inf) -> Rule:
    limits = f"from {low} to {high}" if high < math.inf else f"of at least {low}"
    return Rule(
        lambda x: isinstance(x, Integral) and low <= int(x) <= high, f"a whole number {limits}", int
    )


def _is_between(low: float, x: Any, high: float) -> bool:
    return isinstance(x, Real) and low <= (x if isinstance(x, int) else float(x)) <= high


POSITIVE = Rule(
    lambda x: _is_between(math.ulp(0), x, sys.float_info.max), "a positive number", float
)
# Training multiplies and squares such a factor in float32, which a larger one would overflow.
FACTOR = Rule(lambda x: _is_between(1e-12, x, 1e12), "a positive number from 1e-12 to 1e12", float)
SHARE = Rule(lambda x: _is_between(0, x, 1) and x != 1, "at least 0 and under 1", float)
WEIGHT = Rule(lambda x: _is_between(0, x, sys.float_info.max), "0 or a positive number", float)
SWITCH = Rule(lambda x: isinstance(x, bool), "true or false", choices=(True, False))
DTYPE = one_of("auto", "float32", "bfloat16", "float16")
EXPORT_FORMAT = one_of("transformers", "wheel")
LABELS = Rule(
    lambda x: (
        isinstance(x, str | Real)
        or (isinstance(x, list | tuple) and all(isinstance(y, str | int | float) for y in x))
    ),
    'a label, as in "-" or -1, or a list of them',
)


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
        rule, text, flag = (found.metadata[key] for key in ("rule", "help", "flag"))
        flag = flag_of(found.name) if flag is True else flag or None
        settings[found.name] = Setting(found.name, found.default, rule, text, flag)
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


def frozen(settings: Any) -> Any:
    """Returns a frozen dataclass with an object's settings, and nothing else of that object."""
    values = {found.name: getattr(settings, found.name) for found in fields(settings)}
    return _frozen_class(settings.__class__)(**values)


@cache
def _frozen_class(cls: Any) -> type:
    own = [(x.name, x.type, field(default=x.default, metadata=x.metadata)) for x in fields(cls)]
    return make_dataclass("FrozenSettings", own, frozen=True, kw_only=True)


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
