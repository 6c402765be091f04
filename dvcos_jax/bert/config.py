"""A BERT's shape, under the names of transformers' `config.json`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from typing import Any

import jax

from dvcos_jax.bert.architectures import ARCHITECTURES, Architecture, architecture_of
from dvcos_jax.bert.checkpoint import Checkpoint
from dvcos_jax.common.errors import DvcosError, prefix_errors
from dvcos_jax.settings.fields import POSITIVE, SHARE, one_of, whole


def _gelu(x: jax.Array) -> jax.Array:
    """Computes the exact GELU, `x (1 + erf(x / sqrt(2))) / 2`.

    `jax.nn.gelu` goes through erfc, which costs more and is no closer to BERT's.
    """
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "gelu": _gelu,
    "gelu_new": partial(jax.nn.gelu, approximate=True),
    "gelu_fast": partial(jax.nn.gelu, approximate=True),
    "gelu_pytorch_tanh": partial(jax.nn.gelu, approximate=True),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "swish": jax.nn.silu,
    "tanh": jax.lax.tanh,
}
# The fields that are not named here are sizes, which must be at least 1.
_RULES = {
    "hidden_act": one_of(*ACTIVATIONS),
    "hidden_dropout_prob": SHARE,
    "attention_probs_dropout_prob": SHARE,
    "initializer_range": POSITIVE,
    "layer_norm_eps": POSITIVE,
    "pad_token_id": whole(0).or_else(None),
    "global_rope_theta": POSITIVE,
    "local_rope_theta": POSITIVE,
}
_MODERN_FIELDS = (
    *("global_attn_every_n_layers", "local_attention"),
    *("global_rope_theta", "local_rope_theta"),
)
_ROPE_THETAS = {"full_attention": "global_rope_theta", "sliding_attention": "local_rope_theta"}


@dataclass(frozen=True)
class BertConfig:
    """Holds an encoder's sizes and rates. The defaults are those of `bert-base-uncased`.

    `model_type` names the architecture: "bert", "distilbert", "modernbert", "mpnet", "roberta" or
    "xlm-roberta". The fields have BERT's names in all of them, and only ModernBERT reads the last
    four.

    >>> config = BertConfig(hidden_size=32, num_attention_heads=4)
    >>> config.num_hidden_layers, config.model_type
    (12, 'bert')
    """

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
    model_type: str = "bert"  # A pickle that lacks this field finds the default on the class.
    global_attn_every_n_layers: int = 3
    local_attention: int = 128
    global_rope_theta: float = 160_000.0
    local_rope_theta: float = 10_000.0

    def __post_init__(self) -> None:
        rules = _RULES | {"model_type": one_of(*ARCHITECTURES)}
        for name, value in vars(self).items():
            rules.get(name, whole(1)).check(name, value)
        for name, fixed in self.architecture.fixed_fields.items():
            if getattr(self, name) != fixed:
                raise DvcosError(
                    f"`{name}` must be {fixed} for {self.model_type}, not {getattr(self, name)}."
                )
        if self.architecture.positions_skip_padding:
            whole(0, self.max_position_embeddings - 2).check("pad_token_id", self.pad_token_id)
        if self.hidden_size % self.num_attention_heads:
            raise DvcosError(
                f"`hidden_size` ({self.hidden_size}) must be a multiple of `num_attention_heads` "
                f"({self.num_attention_heads})."
            )

    def with_dropout(self, rate: float | None) -> "BertConfig":
        """Returns a config with both rates of dropout replaced, or this one for None."""
        if rate is None:
            return self
        SHARE.check("dropout", rate)
        return replace(self, hidden_dropout_prob=rate, attention_probs_dropout_prob=rate)

    def to_stored(self) -> dict[str, Any]:
        """Returns the fields that the architecture reads. BERT's are those of format 1."""
        unread = () if self.architecture.is_modern else _MODERN_FIELDS
        stored = {name: x for name, x in asdict(self).items() if name not in unread}
        if self.model_type == BertConfig.model_type:
            del stored["model_type"]
        return stored

    @property
    def architecture(self) -> Architecture:
        return ARCHITECTURES[self.model_type]

    @property
    def longest_sequence(self) -> int:
        """The number of tokens that the encoder has positions for."""
        return self.max_position_embeddings - self.architecture.first_position(vars(self))


def read_config(checkpoint: Checkpoint) -> BertConfig:
    """Reads a checkpoint's config.json, and refuses an encoder that `Bert` does not compute."""
    stated = checkpoint.json("config.json", required=True)
    architecture = architecture_of(stated)
    with checkpoint.reading("config.json"):
        model_type = stated.get("model_type")
        if model_type is None:
            model_type = "bert"
        elif str(model_type) not in ARCHITECTURES:
            raise _architecture_error(checkpoint, "model_type", model_type, *ARCHITECTURES)
        for key, assumed in architecture.assumed_config.items():
            if stated.get(key) not in (assumed, None):
                raise _architecture_error(checkpoint, key, stated[key], assumed)
        if architecture.is_modern:
            stated |= _rotary_keys(checkpoint, stated)
    with prefix_errors(f"config.json of {checkpoint.name}"):
        return BertConfig(**_stated_fields(stated), model_type=model_type)


def _rotary_keys(checkpoint: Checkpoint, stated: Mapping[str, Any]) -> dict[str, Any]:
    """Puts ModernBERT's settings under the keys of transformers 4, which version 5 reads too."""
    keys = {}
    for kind, rope in (stated.get("rope_parameters") or {}).items():
        if (found := (rope or {}).get("rope_type", "default")) != "default":
            raise _architecture_error(checkpoint, "rope_type", found, "default")
        if "rope_theta" in (rope or {}):
            keys[_ROPE_THETAS[kind]] = rope["rope_theta"]
    if kinds := stated.get("layer_types"):
        every = [*kinds, "full_attention"].index("full_attention", 1)
        regular = [list(_ROPE_THETAS)[number % every > 0] for number in range(len(kinds))]
        if kinds != regular:
            raise _architecture_error(checkpoint, "layer_types", kinds, regular)
        keys["global_attn_every_n_layers"] = every
    return keys


def activation_width(config: BertConfig) -> int:
    """Estimates how many numbers a layer keeps of each token for its gradient, less attention's."""
    return 10 * config.hidden_size + 3 * config.intermediate_size


def config_json(config: BertConfig) -> dict[str, Any]:
    """Returns the contents of config.json, under the keys of the config's architecture."""
    architecture = config.architecture
    return {
        "architectures": [architecture.model_class],
        "model_type": config.model_type,
        **{key: getattr(config, name) for name, key in _json_keys(architecture).items()},
    }


def stated_positions(stated: Mapping[str, Any]) -> float:
    """Returns how many tokens the contents of a config.json have positions for, if they say."""
    values = _stated_fields(stated)
    rows = values.get("max_position_embeddings", math.inf)
    return rows - architecture_of(stated).first_position(values)


def _stated_fields(stated: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields of `BertConfig` that the contents of a config.json set or imply."""
    architecture = architecture_of(stated)
    found = {name: stated[key] for name, key in _json_keys(architecture).items() if key in stated}
    return {**architecture.config_defaults, **found}


def _json_keys(architecture: Architecture) -> dict[str, str]:
    """Returns the key in config.json for each size and rate that has one."""
    unread = ("model_type", *(() if architecture.is_modern else _MODERN_FIELDS))
    names = [field.name for field in fields(BertConfig) if field.name not in unread]
    return {name: key for name in names if (key := architecture.config_keys.get(name, name))}


def _architecture_error(checkpoint: Checkpoint, key: str, found: Any, *known: Any) -> DvcosError:
    *others, last = map(repr, known)
    choices = f"{', '.join(others)} or {last}" if others else last
    return DvcosError(
        f"{checkpoint.name} has another architecture: its {key} is {found!r}, and must be "
        f"{choices}. Choose another encoder, such as sentence-transformers/all-MiniLM-L6-v2."
    )
