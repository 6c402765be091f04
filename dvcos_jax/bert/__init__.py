"""minBERT in Flax NNX: the model, its checkpoints, its tokenizer, and sentence embeddings.

`layers.py` and `model.py` are the network. The same classes compute the other encoders of
`architectures.py`. `pretrained.open_encoder` opens an encoder for the rest of the library.

In the examples, `checkpoint` is a folder or a Hugging Face name, such as
"sentence-transformers/all-MiniLM-L6-v2".
"""

from dvcos_jax.bert.config import BertConfig
from dvcos_jax.bert.inputs import Sequences, Tokens, batches
from dvcos_jax.bert.model import Bert, BertOutput
from dvcos_jax.bert.sentence_encoder import SentenceEncoder
from dvcos_jax.bert.tokenizer import BertTokenizer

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
