"""MPNet (Song et al. 2020), whose attention also sees how far apart two tokens are."""

from dataclasses import replace

from dvcos_jax.bert.architectures.bert import BERT
from dvcos_jax.bert.architectures.roberta import ROBERTA

MPNET = replace(
    ROBERTA,
    model_class="MPNetModel",
    tokenizer_class="MPNetTokenizer",
    config_keys={name: key for name, key in BERT.config_keys.items() if name != "type_vocab_size"},
    config_defaults={"vocab_size": 30527, "pad_token_id": 1},
    fixed_fields={"pad_token_id": 1},
    assumed_config={"relative_attention_num_buckets": 32},
    weight_prefix="mpnet.",
    module_names={
        "embeddings.words": "embeddings.word_embeddings",
        "embeddings.positions": "embeddings.position_embeddings",
        "embeddings.norm": "embeddings.LayerNorm",
        "relative_bias.table": "encoder.relative_attention_bias",
        "attention.query": "attention.attn.q",
        "attention.key": "attention.attn.k",
        "attention.value": "attention.attn.v",
        "attention.output": "attention.attn.o",
        "attention_norm": "attention.LayerNorm",
        "expand": "intermediate.dense",
        "contract": "output.dense",
        "output_norm": "output.LayerNorm",
        "pooler": "pooler.dense",
    },
    special_tokens={**ROBERTA.special_tokens, "unk_token": "[UNK]"},
    has_segments=False,
    has_relative_bias=True,
)
