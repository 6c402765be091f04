"""BERT (Devlin et al. 2019), as transformers saves it. MiniLM is a BERT too."""

from dvcos_jax.bert.architectures.architecture import Architecture

BERT = Architecture(
    model_class="BertModel",
    config_keys={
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
    },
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
    special_tokens={
        "pad_token": "[PAD]",
        "unk_token": "[UNK]",
        "cls_token": "[CLS]",
        "sep_token": "[SEP]",
        "mask_token": "[MASK]",
    },
    has_segments=True,
    position_offset=0,
)
