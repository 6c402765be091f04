"""The encoder architectures that can be loaded, each in a module of its own."""

from dvcos_jax.bert.architectures.architecture import Architecture
from dvcos_jax.bert.architectures.bert import BERT
from dvcos_jax.bert.architectures.distilbert import DISTILBERT
from dvcos_jax.bert.architectures.mpnet import MPNET
from dvcos_jax.bert.architectures.roberta import ROBERTA
from dvcos_jax.bert.architectures.xlm_roberta import XLM_ROBERTA

# The keys are the values of `model_type` in config.json.
ARCHITECTURES: dict[str, Architecture] = {
    "bert": BERT,
    "distilbert": DISTILBERT,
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
