"""RoBERTa (Liu et al. 2019): BERT's layers, with positions that are counted past the padding."""

from dataclasses import replace

from dvcos_jax.bert.architectures.bert import BERT

ROBERTA = replace(
    BERT,
    model_class="RobertaModel",
    tokenizer_class="RobertaTokenizer",
    config_defaults={"vocab_size": 50265, "pad_token_id": 1},
    weight_prefix="roberta.",
    # The head of pretraining, and two buffers that hold no weights.
    unused_weights=("lm_head.", "embeddings.position_ids", "embeddings.token_type_ids"),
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
