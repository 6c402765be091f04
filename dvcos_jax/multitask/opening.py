"""Opens the encoder that a run starts from: a checkpoint, a model of ours, or a user's `Bert`."""

import os
from dataclasses import replace
from hashlib import sha256
from typing import Any

import jax
import numpy as np

from dvcos_jax.bert import Bert, BertConfig, BertTokenizer
from dvcos_jax.bert.checkpoint import Checkpoint
from dvcos_jax.bert.config import read_config
from dvcos_jax.bert.origins import ORIGINS
from dvcos_jax.bert.recipe import Recipe
from dvcos_jax.bert.text_encoder import TextEncoder
from dvcos_jax.bert.weights import as_tensors
from dvcos_jax.common import storage
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.settings.declaring import declared
from dvcos_jax.settings.multitask import Settings


def given_encoder(encoder: Any, tokenizer: Any) -> TextEncoder | None:
    """Returns the encoder if it is a `Bert` or in a model of ours, and None for a checkpoint."""
    if not isinstance(encoder, Bert):
        if tokenizer is not None:
            raise DvcosError(
                "`tokenizer` goes with a Bert. Pass one as `encoder`, or leave it out."
            )
        is_ours = isinstance(encoder, str | os.PathLike) and encoder and storage.kind_of(encoder)
        return replace(TextEncoder.of_model(encoder), name=os.fspath(encoder)) if is_ours else None
    origin = ORIGINS.get(encoder)
    if tokenizer is None and origin:
        tokenizer = origin.tokenizer()
    if not isinstance(tokenizer, BertTokenizer):
        raise DvcosError(
            "This Bert needs its tokenizer. Pass tokenizer=BertTokenizer.from_pretrained(name)."
        )
    digest = sha256(tokenizer.definition.encode())
    for weights in as_tensors(encoder).values():
        digest.update(np.ascontiguousarray(weights).data)
    poolings = (origin.pooling,) if origin and origin.pooling else ()
    return TextEncoder(f"Bert {digest.hexdigest()[:16]}", encoder, tokenizer, Recipe(poolings))


def with_encoder(changes: dict[str, Any], given: TextEncoder | None) -> dict[str, Any]:
    """Names the given encoder among the settings, and keeps its pooling unless one is set."""
    if given is None:
        return changes
    own = next(iter(given.recipe.poolings), None)
    is_known = declared(Settings)["pooling"].rule.accepts(own)
    return ({"pooling": own} if is_known else {}) | changes | {"encoder": given.name}


def open_encoder(settings: Settings, given: TextEncoder | None) -> tuple[Bert, BertTokenizer]:
    """Returns an encoder for the run to consume, and a tokenizer that cuts at `max_length`."""
    dtype = precision(jax.devices()[0]) if settings.dtype == "auto" else settings.dtype
    options: dict[str, Any] = {"dtype": dtype, "remat": settings.remat}

    def length(config: BertConfig) -> int:
        return min(settings.max_length or config._longest_sequence, config._longest_sequence)

    if given:
        config = given.bert.config._with_dropout(settings.encoder_dropout)
        tokenizer = given.tokenizer._cut_at(length(config))
        bert = given.bert._copy(config=config, **options)
    else:
        checkpoint = Checkpoint.find(settings.encoder)
        tokenizer = BertTokenizer._from_checkpoint(checkpoint, length(read_config(checkpoint)))
        bert = Bert._from_checkpoint(checkpoint, settings.encoder_dropout, (), **options)
    bert._check_pooling(settings.pooling)
    return bert, tokenizer


def precision(device: Any) -> str:
    """Chooses bfloat16 where the hardware multiplies in it: on TPUs, and GPUs from Ampere on."""
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]
    fast = device.platform == "tpu" or (major.isdecimal() and int(major) >= 8)
    return "bfloat16" if fast else "float32"
