"""Turns an encoder and its tokenizer into the fields and arrays of a saved model, and back.

Every stored name is spelled out here, or for the weights in the encoder's architecture. The names
must not change, so after renaming a field, change only its side of a table.
"""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from dvcos_jax.bert.config import BertConfig
from dvcos_jax.bert.model import Bert
from dvcos_jax.bert.tokenizer import BertTokenizer
from dvcos_jax.bert.weights import as_tensors
from dvcos_jax.common import storage
from dvcos_jax.common.seen import Seen
from dvcos_jax.settings.declaring import identifying

_ENCODER, _LEARNT = "encoder/", "learnt/"
# Each table goes from a name in the code to the name on disk.
_FORMAT_1_CONFIG_KEYS = {
    "vocab_size": "vocab_size",
    "hidden_size": "hidden_size",
    "num_hidden_layers": "num_hidden_layers",
    "num_attention_heads": "num_attention_heads",
    "intermediate_size": "intermediate_size",
    "max_position_embeddings": "max_position_embeddings",
    "type_vocab_size": "type_vocab_size",
    "hidden_act": "hidden_act",
    "hidden_dropout_prob": "hidden_dropout_prob",
    "attention_probs_dropout_prob": "attention_probs_dropout_prob",
    "initializer_range": "initializer_range",
    "layer_norm_eps": "layer_norm_eps",
    "pad_token_id": "pad_token_id",
}
# The keys that came after format 1 are written only where they differ from their defaults.
_CONFIG_KEYS = _FORMAT_1_CONFIG_KEYS | {"model_type": "model_type"}
_TOKENIZER_KEYS = {"max_length": "max_length", "pad_id": "pad_id", "prompt": "prompt"}


def to_stored(
    bert: Bert, tokenizer: BertTokenizer, seen: Seen | None = None
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Returns the manifest's fields and the arrays that hold an encoder and its tokenizer.

    The fields are "bert" and "tokenizer". The arrays are "tokenizer"; the weights, whose names
    start with "encoder/"; and under "learnt/", the texts whose labels those have `seen`.
    """
    config = identifying(asdict(bert.config), BertConfig, _FORMAT_1_CONFIG_KEYS)
    options = {name: getattr(tokenizer, name) for name in _TOKENIZER_KEYS}
    fields = {
        # A field with no key is an error, so that none is lost.
        "bert": {_CONFIG_KEYS[name]: value for name, value in config.items()},
        "tokenizer": {_TOKENIZER_KEYS[name]: x for name, x in options.items() if x != ""},
    }
    arrays = {_ENCODER + name: array for name, array in as_tensors(bert).items()}
    arrays["tokenizer"] = np.frombuffer(tokenizer.definition.encode(), np.uint8)
    return fields, arrays | (seen.to_stored(_LEARNT) if seen else {})


def from_stored(
    fields: Mapping[str, Any], arrays: Mapping[str, np.ndarray], source: str
) -> tuple[Bert, BertTokenizer]:
    """Rebuilds an encoder, in float32, and its tokenizer. Other fields and arrays are ignored.

    Call it within `storage.interpreting`. `source` names the model in messages.
    """
    with storage.as_damage():
        config = BertConfig(**_by_name(fields["bert"], _CONFIG_KEYS))
    for key, value in fields["tokenizer"].items():
        storage.require(type(value) is (str if key == "prompt" else int), "tokenizer")
    tensors = {k.removeprefix(_ENCODER): v for k, v in arrays.items() if k.startswith(_ENCODER)}
    definition = arrays["tokenizer"].tobytes().decode()
    tokenizer = BertTokenizer(definition, **_by_name(fields["tokenizer"], _TOKENIZER_KEYS))
    return Bert._from_tensors(config, tensors, source), tokenizer


def learnt(fields: Mapping[str, Any], arrays: Mapping[str, np.ndarray], prefix: str = "") -> Seen:
    """Returns the texts whose labels a saved model's encoder has learnt.

    Formats 1 and 2 have only the model's own texts, which count if the encoder trained on them.
    """
    if (seen := Seen.from_stored(arrays, prefix + _LEARNT)) is not None:
        return seen
    settings, names = fields.get("settings", {}), []
    # A classifier that took another's encoder, which may have been tuned, kept that one's name.
    name = fields.get("pretrained", {}).get("name")
    if name and (settings.get("fine_tune") or settings.get("encoder", name) != name):
        names = ["seen_labelled"]
    elif fields.get("kind") == storage.MULTITASK and not settings["frozen"]:
        names = [f"seen/{task}" for task in range(len(fields["tasks"]))]
    prints = [np.empty(0, np.uint64), *(arrays[key] for key in names)]
    return Seen.of_fingerprints(np.concatenate(prints))


def _by_name(stored: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, Any]:
    """Renames stored values from their keys on disk to their names in the code."""
    names = {key: name for name, key in keys.items()}
    return {names[key]: value for key, value in stored.items()}
