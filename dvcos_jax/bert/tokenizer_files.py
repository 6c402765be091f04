"""Reduces a checkpoint's tokenizer files to one `tokenizer.json`, and describes one for export.

That definition is edited as JSON, and not through the builders of `tokenizers`: they differ between
its releases 0.21 and 1.0, and runs are named by its hash.
"""

from typing import Any

from dvcos_jax.bert.architectures import ARCHITECTURES, Architecture, architecture_of
from dvcos_jax.bert.checkpoint import Checkpoint
from dvcos_jax.bert.config import stated_positions
from dvcos_jax.common.errors import DvcosError

_USUAL_LENGTH = 512
# tokenizer_config.json overrides the normaliser's settings, as it does in transformers.
_OVERRIDES = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
# The classes that a vocab.txt defines, each with the step that adds its special tokens.
_WORDPIECE_CLASSES = {
    "BertTokenizer": "BertProcessing",
    "DistilBertTokenizer": "BertProcessing",
    "ElectraTokenizer": "BertProcessing",
    "MPNetTokenizer": "RobertaProcessing",
}


def stated_length(checkpoint: Checkpoint) -> tuple[int, float]:
    """Returns the checkpoint's usual limit on tokens, and the most that it has positions for."""
    with checkpoint.reading("the tokenizer"):
        most = stated_positions(checkpoint.json("config.json"))
        usual = min(checkpoint.json("tokenizer_config.json").get("model_max_length") or most, most)
        if usual >= 1e9:  # transformers writes 1e30 for "not set".
            return _USUAL_LENGTH, most
        return int(usual), most


def read_definition(checkpoint: Checkpoint, lowercase: bool) -> tuple[dict[str, Any], int]:
    """Returns the contents of the tokenizer's tokenizer.json, and the id of padding.

    With `lowercase`, texts are lower-cased before the tokenizer's own normaliser sees them.
    """
    with checkpoint.reading("the tokenizer"):
        config = checkpoint.json("tokenizer_config.json")
        stated = checkpoint.json("special_tokens_map.json") | config
        model_config = checkpoint.json("config.json")
        architecture = architecture_of(model_config)
        usual = architecture.special_tokens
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
        splitter = definition.get("pre_tokenizer") or {}
        if splitter.get("type") == "ByteLevel" and config.get("add_prefix_space") is not None:
            splitter["add_prefix_space"] = config["add_prefix_space"]
        if not architecture.has_segments or model_config.get("type_vocab_size") == 1:
            definition["post_processor"] = _in_one_segment(definition.get("post_processor"))
        added = {token["content"]: token["id"] for token in definition["added_tokens"]}
        return definition, added.get(special["pad_token"], 0)


def _wordpiece(
    checkpoint: Checkpoint, config: dict[str, Any], special: dict[str, str]
) -> dict[str, Any]:
    """Builds the definition of BERT's WordPiece tokenizer from vocab.txt."""
    if not checkpoint.has("vocab.txt"):
        raise DvcosError(
            f"{checkpoint.name} has neither tokenizer.json nor vocab.txt. Put the tokenizer there "
            f"with its own `save_pretrained`."
        )
    model_config = checkpoint.json("config.json")
    stated_kind = config.get("tokenizer_class") or model_config.get("tokenizer_class")
    kind = stated_kind or architecture_of(model_config).tokenizer_class
    processor = _WORDPIECE_CLASSES.get(kind.removesuffix("Fast").removesuffix("Legacy"))
    if processor is None:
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
    is_berts = processor == "BertProcessing"
    options = {} if is_berts else {"trim_offsets": True, "add_prefix_space": False}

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
            "type": processor,
            "cls": [first, added[first]],
            "sep": [last, added[last]],
            **options,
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


def _in_one_segment(processor: dict[str, Any] | None) -> dict[str, Any] | None:
    """Returns a post-processor that adds the same special tokens, and gives every token type 0."""
    if processor and processor["type"] == "BertProcessing":
        processor = _as_template(processor)
    if processor and processor["type"] == "TemplateProcessing":
        for piece in _pieces(processor):
            piece["type_id"] = 0
    return processor


def _as_template(processor: dict[str, Any]) -> dict[str, Any]:
    """Rewrites BERT's post-processor as a template in which every token has type 0."""
    ends = processor["cls"], processor["sep"]
    first, last = ({"SpecialToken": {"id": token, "type_id": 0}} for token, _ in ends)
    text, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    return {
        "type": "TemplateProcessing",
        "single": [first, text, last],
        "pair": [first, text, last, second, last],
        "special_tokens": {
            token: {"id": token, "ids": [number], "tokens": [token]} for token, number in ends
        },
    }


def _pieces(template: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns the special tokens and the texts that a template joins, each with its `type_id`."""
    return [piece for step in template["single"] + template["pair"] for piece in step.values()]


def export_config(definition: dict[str, Any], max_length: int, pad_id: int) -> dict[str, Any]:
    """Returns the tokenizer_config.json with which transformers loads an exported tokenizer."""
    added = {token["id"]: token["content"] for token in definition["added_tokens"]}

    def special_tokens(architecture: Architecture) -> dict[str, str]:
        usual = architecture.special_tokens
        return {role: token for role, token in usual.items() if token in added.values()}

    # A definition names no architecture, so take the one whose special tokens it has most of.
    special = max(map(special_tokens, ARCHITECTURES.values()), key=len)
    if (unknown := definition["model"].get("unk_token")) in added.values():
        special["unk_token"] = unknown
    # An encoder without segments may refuse their ids.
    processor = definition.get("post_processor")
    segments = ["token_type_ids"] if _marks_segments(processor) else []
    return {
        "tokenizer_class": "PreTrainedTokenizerFast",  # which takes tokenizer.json as it is
        "model_max_length": max_length,
        "model_input_names": ["input_ids", *segments, "attention_mask"],
        **special,
        "pad_token": added.get(pad_id),
    }


def _marks_segments(processor: dict[str, Any] | None) -> bool:
    """Tells whether a post-processor may give a token type other than 0."""
    if processor and processor["type"] == "TemplateProcessing":
        return any(piece["type_id"] for piece in _pieces(processor))
    return not processor or processor["type"] != "RobertaProcessing"


def _content(token: str | dict[str, Any]) -> str:
    return token if isinstance(token, str) else token["content"]
