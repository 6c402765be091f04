"""Starts a run's heads from those that came with its encoder."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from dvcos_jax.bert.checkpoint_heads import (
    MASKED,
    TOKENS,
    CheckpointHead,
    classifier_kind,
    head_activation,
    read_head,
)
from dvcos_jax.bert.encoder import TextEncoder
from dvcos_jax.common import model_folder
from dvcos_jax.common.arrays import under
from dvcos_jax.common.errors import DvcosWarning, listed
from dvcos_jax.multitask.checks import CheckedTask
from dvcos_jax.multitask.tasks import MASKED_LM, class_matcher
from dvcos_jax.settings.multitask import Settings


def adopt_heads(
    tasks: list[CheckedTask], settings: Settings, changes: Mapping[str, Any], encoder: TextEncoder
) -> tuple[list[CheckedTask], Settings]:
    """Starts each task from the encoder's own head if that fits it, with that head's pooling."""
    config, checkpoint = encoder.bert.config, encoder.checkpoint
    kind = checkpoint and classifier_kind(checkpoint)
    head = read_head(checkpoint, config, kind) if checkpoint and kind else None
    if head and head.kind != TOKENS and changes.get("pooling", head.pooling) != head.pooling:
        head = None
    adopted = [head and _with_classifier(task, head, changes) for task in tasks]
    if any(adopted) and head and head.kind != TOKENS:
        settings = replace(settings, pooling=head.pooling)
    elif kind and not any(adopted):
        labels = f" Its labels are {listed(head.labels)}." if head and head.labels else ""
        _warn(
            f"{encoder.name} has a task's head, which fits no task here and is not loaded.{labels}"
        )

    def settle(task: CheckedTask) -> CheckedTask:
        spec = task.spec
        if spec.is_masked:
            own = _masked_head(encoder, changes.get("encoder"))
            if own is None:
                _warn(
                    f"{encoder.name} has no head for masked tokens, so {spec.name!r} starts a new "
                    f"one. That needs far more text than one such as BERT's own."
                )
            activation = own.activation if own else head_activation(config, MASKED)
            return task._replace(
                spec=replace(spec, activation=activation), start=own and own.weights
            )
        if spec.by_word and not spec.custom_head:  # So that transformers can hold it.
            return task._replace(spec=replace(spec, activation=head_activation(config, TOKENS)))
        return task

    return [own or settle(task) for task, own in zip(tasks, adopted, strict=True)], settings


def _with_classifier(
    task: CheckedTask, head: CheckpointHead, changes: Mapping[str, Any]
) -> CheckedTask | None:
    """Gives the task the head's outputs for its own classes, if the head has them all."""
    spec, options = task.spec, task.options
    if (
        spec.custom_head
        or spec.by_cosine
        or spec.is_masked
        or spec.by_word != (head.kind == TOKENS)
    ):
        return None
    apart = (
        options.pairs or changes.get("pairs", "joint")
    ) != "joint" or options.batch_loss == "cosent"
    if (spec.pairs and apart) or bool(spec.classes) != bool(head.labels):
        return None
    names = list(head.labels)
    found = list(map(class_matcher(names), spec.classes))
    if not set(found) <= set(names) or len(set(found)) < len(found):
        return None
    columns = [names.index(name) for name in found] or [0]
    own = {name: head.weights[name][..., columns] for name in ("linear.kernel", "linear.bias")}
    if spec.range and head.gives_the_score:  # Our sigmoid is then that line, mid-range.
        middle, slope = sum(spec.range) / 2, 4 / (spec.range[1] - spec.range[0])
        own = {name: slope * (x - middle * (name == "linear.bias")) for name, x in own.items()}
    spec = replace(spec, pairs=spec.pairs and "joint", activation=head.activation)
    return task._replace(spec=spec, start={**head.weights, **own})


def _masked_head(encoder: TextEncoder, source: Any) -> CheckpointHead | None:
    """Returns the checkpoint's head for masked tokens, or that of a multitask model."""
    if encoder.checkpoint:
        return read_head(encoder.checkpoint, encoder.bert.config, MASKED)
    if not (
        isinstance(source, str | PathLike)
        and model_folder.kind_of(source) == model_folder.MULTITASK
    ):
        return None
    _, fields, arrays = model_folder.load(source)
    for number, task in enumerate(fields["tasks"]):
        if task["kind"] == MASKED_LM:
            own = {name: np.array(x) for name, x in under(f"head/{number}/", arrays).items()}
            return CheckpointHead(MASKED, task["activation"], own)
    return None


def _warn(message: str) -> None:
    warnings.warn(message, DvcosWarning, stacklevel=3)
