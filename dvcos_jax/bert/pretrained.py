"""Opens the encoder that a run starts from: a checkpoint, a model of ours, or a user's `Bert`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from dvcos_jax.bert import Bert, BertTokenizer
from dvcos_jax.bert.encoder import TextEncoder
from dvcos_jax.bert.recipe import Dense
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.settings.fields import declared
from dvcos_jax.settings.multitask import Settings


def with_encoder_named(changes: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the user's settings, with a name in place of a `Bert`."""
    return {**changes, **({"encoder": "Bert"} if isinstance(changes.get("encoder"), Bert) else {})}


def open_for_run(
    settings: Settings, changes: Mapping[str, Any], tokenizer: BertTokenizer | None = None
) -> tuple[Settings, TextEncoder]:
    """Opens a run's encoder, and puts its own pooling and length among the settings.

    The user's `changes` win over them. So does a preset that has values of its own, except over the
    pooling that a model of ours was trained with.
    """
    source = changes.get("encoder", settings.encoder)
    encoder = TextEncoder.open(source, tokenizer=tokenizer, for_heads=True)
    recipe, own = encoder.recipe, dict[str, Any]()
    is_ours = recipe.files is None
    if settings.edition < 3:  # Such a run must finish as it began.
        recipe = recipe._replace(poolings=recipe.poolings * is_ours, max_length=None, prompt="")
    if isinstance(source, Bert):
        own["encoder"] = encoder.name
    takes_pooling = "pooling" not in changes and (is_ours or settings.pooling == Settings.pooling)
    if recipe.poolings and takes_pooling:
        own["pooling"] = _own_pooling(encoder)
    takes_length = "max_length" not in changes and settings.max_length == Settings.max_length
    if recipe.max_length and takes_length:
        own["max_length"] = recipe.max_length
    return replace(settings, **own), replace(encoder, recipe=recipe)


def open_encoder(settings: Settings, given: TextEncoder | None) -> tuple[Bert, BertTokenizer]:
    """Returns an encoder for the run to consume, and a tokenizer that cuts at `max_length`."""
    given = given or TextEncoder.open(settings.encoder, for_heads=True)
    given.bert._check_pooling(settings.pooling)
    config = given.bert.config._with_dropout(settings.encoder_dropout)
    length = min(settings.max_length or config._longest_sequence, config._longest_sequence)
    tokenizer = given.tokenizer._cut_at(length)._with_prompt(given.recipe.prompt)
    dtype = precision(jax.devices()[0]) if settings.dtype == "auto" else settings.dtype
    return given.bert._copy(dtype, config, settings.remat), tokenizer


def _own_pooling(encoder: TextEncoder) -> str:
    """Returns the `pooling` setting that reads the encoder as its recipe does."""
    recipe, pooler = encoder.recipe, encoder.bert.pooler
    pooling = recipe.poolings[0].removesuffix("_sqrt_len_tokens")
    if not declared(Settings)["pooling"].rule.accepts(pooling):
        raise DvcosError(
            f"{encoder.name} uses the pooling {pooling}, which dvcos_jax does not have. Set "
            f"`pooling`, or choose another encoder."
        )
    step = next(iter(recipe.steps), None)
    if pooling == "cls" and isinstance(step, Dense) and pooler is not None:
        is_pooler = step.activation == "Tanh" and np.array_equal(step.weight.T, pooler.kernel[...])
        return "pooler" if is_pooler else pooling  # An export states the pooler so.
    return pooling


def precision(device: Any) -> str:
    """Chooses bfloat16 where the hardware multiplies in it: on TPUs, and GPUs from Ampere on."""
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]
    fast = device.platform == "tpu" or (major.isdecimal() and int(major) >= 8)
    return "bfloat16" if fast else "float32"
