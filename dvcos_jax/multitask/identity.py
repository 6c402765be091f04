"""A run's identity: all that its weights depend on, which a resumed run must share with it."""

from collections.abc import Mapping
from hashlib import sha256
from typing import Any

import jax

from dvcos_jax.common.errors import function_name
from dvcos_jax.multitask.checking import CheckedTask
from dvcos_jax.multitask.tasks import Task
from dvcos_jax.settings.declaring import identifying
from dvcos_jax.settings.multitask import Settings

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
_ABSENT = object()


def identity(tasks: list[CheckedTask], settings: Settings) -> dict[str, Any]:
    """Returns a run's identity, as JSON.

    A setting from after format 1 is part of it only where it differs from its default, so that
    adding a setting leaves earlier runs as they were.
    """
    examples = sha256()
    for task in tasks:
        examples.update(ascii((task.train, task.dev, task.first)).encode())
    return {
        **identifying(settings.stored(), type(settings), FORMAT_1_SETTINGS),
        "tasks": [_options_of(task.given) for task in tasks],
        "examples": examples.hexdigest(),
    }


def describe_optimizer(optimizer: Any, params: Any) -> str:
    """Describes a user's optimiser by its state, since a checkpoint can only fill the same one."""
    state = jax.eval_shape(optimizer.init, params)
    shapes = [(jax.tree_util.keystr(at), a.shape) for at, a in jax.tree.leaves_with_path(state)]
    return sha256(ascii(shapes).encode()).hexdigest()[:16]


def differences(earlier: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Returns the names in which two identities differ, with those that only one of them has."""
    names = {**now, **earlier}
    return [name for name in names if earlier.get(name, _ABSENT) != now.get(name, _ABSENT)]


def _options_of(task: Task) -> str:
    """Describes a task in one line. Functions can only be compared by name."""
    head = function_name(task.head) if task.head else None
    loss = function_name(task.loss) if task.loss else None
    return f"{task.name} {task.kind} {float(task.weight)} {task.range} {task.pairs} {head} {loss}"
