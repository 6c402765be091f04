"""A run's settings, their rules, and the presets."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from os import PathLike, fspath
from typing import Any

import numpy as np

from dvcos_jax.common.errors import DvcosError, listed
from dvcos_jax.data.inputs import POSITIVE, SHARE, Rule, one_of, whole

PAIRS = one_of("joint", "towers", "report")
_SWITCH = Rule(lambda x: isinstance(x, bool), "true or false")
_NAMED_SURGERY = one_of("sum", "pcgrad", "mgda", "cagrad", "upgrad")


@dataclass(frozen=True)
class Settings:
    """The defaults are the preset `cpu`. docs/multitask.md describes each."""

    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    frozen: bool = False
    pooling: str = "mean"
    pairs: str = "towers"
    cosine: bool = True
    max_length: int | None = 256
    dropout: float = 0.1
    encoder_dropout: float | None = None
    schedule: str = "annealed"
    surgery: str | Callable[..., Any] = "sum"
    epochs: int | None = None
    steps: int | None = None
    max_examples: int | None = 8000
    first_epochs: int = 5
    batch_size: int = 32
    micro_batch_tokens: int | None = None
    learning_rate: float = 7e-5
    head_learning_rate: float | None = 1e-3
    warmup: float = 0.1
    decay: bool = True
    weight_decay: float = 0.01
    clip: float | None = 1.0
    dtype: str = "auto"
    remat: bool = False
    seed: int = 0

    def stored(self) -> dict[str, Any]:
        """As JSON, which cannot hold a function."""
        return vars(self) | ({"surgery": "custom"} if callable(self.surgery) else {})


PRESETS = {
    "cpu": Settings(),
    "best": Settings(
        encoder="google-bert/bert-base-uncased",
        pairs="joint",
        max_length=512,
        max_examples=None,
        learning_rate=5e-5,
    ),
    "report": Settings(
        encoder="google-bert/bert-base-uncased",
        pooling="pooler",
        pairs="report",
        max_length=512,
        dropout=0.3,
        schedule="interleaved",
        surgery="pcgrad",
        epochs=10,
        max_examples=None,
        learning_rate=1e-5,
        head_learning_rate=None,
        warmup=0.0,
        decay=False,
        weight_decay=0.0,
        clip=None,
    ),
}
_RULES = {
    **dict.fromkeys(("frozen", "cosine", "decay", "remat"), _SWITCH),
    **dict.fromkeys(("dropout", "warmup", "weight_decay"), SHARE),
    **dict.fromkeys(
        ("max_length", "epochs", "steps", "max_examples", "micro_batch_tokens"),
        whole(1).or_else(None),
    ),
    **dict.fromkeys(("first_epochs", "batch_size"), whole(1)),
    **dict.fromkeys(("head_learning_rate", "clip"), POSITIVE.or_else(None)),
    "encoder": Rule(lambda x: isinstance(x, str), "a folder or a Hugging Face name"),
    "pooling": one_of("mean", "cls", "pooler", "max"),
    "pairs": PAIRS,
    "encoder_dropout": SHARE.or_else(None),
    "schedule": one_of("annealed", "interleaved", "sequential"),
    "surgery": Rule(lambda x: callable(x) or _NAMED_SURGERY.accepts(x), _NAMED_SURGERY.wording),
    "learning_rate": POSITIVE,
    "dtype": one_of("auto", "float32", "bfloat16"),
    "seed": whole(0, 2**32 - 1),
}


def check_changes(changes: Mapping[str, Any]) -> None:
    for name, value in changes.items():
        if name not in _RULES:
            names = [field.name for field in fields(Settings)]
            raise DvcosError(f"There is no setting {name!r}. They are {listed(names, 40)}.")
        _RULES[name].check(name, value)


def settings_from(preset: str, changes: Mapping[str, Any]) -> Settings:
    """Surgery needs every task's gradient at each step, so either setting moves the other."""
    one_of(*PRESETS).check("preset", preset)
    changes = {name: _plain(value) for name, value in changes.items()}
    check_changes(changes)
    if changes.get("surgery", "sum") != "sum":
        changes.setdefault("schedule", "interleaved")
    apart = changes.get("schedule", "interleaved") != "interleaved"
    if apart and changes.setdefault("surgery", "sum") != "sum":
        raise DvcosError(
            f"`surgery` needs every task in each step, and the `schedule` "
            f"{changes['schedule']!r} takes one. Leave out one of the two."
        )
    return replace(PRESETS[preset], **changes)


def _plain(value: Any) -> Any:
    if isinstance(value, PathLike):
        return fspath(value)
    return value.item() if isinstance(value, np.generic) else value
