"""Reduces the files that describe a checkpoint's tokenizer to one `tokenizer.json`."""

import math
from typing import Any

from dvcos_jax.bert.architectures import ARCHITECTURES, Architecture, architecture_of
from dvcos_jax.bert.checkpoint import Checkpoint
from dvcos_jax.common.errors import DvcosError

# tokenizer_config.json overrides the normaliser's settings, as it does in transformers.
_OVERRIDES = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_WORDPIECE_CLASSES = ("BertTokenizer", "DistilBertTokenizer", "ElectraTokenizer")
_USUAL_LENGTH = 512


def read_definition(checkpoint: Checkpoint, lowercase: bool) -> tuple[dict[str, Any], int]:
    """Returns the contents of the tokenizer's tokenizer.json, and the id of padding.

    With `lowercase`, texts are lower-cased before the tokenizer's own normaliser sees them.
    """
    with checkpoint.reading("the tokenizer"):
        config = checkpoint.json("tokenizer_config.json")
        stated = checkpoint.json("special_tokens_map.json") | config
        usual = architecture_of(checkpoint.json("config.json")).special_tokens
        special = {role: _content(stated.get(role) or token) for role, token in usual.items()}
        definition = checkpoint.json("tokenizer.json") or _wordpiece(checkpoint, config, special)
        # Some files keep the padding and the cut of their last use in training.
        definition |= {"padding": None, "truncation": None}
        normalizer = definition.get("normalizer") or {}
        if normalizer.get("type") == "BertNormalizer":
            normalizer |= {ours: config[its] for its, ours in _OVERRIDES.items() if its in config}
        if lowercase and not normalizer.get("lowercase"):
            steps = [{"type": "Lowercase"}, *filter(None, [normalizer])]
            definition["normalizer"] = {"type": "Sequence", "normalizers": steps}
        added = {token["content"]: token["id"] for token in definition["added_tokens"]}
        return definition, added.get(special["pad_token"], 0)


def stated_length(checkpoint: Checkpoint) -> tuple[int, float]:
    """Returns the checkpoint's usual limit on tokens, and the most that it has positions for."""
    with checkpoint.reading("the tokenizer"):
        config = checkpoint.json("config.json")
        architecture = architecture_of(config)
        positions = config.get(architecture.config_keys.get("max_position_embeddings"), math.inf)
        most = positions - architecture.position_offset
        usual = min(checkpoint.json("tokenizer_config.json").get("model_max_length") or most, most)
        if usual >= 1e9:  # transformers writes 1e30 for "not set".
            return _USUAL_LENGTH, most
        return int(usual), most


def tokenizer_config(definition: dict[str, Any], max_length: int, pad_id: int) -> dict[str, Any]:
    """Returns the tokenizer_config.json with which transformers loads an exported tokenizer."""
    added = {token["id"]: token["content"] for token in definition["added_tokens"]}

    def special_tokens(architecture: Architecture) -> dict[str, str]:
        usual = architecture.special_tokens
        return {role: token for role, token in usual.items() if token in added.values()}

    # A definition names no architecture, so take the one whose special tokens it has most of.
    special = max(map(special_tokens, ARCHITECTURES.values()), key=len)
    return {
        "tokenizer_class": "PreTrainedTokenizerFast",  # which takes tokenizer.json as it is
        "model_max_length": max_length,
        "model_input_names": ["input_ids", "token_type_ids", "attention_mask"],
        **special,
        "pad_token": added.get(pad_id),
    }


def _content(token: str | dict[str, Any]) -> str:
    return token if isinstance(token, str) else token["content"]


def _wordpiece(
    checkpoint: Checkpoint, config: dict[str, Any], special: dict[str, str]
) -> dict[str, Any]:
    """Builds the definition of BERT's WordPiece tokenizer from vocab.txt."""
    if not checkpoint.has("vocab.txt"):
        raise DvcosError(
            f"{checkpoint.name} has neither tokenizer.json nor vocab.txt. Put the tokenizer there "
            f"with its own `save_pretrained`."
        )
    kind = config.get("tokenizer_class") or checkpoint.json("config.json").get("tokenizer_class")
    if kind and not kind.startswith(_WORDPIECE_CLASSES):
        raise DvcosError(
            f"{checkpoint.name} needs a {kind}, and has no tokenizer.json that defines it. Choose "
            f"a checkpoint with one, or pass ids from your own tokenizer to Bert."
        )
    lines = (checkpoint.folder / "vocab.txt").read_text("utf-8-sig").removesuffix("\n").split("\n")
    vocabulary = {token: number for number, token in enumerate(lines)}
    added = {token: vocabulary[token] for token in special.values() if token in vocabulary}
    added |= checkpoint.json("added_tokens.json")
    first = special["cls_token"]
    last = special["sep_token"]

    def added_token(token: str) -> dict[str, Any]:
        is_special = token in special.values()
        return {
            "id": added[token],
            "content": token,
            "special": is_special,
            "normalized": not is_special,
            "single_word": False,
            "lstrip": False,
            "rstrip": False,
        }

    return {
        "version": "1.0",
        "added_tokens": [added_token(token) for token in sorted(added, key=added.__getitem__)],
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": True,
            "strip_accents": None,
            "lowercase": True,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {
            "type": "BertProcessing",
            "cls": [first, added[first]],
            "sep": [last, added[last]],
        },
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "unk_token": special["unk_token"],
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": vocabulary,
        },
    }
