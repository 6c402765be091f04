"""XLM-RoBERTa (Conneau et al. 2020): RoBERTa with a vocabulary for a hundred languages."""

from dataclasses import replace

from dvcos_jax.bert.architectures.roberta import ROBERTA

XLM_ROBERTA = replace(
    ROBERTA,
    model_class="XLMRobertaModel",
    tokenizer_class="XLMRobertaTokenizer",
    config_defaults={"pad_token_id": 1},
)
