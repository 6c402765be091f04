"""The encoder architectures that `Bert` computes, and the names in their checkpoints.

To add one, write its record as a change to its closest relative's, and list it in `ARCHITECTURES`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple


class HeadNames(NamedTuple):
    """One of transformers' heads: `linear(norm(activation(dense(x))))`, or only some of those.

    The first three fields name its modules in a checkpoint. `activation` is a function's name, or
    the key of config.json that holds one.
    """

    linear: str
    dense: str | None = None
    norm: str | None = None
    activation: str | None = None


_LINEAR = HeadNames("classifier")


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """Describes the checkpoints of one family of encoders, all of which `Bert` computes.

    Attributes:
      model_class: the class of transformers that loads an export.
      tokenizer_class: the class of transformers that tokenizes, unless the checkpoint names one.
      config_keys: the key in config.json for each field of `BertConfig` that has another name
        there. A field whose key is None keeps its default.
      config_defaults: the fields whose default, where config.json has no key, is not BERT's.
      fixed_fields: the fields of `BertConfig` for which transformers implements only one value.
      assumed_config: the keys of config.json that change what the same weights compute, each with
        the one value that `Bert` implements. Any other value is refused.
      weight_prefix: what starts the encoder's weight names in a checkpoint that has a head.
      layer_prefix: what starts the weight names of a layer, with `{}` for its number.
      module_names: the checkpoint's name for each of `Bert`'s modules that holds weights. An
        architecture that names no "pooler" never has one.
      unused_weights: the prefixes of the weights that are skipped in silence.
      task_heads: the prefixes of the weights that are skipped with a warning.
      heads: each head that can be read and written, by the end of its class's name.
      head_pooling: what a head for whole sequences reads, unless config.json says.
      special_tokens: the token for each role, unless the tokenizer's files name another.
      has_segments: whether a learned vector tells a pair's first text from its second.
      positions_skip_padding: whether the padding token has a position of its own, numbered as its
        id, and the other tokens' positions are counted from the next one.
      has_relative_bias: whether attention adds a learned score for the distance between tokens.
      drops_attention_output: whether dropout applies to the attention's output.
      is_modern: whether it has the layers of `modern.py`, and no table of positions.
    """

    model_class: str
    tokenizer_class: str
    config_keys: Mapping[str, str | None]
    config_defaults: Mapping[str, Any]
    fixed_fields: Mapping[str, Any]
    assumed_config: Mapping[str, Any]
    weight_prefix: str
    layer_prefix: str
    module_names: Mapping[str, str]
    unused_weights: tuple[str, ...]
    task_heads: tuple[str, ...]
    heads: Mapping[str, HeadNames]
    head_pooling: str
    special_tokens: Mapping[str, str]
    has_segments: bool
    positions_skip_padding: bool
    has_relative_bias: bool
    drops_attention_output: bool
    is_modern: bool = False

    def first_position(self, fields: Mapping[str, Any]) -> int:
        """Returns the first token's row in the table of positions, given `BertConfig`'s fields."""
        return fields["pad_token_id"] + 1 if self.positions_skip_padding else 0


# BERT (Devlin et al. 2019), as transformers saves it. MiniLM is a BERT too.
BERT = Architecture(
    model_class="BertModel",
    tokenizer_class="BertTokenizer",
    config_keys={},
    config_defaults={},
    fixed_fields={},
    assumed_config={
        "position_embedding_type": "absolute",
        "is_decoder": False,
        "add_cross_attention": False,
    },
    weight_prefix="bert.",
    layer_prefix="encoder.layer.{}.",
    module_names={
        "embeddings.words": "embeddings.word_embeddings",
        "embeddings.positions": "embeddings.position_embeddings",
        "embeddings.segments": "embeddings.token_type_embeddings",
        "embeddings.norm": "embeddings.LayerNorm",
        "attention.query": "attention.self.query",
        "attention.key": "attention.self.key",
        "attention.value": "attention.self.value",
        "attention.output": "attention.output.dense",
        "attention_norm": "attention.output.LayerNorm",
        "expand": "intermediate.dense",
        "contract": "output.dense",
        "output_norm": "output.LayerNorm",
        "pooler": "pooler.dense",
    },
    # The heads of pretraining, and two buffers that hold no weights.
    unused_weights=("cls.", "embeddings.position_ids", "embeddings.token_type_ids"),
    task_heads=("classifier.", "qa_outputs."),
    heads={
        "SequenceClassification": _LINEAR,
        "TokenClassification": _LINEAR,
        "MaskedLM": HeadNames(
            "cls.predictions",
            "cls.predictions.transform.dense",
            "cls.predictions.transform.LayerNorm",
            "hidden_act",
        ),
    },
    head_pooling="pooler",
    special_tokens={
        "pad_token": "[PAD]",
        "unk_token": "[UNK]",
        "cls_token": "[CLS]",
        "sep_token": "[SEP]",
        "mask_token": "[MASK]",
    },
    has_segments=True,
    positions_skip_padding=False,
    has_relative_bias=False,
    drops_attention_output=True,
)

# DistilBERT (Sanh et al. 2019): BERT's layers under other names, with no segments or pooler.
DISTILBERT = replace(
    BERT,
    model_class="DistilBertModel",
    tokenizer_class="DistilBertTokenizer",
    config_keys={
        "hidden_size": "dim",
        "num_hidden_layers": "n_layers",
        "num_attention_heads": "n_heads",
        "intermediate_size": "hidden_dim",
        "type_vocab_size": None,
        "hidden_act": "activation",
        "hidden_dropout_prob": "dropout",
        "attention_probs_dropout_prob": "attention_dropout",
        "layer_norm_eps": None,
    },
    config_defaults={"num_hidden_layers": 6},
    fixed_fields={"layer_norm_eps": 1e-12},
    assumed_config={},
    weight_prefix="distilbert.",
    layer_prefix="transformer.layer.{}.",
    module_names={
        "embeddings.words": "embeddings.word_embeddings",
        "embeddings.positions": "embeddings.position_embeddings",
        "embeddings.norm": "embeddings.LayerNorm",
        "attention.query": "attention.q_lin",
        "attention.key": "attention.k_lin",
        "attention.value": "attention.v_lin",
        "attention.output": "attention.out_lin",
        "attention_norm": "sa_layer_norm",
        "expand": "ffn.lin1",
        "contract": "ffn.lin2",
        "output_norm": "output_layer_norm",
    },
    # The head of pretraining, and a buffer that holds no weights.
    unused_weights=(
        "vocab_transform.",
        "vocab_layer_norm.",
        "vocab_projector.",
        "embeddings.position_ids",
    ),
    task_heads=("pre_classifier.", "classifier.", "qa_outputs."),
    heads={
        "SequenceClassification": HeadNames("classifier", "pre_classifier", activation="relu"),
        "TokenClassification": _LINEAR,
        "MaskedLM": HeadNames(
            "vocab_projector", "vocab_transform", "vocab_layer_norm", "activation"
        ),
    },
    head_pooling="cls",
    has_segments=False,
    drops_attention_output=False,
)

# RoBERTa (Liu et al. 2019): BERT's layers, with positions that are counted past the padding.
ROBERTA = replace(
    BERT,
    model_class="RobertaModel",
    tokenizer_class="RobertaTokenizer",
    config_defaults={"vocab_size": 50265, "pad_token_id": 1},
    weight_prefix="roberta.",
    # The head of pretraining, and two buffers that hold no weights.
    unused_weights=("lm_head.", "embeddings.position_ids", "embeddings.token_type_ids"),
    heads={
        "SequenceClassification": HeadNames(
            "classifier.out_proj", "classifier.dense", activation="tanh"
        ),
        "TokenClassification": _LINEAR,
        "MaskedLM": HeadNames("lm_head", "lm_head.dense", "lm_head.layer_norm", "gelu"),
    },
    head_pooling="cls",
    special_tokens={
        "pad_token": "<pad>",
        "unk_token": "<unk>",
        "cls_token": "<s>",
        "sep_token": "</s>",
        "mask_token": "<mask>",
        "bos_token": "<s>",
        "eos_token": "</s>",
    },
    positions_skip_padding=True,
)

# XLM-RoBERTa (Conneau et al. 2020): RoBERTa with a vocabulary for a hundred languages.
XLM_ROBERTA = replace(
    ROBERTA,
    model_class="XLMRobertaModel",
    tokenizer_class="XLMRobertaTokenizer",
    config_defaults={"pad_token_id": 1},
)

# MPNet (Song et al. 2020), whose attention also sees how far apart two tokens are.
MPNET = replace(
    ROBERTA,
    model_class="MPNetModel",
    tokenizer_class="MPNetTokenizer",
    config_keys={"type_vocab_size": None},
    config_defaults={"vocab_size": 30527, "pad_token_id": 1},
    fixed_fields={"pad_token_id": 1},
    assumed_config={"relative_attention_num_buckets": 32},
    weight_prefix="mpnet.",
    module_names={
        **BERT.module_names,
        "relative_bias.table": "encoder.relative_attention_bias",
        "attention.query": "attention.attn.q",
        "attention.key": "attention.attn.k",
        "attention.value": "attention.attn.v",
        "attention.output": "attention.attn.o",
        "attention_norm": "attention.LayerNorm",
    },
    special_tokens={**ROBERTA.special_tokens, "unk_token": "[UNK]"},
    has_segments=False,
    has_relative_bias=True,
)

# ModernBERT (Warner et al. 2024). Its embeddings take the rate of dropout of its MLP.
_MODERN_HEAD = HeadNames("classifier", "head.dense", "head.norm", "classifier_activation")
MODERNBERT = replace(
    BERT,
    model_class="ModernBertModel",
    tokenizer_class="PreTrainedTokenizerFast",
    config_keys={
        "type_vocab_size": None,
        "hidden_act": "hidden_activation",
        "hidden_dropout_prob": "mlp_dropout",
        "attention_probs_dropout_prob": "attention_dropout",
        "layer_norm_eps": "norm_eps",
    },
    config_defaults={
        "vocab_size": 50368,
        "num_hidden_layers": 22,
        "intermediate_size": 1152,
        "max_position_embeddings": 8192,
        "hidden_dropout_prob": 0.0,
        "attention_probs_dropout_prob": 0.0,
        "layer_norm_eps": 1e-5,
        "pad_token_id": 50283,
    },
    assumed_config={
        **dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias", "is_causal"), False),
        "rope_scaling": None,
    },
    weight_prefix="model.",
    layer_prefix="layers.{}.",
    module_names={
        "embeddings.words": "embeddings.tok_embeddings",
        "embeddings.norm": "embeddings.norm",
        "attention_norm": "attn_norm",
        "attention.qkv": "attn.Wqkv",
        "attention.output": "attn.Wo",
        "feed_norm": "mlp_norm",
        "expand": "mlp.Wi",
        "contract": "mlp.Wo",
        "final_norm": "final_norm",
    },
    unused_weights=("head.", "decoder."),
    task_heads=("classifier.",),
    heads={
        "SequenceClassification": _MODERN_HEAD,
        "TokenClassification": _MODERN_HEAD,
        "MaskedLM": _MODERN_HEAD._replace(linear="decoder"),
    },
    head_pooling="cls",
    has_segments=False,
    is_modern=True,
)

# The keys are the values of `model_type` in config.json.
ARCHITECTURES: dict[str, Architecture] = {
    "bert": BERT,
    "distilbert": DISTILBERT,
    "modernbert": MODERNBERT,
    "mpnet": MPNET,
    "roberta": ROBERTA,
    "xlm-roberta": XLM_ROBERTA,
}


def architecture_of(stated: object) -> Architecture:
    """Returns the architecture that the contents of a config.json name, or else BERT's.

    Old BERT checkpoints name none, and a tokenizer may come with no config.json at all.
    """
    model_type = stated.get("model_type") if isinstance(stated, dict) else None
    return ARCHITECTURES.get(str(model_type), BERT)
