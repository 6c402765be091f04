"""A BERT's shape, under the names of transformers' `config.json`."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from functools import partial
from typing import Any

import jax

from dvcos_jax.bert.checkpoint import Checkpoint
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.settings.rules import POSITIVE, SHARE, one_of, whole


def _gelu(x: jax.Array) -> jax.Array:
    """Exact. `jax.nn.gelu` goes through erfc, which costs more and is no closer to BERT's."""
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "gelu": _gelu,
    "gelu_new": partial(jax.nn.gelu, approximate=True),
    "gelu_fast": partial(jax.nn.gelu, approximate=True),
    "gelu_pytorch_tanh": partial(jax.nn.gelu, approximate=True),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "swish": jax.nn.silu,
}
# Settings that change what the same weights compute, and the one value of each that is built.
_ASSUMED = {
    "model_type": "bert",
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "add_cross_attention": False,
}
_RULES = {
    "hidden_act": one_of(*ACTIVATIONS),
    "hidden_dropout_prob": SHARE,
    "attention_probs_dropout_prob": SHARE,
    "initializer_range": POSITIVE,
    "layer_norm_eps": POSITIVE,
    "pad_token_id": whole(0).or_else(None),
}


@dataclass(frozen=True)
class BertConfig:
    """The defaults are those of `bert-base-uncased`."""

    vocab_size: int = 30522
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    hidden_act: str = "gelu"
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    initializer_range: float = 0.02
    layer_norm_eps: float = 1e-12
    pad_token_id: int | None = 0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            _RULES.get(name, whole(1)).check(name, value)
        if self.hidden_size % self.num_attention_heads:
            raise DvcosError(
                f"`hidden_size` ({self.hidden_size}) must be a multiple of `num_attention_heads` "
                f"({self.num_attention_heads})."
            )


def read_config(checkpoint: Checkpoint) -> BertConfig:
    stated = checkpoint.json("config.json", required=True)
    with checkpoint.reading("config.json"):
        for name, assumed in _ASSUMED.items():
            if (found := stated.get(name)) not in (assumed, None):
                raise DvcosError(
                    f"{checkpoint.name} has another architecture: its {name} is {found!r}, and "
                    f"BERT's is {assumed!r}. Choose a BERT, such as bert-base-uncased or "
                    f"sentence-transformers/all-MiniLM-L6-v2."
                )
    try:
        return BertConfig(
            **{f.name: stated[f.name] for f in fields(BertConfig) if f.name in stated}
        )
    except DvcosError as error:
        raise DvcosError(f"config.json of {checkpoint.name}: {error}") from error


def config_json(config: BertConfig) -> dict[str, Any]:
    return {"architectures": ["BertModel"], "model_type": "bert", **asdict(config)}
