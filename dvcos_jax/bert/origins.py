"""Remembers what goes with a `Bert`: its tokenizer, and the pooling that it was trained with.

A `Bert` cannot hold these itself. They would become part of its pytree's structure, and two
encoders of one shape could then no longer be averaged, or share a compiled function.
"""

from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary


class Origin(NamedTuple):
    tokenizer: Callable[[], Any]  # It is read only when it is needed.
    pooling: str | None = None


ORIGINS: WeakKeyDictionary[Any, Origin] = WeakKeyDictionary()
