"""Reads a checkpoint's recipe: what sentence-transformers does before and after its BERT."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from safetensors.numpy import load_file

from dvcos_jax.bert.checkpoint import Checkpoint, write_json
from dvcos_jax.bert.pooling import POOLINGS, unit_length
from dvcos_jax.bert.weights import write_tensors
from dvcos_jax.common import storage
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
    """A step that computes `activation(vectors W' + b)`."""

    weight: jax.Array  # [outputs, inputs]
    bias: jax.Array
    activation: str = field(metadata={"static": True})

    def __call__(self, vectors: jax.Array) -> jax.Array:
        return _ACTIVATIONS[self.activation](vectors @ self.weight.T + self.bias[None, :])


@jax.tree_util.register_static
@dataclass(frozen=True)
class Normalize:
    """A step that scales each vector to length 1."""

    def __call__(self, vectors: jax.Array) -> jax.Array:
        return unit_length(vectors)


@jax.tree_util.register_static
@dataclass(frozen=True)
class Shorten:
    """A step that keeps each vector's first dimensions."""

    dimensions: int

    def __call__(self, vectors: jax.Array) -> jax.Array:
        return vectors[:, : self.dimensions]


class Recipe(NamedTuple):
    """How a text becomes a vector.

    The text gets the `prompt` in front, and is perhaps lower-cased and cut. After the encoder, the
    results of the `poolings` are joined end to end, and go through the `steps` in order.
    """

    poolings: tuple[str, ...] = ()  # none if the checkpoint does not say
    steps: tuple[Dense | Normalize | Shorten, ...] = ()
    max_length: int | None = None
    lowercase: bool = False
    prompt: str = ""


def read_recipe(checkpoint: Checkpoint) -> Recipe:
    """Reads the checkpoint's recipe, which is empty for a plain BERT with no modules.json."""
    modules = checkpoint.json("modules.json")
    if not modules:
        return Recipe()
    with checkpoint.reading("the sentence-transformers settings"):
        kinds = [module["type"].rpartition(".")[2] for module in modules]
        if kinds[:2] != ["Transformer", "Pooling"] or set(kinds[2:]) - {"Dense", "Normalize"}:
            raise _unsupported(checkpoint, f"the modules {', '.join(kinds)}")
        if modules[0]["path"]:
            raise _unsupported(checkpoint, f"a transformer in its folder {modules[0]['path']}")

        general = checkpoint.json("config_sentence_transformers.json")
        prompts = general.get("prompts") or {}
        prompt = prompts.get(general.get("default_prompt_name")) or ""
        poolings = _poolings(checkpoint, modules[1], prompt)

        steps: list[Dense | Normalize | Shorten] = [
            _dense(checkpoint, module) if kind == "Dense" else Normalize()
            for kind, module in zip(kinds[2:], modules[2:], strict=True)
        ]
        if dimensions := general.get("truncate_dim"):
            steps.append(Shorten(dimensions))

        bert = checkpoint.json("sentence_bert_config.json")
        lowercase = bool(bert.get("do_lower_case"))
        return Recipe(poolings, tuple(steps), bert.get("max_seq_length"), lowercase, prompt)


def write_pooling(folder: Path, pooling: str, width: int, pooler: Any) -> None:
    """Writes the files by which sentence-transformers, and `read_recipe`, know a pooling.

    They have no name for BERT's `pooler`, so it becomes the first token and a dense layer.
    """
    modules = {"": "Transformer", "1_Pooling": "Pooling"}
    if pooling == "pooler":
        pooling, modules["2_Dense"] = "cls", "Dense"
        weight, bias = np.array(pooler.kernel[...].T, order="C"), np.array(pooler.bias[...])
        write_tensors(folder / "2_Dense", {"linear.weight": weight, "linear.bias": bias})
        sizes = {"in_features": width, "out_features": width}
        activation = {"activation_function": "torch.nn.modules.activation.Tanh"}
        write_json(folder / "2_Dense" / "config.json", sizes | activation)
    flags = {flag: name == pooling for flag, name in _POOLING_FLAGS.items()}
    write_json(folder / "1_Pooling" / "config.json", {"word_embedding_dimension": width} | flags)
    listed = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for i, (path, kind) in enumerate(modules.items())
    ]
    write_json(folder / "modules.json", listed)


def to_stored(recipe: Recipe) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Returns what a model saves. The tokenizer holds the length and the lower-casing."""
    steps: list[dict[str, Any]] = []
    arrays = {}
    for number, step in enumerate(recipe.steps):
        if isinstance(step, Dense):
            steps.append({"kind": "dense", "activation": step.activation})
            arrays[f"steps/{number}/weight"] = np.asarray(step.weight)
            arrays[f"steps/{number}/bias"] = np.asarray(step.bias)
        elif isinstance(step, Shorten):
            steps.append({"kind": "shorten", "dimensions": step.dimensions})
        else:
            steps.append({"kind": "normalize"})
    return {"poolings": list(recipe.poolings), "steps": steps, "prompt": recipe.prompt}, arrays


def from_stored(fields: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Recipe:
    steps: list[Dense | Normalize | Shorten] = []
    for number, step in enumerate(fields["steps"]):
        if step["kind"] == "dense":
            storage.require(step["activation"] in _ACTIVATIONS, "steps")
            weight, bias = (jnp.array(arrays[f"steps/{number}/{n}"]) for n in ("weight", "bias"))
            steps.append(Dense(weight, bias, step["activation"]))
        elif step["kind"] == "shorten":
            steps.append(Shorten(step["dimensions"]))
        else:
            storage.require(step["kind"] == "normalize", "steps")
            steps.append(Normalize())
    poolings = tuple(fields["poolings"])
    storage.require(poolings and {*poolings} <= {"pooler", *POOLINGS}, "poolings")
    storage.require(isinstance(fields["prompt"], str), "prompt")
    return Recipe(poolings, tuple(steps), prompt=fields["prompt"])


def _unsupported(checkpoint: Checkpoint, what: str) -> DvcosError:
    return DvcosError(
        f"{checkpoint.name} uses {what}, which dvcos_jax does not have. Choose another "
        f"checkpoint, or build on Bert.from_pretrained."
    )


def _poolings(checkpoint: Checkpoint, module: dict[str, str], prompt: str) -> tuple[str, ...]:
    config = checkpoint.json(_within(module, "config.json"), required=True)
    flagged = [name for flag, name in _POOLING_FLAGS.items() if config.get(flag)]
    named = config.get("pooling_mode") or flagged or "mean"
    poolings = (named,) if isinstance(named, str) else tuple(named)
    if unknown := set(poolings) - set(POOLINGS):
        raise _unsupported(checkpoint, f"the pooling {unknown.pop()}")
    if prompt and not config.get("include_prompt", True):
        raise _unsupported(checkpoint, "a pooling that leaves out the prompt")
    return poolings


def _within(module: dict[str, str], file: str) -> str:
    return str(PurePosixPath(module["path"], file))


def _dense(checkpoint: Checkpoint, module: dict[str, str]) -> Dense:
    config = checkpoint.json(_within(module, "config.json"), required=True)
    file = _within(module, "model.safetensors")
    if not checkpoint.with_weights().has(file):
        checkpoint.require_online_for(file)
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
    activation = config.get("activation_function", "Tanh").rpartition(".")[2]
    if activation not in _ACTIVATIONS:
        raise _unsupported(checkpoint, f"the activation {activation}")
    return Dense(weight, bias, activation)
