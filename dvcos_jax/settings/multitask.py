"""The settings of a multitask run, and its presets."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from os import PathLike, fspath
from typing import Any

from dvcos_jax.common.errors import DvcosError, listed
from dvcos_jax.settings.fields import (
    DTYPE,
    POSITIVE,
    SHARE,
    SWITCH,
    WEIGHT,
    Rule,
    declared,
    one_of,
    setting,
    whole,
)
from dvcos_jax.surgery import METHODS

SMALL_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_LORA_RATE_FACTOR = 10  # on a preset's rate, which is meant for whole matrices
PAIRS = one_of("ordered", "joint", "towers", "report")  # the ways in which a task reads its pairs
# "sum" is the plain sum. Each other name is that of a factory in `dvcos_jax.surgery`.
SURGERIES = ("sum", *METHODS)
# Released checkpoints and models hold exactly these settings. Never add a name here.
FORMAT_1_SETTINGS = (
    "encoder",
    "frozen",
    "pooling",
    "pairs",
    "cosine",
    "max_length",
    "dropout",
    "encoder_dropout",
    "schedule",
    "surgery",
    "epochs",
    "steps",
    "max_examples",
    "first_epochs",
    "batch_size",
    "micro_batch_tokens",
    "learning_rate",
    "head_learning_rate",
    "warmup",
    "decay",
    "weight_decay",
    "clip",
    "dtype",
    "remat",
    "seed",
)


@dataclass(frozen=True)
class Settings:
    """All that the weights depend on, beside the tasks. The defaults are the preset `cpu`."""

    encoder: str = setting(
        SMALL_ENCODER,
        Rule(lambda x: isinstance(x, str), "a folder or a Hugging Face name"),
        "An encoder's Hugging Face name, its folder, or that of a trained model.",
    )
    frozen: bool = setting(False, SWITCH, "Whether to train only the heads.")
    pooling: str = setting(
        "mean", one_of("mean", "cls", "pooler", "max"), "How the tokens' vectors become one."
    )
    pairs: str = setting(
        "ordered",
        one_of(*PAIRS.choices, "by-kind"),
        "How a pair is read: as one joint sequence, or as two with a head that is ordered, "
        "ignores their order (towers) or is the report's. by-kind is joint for classes, and "
        "ordered for scores.",
    )
    cosine: bool = setting(True, SWITCH, "Whether the head of two sequences gets their cosine.")
    max_length: int | None = setting(
        256, whole(1).or_else(None), "The most tokens that the encoder reads at once."
    )
    dropout: float = setting(0.1, SHARE, "The rate of dropout in the heads.")
    encoder_dropout: float | None = setting(
        None, SHARE.or_else(None), "The rate of dropout in the encoder; by default, its own."
    )
    schedule: str = setting(
        "annealed", one_of("annealed", "interleaved", "sequential"), "How the tasks take turns."
    )
    surgery: str | Callable[..., Any] = setting(
        "sum",
        one_of(*SURGERIES).or_any(callable, "a function that makes a surgery"),
        "How the tasks' gradients are combined.",
    )
    epochs: int | None = setting(
        None, whole(1).or_else(None), "The number of epochs. Each ends with a dev score."
    )
    steps: int | None = setting(
        None, whole(1).or_else(None), "The length of the run, which the epochs share."
    )
    max_examples: int | None = setting(
        8000, whole(1).or_else(None), "The most examples that a task adds to an epoch's length."
    )
    first_epochs: int = setting(5, whole(1), "Passes over the examples of a first stage.")
    batch_size: int = setting(32, whole(1), "The examples of one task in a step.")
    micro_batch_tokens: int | None = setting(
        None, whole(1).or_else(None), "A larger batch is accumulated in parts of this many tokens."
    )
    learning_rate: float = setting(7e-5, POSITIVE, "The encoder's peak rate.")
    head_learning_rate: float | None = setting(
        1e-3, POSITIVE.or_else(None), "The heads' peak rate."
    )
    warmup: float = setting(0.1, SHARE, "The share of the steps in which the rate rises.")
    decay: bool = setting(True, SWITCH, "Whether the rate then falls to zero.")
    weight_decay: float = setting(0.01, SHARE, "AdamW's decay of the weights.")
    clip: float | None = setting(
        1.0, POSITIVE.or_else(None), "The largest norm of the combined gradient."
    )
    dtype: str = setting("auto", DTYPE, "The precision of the matrix products.")
    remat: bool = setting(False, SWITCH, "Whether to recompute layers, which saves memory.")
    seed: int = setting(0, whole(0, 2**32 - 1), "The random seed.")
    frozen_layers: int = setting(
        0, whole(0), "How many of the lowest layers stay as they are, with the embeddings."
    )
    layer_decay: float = setting(
        1.0,
        Rule(lambda x: POSITIVE.accepts(x) and x <= 1, "above 0 and at most 1", float),
        "A factor on the rate for each layer further from the top.",
    )
    lora_rank: int = setting(
        0, whole(0), "Above 0, only LoRA adapters of this rank train, and are merged at the end."
    )
    truncate: bool = setting(
        False,
        SWITCH,
        "Whether a text is cut at `max_length`, and not read in windows. It is if you set that.",
    )
    adversarial: float = setting(
        0.0,
        WEIGHT,
        "The weight of SMART's smoothness term, such as 1.",
    )

    def stored(self) -> dict[str, Any]:
        """Returns the settings as JSON, which cannot hold a function.

        The keys are the public names of the settings, so they never change.
        """
        return vars(self) | ({"surgery": "custom"} if callable(self.surgery) else {})


@dataclass(frozen=True)
class Resuming:
    """How a run keeps its checkpoints and its log. None of this changes the trained weights."""

    restart: bool = setting(
        False, one_of(True, False), "Whether to discard an unfinished run in the model's folder."
    )
    checkpoint_minutes: float = setting(5, POSITIVE, "The time between checkpoints.")
    keep_checkpoints: int = setting(2, whole(1), "How many checkpoints to keep until the run ends.")
    tensorboard: Any = setting(
        None,
        Rule(lambda x: isinstance(x, str | PathLike) and x != "", "a folder").or_else(None),
        "A folder for TensorBoard's copy of the log.",
    )


PRESETS = {
    "cpu": Settings(),
    "cpu-best": Settings(
        encoder="sentence-transformers/all-mpnet-base-v2",
        encoder_dropout=0.0,
        learning_rate=1.5e-4,
        frozen_layers=8,
    ),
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


def check_changes(changes: Mapping[str, Any]) -> None:
    """Raises a `DvcosError` for an unknown setting, or for a value that breaks its rule."""
    settings = declared(Settings)
    for name, value in changes.items():
        if name not in settings:
            raise DvcosError(
                f"There is no setting {name!r}. They are {listed(list(settings), 40)}."
            )
        settings[name].rule.check(name, value)


def settings_from(preset: str, changes: Mapping[str, Any]) -> Settings:
    """Returns a preset's settings with the user's changes.

    Surgery needs every task's gradient at each step. So naming a surgery also chooses the
    interleaved schedule, and naming another schedule also chooses the plain sum.
    """
    one_of(*PRESETS).check("preset", preset)
    changes = {name: _as_json(value) for name, value in changes.items()}
    check_changes(changes)
    if changes.get("surgery", "sum") != "sum":
        changes.setdefault("schedule", "interleaved")
    if changes.get("schedule", "interleaved") != "interleaved":
        changes.setdefault("surgery", "sum")
        if changes["surgery"] != "sum":
            raise DvcosError(
                f"`surgery` needs every task in each step, and the `schedule` "
                f"{changes['schedule']!r} takes one. Leave out one of the two."
            )
    if changes.get("max_length"):
        changes.setdefault("truncate", True)
    if changes.get("lora_rank"):
        changes.setdefault("learning_rate", _LORA_RATE_FACTOR * PRESETS[preset].learning_rate)
    chosen = replace(PRESETS[preset], **changes)
    for name in ("frozen_layers", "layer_decay", "lora_rank", "adversarial"):
        usual = getattr(Settings, name)
        if chosen.frozen and changes.get(name, usual) != usual:
            raise DvcosError(f"`frozen` trains no layer, so `{name}` has no use. Leave out one.")
    return chosen


def _as_json(value: Any) -> Any:
    """Turns a path into a string, and one of NumPy's numbers into Python's."""
    if isinstance(value, PathLike):
        return fspath(value)
    return value.item() if getattr(value, "shape", None) == () else value
