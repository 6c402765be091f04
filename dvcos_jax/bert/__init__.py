"""minBERT in Flax NNX: the model, its checkpoints, its tokenizer, and sentence embeddings.

`layers.py` and `model.py` are the network. The same classes compute the other encoders of
`architectures.py`. `pretrained.open_encoder` opens an encoder for the rest of the library.

In the examples, `checkpoint` is a folder or a Hugging Face name, such as
"sentence-transformers/all-MiniLM-L6-v2".
"""

from typing import TYPE_CHECKING, Any

from dvcos_jax.runtime.process import defer_garbage_collection, import_quickly

with defer_garbage_collection():
    from dvcos_jax.bert.config import BertConfig
    from dvcos_jax.bert.inputs import Sequences, Tokens, batches
    from dvcos_jax.bert.model import Bert, BertOutput
    from dvcos_jax.bert.tokenizer import BertTokenizer

if TYPE_CHECKING:
    from dvcos_jax.bert.sentence_encoder import SentenceEncoder

__all__ = [
    "Bert",
    "BertConfig",
    "BertOutput",
    "BertTokenizer",
    "SentenceEncoder",
    "Sequences",
    "Tokens",
    "batches",
]


def __getattr__(name: str) -> Any:
    if name != "SentenceEncoder":  # Only it needs scikit-learn, which is slow to import.
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_quickly("dvcos_jax.bert.sentence_encoder").SentenceEncoder


def __dir__() -> list[str]:
    return __all__
