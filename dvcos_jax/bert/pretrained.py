"""`open_encoder`: the one way in which the library opens an encoder, whatever its source."""

import os
from dataclasses import replace
from hashlib import sha256
from typing import Any

import jax

from dvcos_jax.bert.checkpoint import OURS, Checkpoint, Name
from dvcos_jax.bert.checkpoint_heads import classifier_kind
from dvcos_jax.bert.config import BertConfig, read_config
from dvcos_jax.bert.encoder import TextEncoder, bert_from_stored, seen_from_stored
from dvcos_jax.bert.inference import weights_in_layers
from dvcos_jax.bert.model import Bert
from dvcos_jax.bert.recipe import Origin, Recipe, read_recipe
from dvcos_jax.bert.tokenizer import BertTokenizer
from dvcos_jax.bert.weights import as_tensors, read_seen, read_tensors
from dvcos_jax.common import model_folder
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.seen import Seen
from dvcos_jax.runtime.devices import require_device_memory
from dvcos_jax.runtime.resources import require_memory
from dvcos_jax.runtime.startup import start_jax

_COPIES_TO_LOAD = 3  # the file, the model, and the arrays in between


def open_encoder(
    source: Name | Checkpoint | Bert,
    *,
    revision: str | None = None,
    tokenizer: BertTokenizer | None = None,
    dtype: Any = "float32",
    for_heads: bool = False,
) -> TextEncoder:
    """Opens an encoder as its makers say, with the record of the labels that it has learnt.

    Its makers may state no pooling or length. `TextEncoder.configure` settles those.

    Args:
      source: a Hugging Face name, NAME@REVISION, a checkpoint's folder, that of a model of ours, or
        a `Bert`, which is copied.
      revision: a branch or commit on the Hub.
      tokenizer: for a `Bert`, in place of the one that it came with.
      dtype: of its matrix products.
      for_heads: whether the caller reads the pooled states. It then needs no later step of the
        recipe, and itself reads any classifier's head.
    """
    if isinstance(source, Bert):
        encoder = _open_bert(source, tokenizer, for_heads)
        # The user may go on to train it, with a step that consumes its arrays.
        return replace(encoder, bert=jax.device_put(source.astype(dtype), may_alias=False))
    if tokenizer is not None:
        raise DvcosError("`tokenizer` goes with a Bert. Pass one as `encoder`, or leave it out.")
    if isinstance(source, str | os.PathLike) and source and model_folder.kind_of(source):
        encoder = _open_model(source)
        _require_room(encoder.bert.config, str(source))
        return replace(encoder, bert=encoder.bert.astype(dtype))
    checkpoint = source if isinstance(source, Checkpoint) else Checkpoint.find(source, revision)
    return _open_checkpoint(checkpoint, dtype, for_heads)


def _open_checkpoint(checkpoint: Checkpoint, dtype: Any, for_heads: bool) -> TextEncoder:
    """Reads the small files first, so that an encoder is refused before its weights are fetched."""
    config = read_config(checkpoint)
    _require_room(config, checkpoint.name)
    recipe = read_recipe(checkpoint)
    _require_supported(recipe, for_heads)
    tokenizer = BertTokenizer.from_checkpoint(checkpoint, recipe.max_length, recipe.lowercase)
    is_classifier = classifier_kind(checkpoint) is not None
    heads = config.architecture.task_heads if for_heads and is_classifier else ()
    bert = Bert.from_tensors(config, read_tensors(checkpoint), checkpoint.name, heads, dtype=dtype)
    seen = read_seen(checkpoint)
    if is_classifier and OURS not in checkpoint.json("config.json"):
        seen |= Seen(has_all_unlabelled=False)  # So it gets scores, under the protocol "unknown".
    return TextEncoder(checkpoint.name, bert, tokenizer, recipe, seen, checkpoint)


def _open_model(model: Name) -> TextEncoder:
    """Opens the encoder in a classifier or a multitask model of ours."""
    folder, fields, arrays = model_folder.load(model)
    with model_folder.report_damage(folder):
        if "pretrained" in fields:
            return TextEncoder.from_stored(fields, arrays)
        if fields["kind"] != model_folder.MULTITASK:
            raise DvcosError(
                f"The model in {folder} has no pretrained encoder. Give `encoder` a Hugging Face "
                f"name, a checkpoint's folder, or a multitask model's."
            )
        bert, tokenizer = bert_from_stored(fields, arrays, str(folder))
        recipe = Recipe.of_trained(tokenizer, fields["settings"]["pooling"])
        return TextEncoder(str(folder), bert, tokenizer, recipe, seen_from_stored(fields, arrays))


def _open_bert(bert: Bert, tokenizer: BertTokenizer | None, for_heads: bool) -> TextEncoder:
    """Takes all but the weights from the `Bert`'s origin, and names the encoder by a hash."""
    if tokenizer is None and bert.origin:
        tokenizer = bert.origin.tokenizer()
    if not isinstance(tokenizer, BertTokenizer):
        raise DvcosError(
            "This Bert needs its tokenizer. Pass tokenizer=BertTokenizer.from_pretrained(name)."
        )
    source, recipe, seen = bert.origin or Origin(tokenizer, Recipe(prompt=tokenizer.prompt), Seen())
    _require_supported(recipe, for_heads)
    digest = sha256(tokenizer.definition.encode())
    for weights in as_tensors(bert).values():
        digest.update(weights.data)
    checkpoint = source if isinstance(source, Checkpoint) and source.has("config.json") else None
    return TextEncoder(f"Bert {digest.hexdigest()[:16]}", bert, tokenizer, recipe, seen, checkpoint)


def _require_supported(recipe: Recipe, for_heads: bool) -> None:
    if recipe.refusal and not for_heads:
        raise DvcosError(recipe.refusal)


def _require_room(config: BertConfig, name: str) -> None:
    """Refuses an encoder that will not fit in the host's memory, or in the accelerator's."""
    size = 4 * (weights_in_layers(config) + config.vocab_size * config.hidden_size)
    purpose, remedy = f"The encoder {name}", "Choose a smaller `encoder`."
    require_memory(_COPIES_TO_LOAD * size, purpose, remedy)
    if start_jax() != "cpu":
        require_device_memory(jax.local_devices()[0], 2 * size, purpose, remedy)
