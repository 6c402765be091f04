"""DistilBERT (Sanh et al. 2019): BERT's layers under other names, with no segments or pooler."""

from dataclasses import replace

from dvcos_jax.bert.architectures.bert import BERT

DISTILBERT = replace(
    BERT,
    model_class="DistilBertModel",
    tokenizer_class="DistilBertTokenizer",
    config_keys={
        "vocab_size": "vocab_size",
        "hidden_size": "dim",
        "num_hidden_layers": "n_layers",
        "num_attention_heads": "n_heads",
        "intermediate_size": "hidden_dim",
        "max_position_embeddings": "max_position_embeddings",
        "hidden_act": "activation",
        "hidden_dropout_prob": "dropout",
        "attention_probs_dropout_prob": "attention_dropout",
        "initializer_range": "initializer_range",
        "pad_token_id": "pad_token_id",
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
    has_segments=False,
    drops_attention_output=False,
)
