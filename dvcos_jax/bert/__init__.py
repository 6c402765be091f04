"""BERT in Flax NNX: the model, its checkpoints, its tokenizer, and sentence embeddings.

The same classes load DistilBERT, MPNet, RoBERTa and XLM-RoBERTa.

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
