"""What a sentence-transformers checkpoint says to do around its BERT."""

from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from safetensors.numpy import load_file

from dvcos_jax.bert.checkpoint import Checkpoint
from dvcos_jax.bert.pooling import POOLINGS, unit_length
from dvcos_jax.common.errors import DvcosError

# Older files have a flag for each pooling. Several are joined in this order.
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_ACTIVATIONS: dict[str, Any] = {"Tanh": jnp.tanh, "Identity": lambda x: x, "ReLU": jax.nn.relu}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dense:
    weight: jax.Array  # [outputs, inputs]
    bias: jax.Array
    activation: str = field(metadata={"static": True})

    def __call__(self, vectors: jax.Array) -> jax.Array:
        return _ACTIVATIONS[self.activation](vectors @ self.weight.T + self.bias[None, :])


@jax.tree_util.register_static
@dataclass(frozen=True)
class Normalize:
    def __call__(self, vectors: jax.Array) -> jax.Array:
        return unit_length(vectors)


@jax.tree_util.register_static
@dataclass(frozen=True)
class Shorten:
    dimensions: int

    def __call__(self, vectors: jax.Array) -> jax.Array:
        return vectors[:, : self.dimensions]


class Recipe(NamedTuple):
    poolings: tuple[str, ...] = ()  # none if the checkpoint does not say
    steps: tuple[Dense | Normalize | Shorten, ...] = ()
    max_length: int | None = None
    lowercase: bool = False
    prompt: str = ""


def read_recipe(checkpoint: Checkpoint) -> Recipe:
    def refuse(what: str) -> DvcosError:
        return DvcosError(
            f"{checkpoint.name} uses {what}, which SentenceEncoder does not have. Choose another "
            f"checkpoint, or build on Bert.from_pretrained."
        )

    if not (modules := checkpoint.json("modules.json")):
        return Recipe()
    with checkpoint.reading("the sentence-transformers settings"):
        kinds = [module["type"].rpartition(".")[2] for module in modules]
        if kinds[:2] != ["Transformer", "Pooling"] or set(kinds[2:]) - {"Dense", "Normalize"}:
            raise refuse(f"the modules {', '.join(kinds)}")
        if modules[0]["path"]:
            raise refuse(f"a transformer in its folder {modules[0]['path']}")
        general = checkpoint.json("config_sentence_transformers.json")
        prompt = (general.get("prompts") or {}).get(general.get("default_prompt_name")) or ""
        pooling = checkpoint.json(_within(modules[1], "config.json"), required=True)
        flagged = [name for flag, name in _POOLING_FLAGS.items() if pooling.get(flag)]
        named = pooling.get("pooling_mode") or flagged or "mean"
        poolings = (named,) if isinstance(named, str) else tuple(named)
        if unknown := set(poolings) - set(POOLINGS):
            raise refuse(f"the pooling {unknown.pop()}")
        if prompt and not pooling.get("include_prompt", True):
            raise refuse("a pooling that leaves out the prompt")
        steps: list[Dense | Normalize | Shorten] = []
        for kind, module in zip(kinds[2:], modules[2:], strict=True):
            steps.append(_dense(checkpoint, module) if kind == "Dense" else Normalize())
            if isinstance(step := steps[-1], Dense) and step.activation not in _ACTIVATIONS:
                raise refuse(f"the activation {step.activation}")
        if dimensions := general.get("truncate_dim"):
            steps.append(Shorten(dimensions))
        bert = checkpoint.json("sentence_bert_config.json")
        length, lowercase = bert.get("max_seq_length"), bool(bert.get("do_lower_case"))
        return Recipe(poolings, tuple(steps), length, lowercase, prompt)


def _within(module: dict[str, str], file: str) -> str:
    return str(PurePosixPath(module["path"], file))


def _dense(checkpoint: Checkpoint, module: dict[str, str]) -> Dense:
    config = checkpoint.json(_within(module, "config.json"), required=True)
    file = _within(module, "model.safetensors")
    if not checkpoint.with_weights().has(file):
        raise DvcosError(
            f"{checkpoint.name} has no {file}. Other formats, such as pytorch_model.bin, are not "
            f"read: convert it with sentence-transformers, by `SentenceTransformer(name)` and then "
            f"`save(folder)`."
        )
    with checkpoint.reading(file):
        tensors = load_file(checkpoint.folder / file)
        weight = jnp.asarray(tensors.pop("linear.weight"), jnp.float32)
        bias = jnp.asarray(tensors.pop("linear.bias", jnp.zeros(len(weight))), jnp.float32)
    if tensors or config.get("use_residual"):
        raise DvcosError(
            f"{file} of {checkpoint.name} is more than a plain dense layer. Choose another "
            f"checkpoint, or build on Bert.from_pretrained."
        )
    return Dense(weight, bias, config.get("activation_function", "Tanh").rpartition(".")[2])
