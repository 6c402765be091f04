"""Opens the multitask models, pickles and unfinished runs of formats 1 and 2.

A checkpoint holds only the weights and the step's number, and the rest follows from the rules of
its release, by which the run must also end. An edition names those rules:

0. The first.
1. A frozen run is lengthened.
2. Probabilities are calibrated.
3. Today's: pairs are read in order, small data gets more steps, idle heads stand still, far-out
   numbers are clipped, labels follow `LabelRules`, and seen rows are neither held out nor scored.
   A CPU may multiply in bfloat16, long texts are read in windows, and pretrained heads are kept.
   The preset `cpu-best` has MPNet.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dvcos_jax.migrations.data import upgrade_seen

if TYPE_CHECKING:
    from dvcos_jax.bert.encoder import TextEncoder
    from dvcos_jax.multitask.checks import CheckedTask
    from dvcos_jax.multitask.run import Run
    from dvcos_jax.settings.multitask import Settings

# These stand beside a run's identity. The second marks edition 2, which stated no number.
EDITION_KEYS = ("edition", "calibrates")


class PickledTask(NamedTuple):
    spec: Any
    head: Any
    prints: np.ndarray  # of its training examples


def upgrade_pickled_model(state: Mapping[str, Any]) -> dict[str, Any]:
    """Returns today's attributes for a pickle that holds a `MultitaskModel`'s own."""
    from dvcos_jax.data.seen import Seen

    tasks = state["_tasks"]
    for task in tasks.values():
        if task.spec.pairs == "towers" and not task.spec.custom_head:
            vars(task.head)["ordered"] = False
    prints = np.concatenate([task.prints for task in tasks.values()])
    return {
        **{name: state[name] for name in ("bert", "tokenizer", "scores", "history")},
        "settings": state["settings"] | {"truncate": True},
        "specs": {name: task.spec for name, task in tasks.items()},
        "heads": {name: task.head for name, task in tasks.items()},
        "seen": Seen.from_stored(upgrade_seen(prints)),
        "inherited": Seen(),
    }


def upgrade_arrays(arrays: dict[str, np.ndarray], tasks: int) -> dict[str, np.ndarray]:
    """Adds the record of seen texts to a model that has only each task's fingerprints."""
    if "seen_keys" in arrays:
        return arrays
    prints = np.concatenate([arrays[f"seen/{number}"] for number in range(tasks)])
    return arrays | upgrade_seen(prints)


def earlier_edition(identity: Mapping[str, Any]) -> int | None:
    """Returns the edition of a checkpoint's identity, or None if it is today's or there is none."""
    if not identity or identity.get("edition", 0) >= 3:
        return None
    if "edition" in identity:
        return identity["edition"]
    if "calibrates" in identity:
        return 2
    return 1 if identity.get("steps") else 0  # Lengthening a run gave it `steps`.


def with_earlier_preset(
    preset: str, settings: "Settings", changes: Mapping[str, Any]
) -> "Settings":
    """Gives `cpu-best` the values that it had before edition 3, where the user set none."""
    if preset != "cpu-best":
        return settings
    earlier: dict[str, Any] = {
        "encoder": "intfloat/e5-small-v2",
        "pairs": "by-kind",
        "learning_rate": 2e-4 * (10 if settings.lora_rank else 1),
        "frozen_layers": 6,
    }
    return replace(settings, **{name: x for name, x in earlier.items() if name not in changes})


def define_earlier_run(
    edition: int,
    tasks: list["CheckedTask"],
    settings: "Settings",
    changes: Mapping[str, Any],
    encoder: "TextEncoder",
) -> tuple["Run", "TextEncoder"]:
    """Does what `define_run` did before edition 3, and returns the encoder as it was read then."""
    from dvcos_jax.multitask.evaluate import fit_temperature
    from dvcos_jax.multitask.optimizer import adamw, default_optimizer
    from dvcos_jax.multitask.run import Run, run_identity, with_encoder_defaults
    from dvcos_jax.runtime.startup import start_jax

    poolings = encoder.recipe.poolings if encoder.is_ours else ()
    recipe = encoder.recipe._replace(poolings=poolings, max_length=None, prompt="")
    encoder = replace(encoder, recipe=recipe)
    settings = with_encoder_defaults(settings, changes, encoder)
    if settings.pairs == "ordered" and "pairs" not in changes:
        settings = replace(settings, pairs="towers")

    tasks = [_split_by_hash(_with_earlier_spec(task)) for task in tasks]
    seen = reduce(or_, (task.seen() for task in tasks), encoder.seen)
    tasks = [  # Every dev example counted.
        task._replace(protocol=seen.scored(task.dev.texts).fields) if task.dev else task
        for task in tasks
    ]

    length = _earlier_length(edition, [len(task.train.texts) for task in tasks], settings)
    named = replace(settings, steps=length.get("steps", settings.steps), truncate=False)
    identity = run_identity(tasks, named)
    identity["edition"] = edition
    settings = replace(settings, **length, truncate=True)
    if settings.dtype == "auto" and start_jax() == "cpu":
        settings = replace(settings, dtype="float32")

    def calibrate(spec: Any, logits: np.ndarray, examples: Any) -> Any:
        if edition < 2 or not spec.classes:
            return spec
        return replace(spec, temperature=fit_temperature(spec, logits, examples))

    optimizer = (default_optimizer if settings.schedule == "sequential" else adamw)(settings)
    return Run(tasks, settings, seen, encoder.seen, identity, optimizer, calibrate), encoder


def _with_earlier_spec(task: "CheckedTask") -> "CheckedTask":
    spec = replace(task.spec, by_error=False, windowed=False)
    if spec.pairs == "ordered" and not task.options.pairs:
        spec = replace(spec, pairs="towers")
    if spec.range and not spec.range_is_stated:
        spec = replace(spec, range=(float(min(task.train.labels)), float(max(task.train.labels))))
    return task._replace(spec=spec)


def _split_by_hash(task: "CheckedTask") -> "CheckedTask":
    from dvcos_jax.data.copies import Hashes

    prints = Hashes.of(task.train.texts).prints
    distinct = np.unique(prints)
    if task.dev or len(distinct) < 20:
        return task
    held = prints < distinct[min(len(distinct) // 10, 2000)]
    train, dev = (task.train.take(np.flatnonzero(rows)) for rows in (~held, held))
    return task._replace(train=train, dev=dev)


def _earlier_length(edition: int, sizes: list[int], settings: "Settings") -> dict[str, Any]:
    """Returns the `epochs` or the `steps` that the edition chose, if the user stated neither."""
    if settings.epochs or settings.steps:
        return {}
    sizes = [min(size, settings.max_examples or size) for size in sizes]
    batches = sum(math.ceil(size / settings.batch_size) for size in sizes)
    epochs = max(min(math.ceil(300 / batches), 20), 3)
    in_a_step = len(sizes) if settings.schedule == "interleaved" else 1
    enough = 5000 * len(sizes) // in_a_step
    if settings.frozen and edition >= 1 and epochs * math.ceil(batches / in_a_step) < enough:
        return {"steps": enough}
    return {"epochs": epochs}
