"""A recipe: what sentence-transformers does before and after its BERT, and its files."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import load_file, save

from dvcos_jax.bert.checkpoint import OURS, Checkpoint, json_bytes, write_files
from dvcos_jax.bert.layers import POOLINGS
from dvcos_jax.bert.tokenizer import BertTokenizer
from dvcos_jax.bert.tokenizer_files import stated_length
from dvcos_jax.common import model_folder
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.seen import Seen

_MODULES, _GENERAL = "modules.json", "config_sentence_transformers.json"
_BERT_CONFIG = "sentence_bert_config.json"
# E5's makers ask for this prompt in their model cards, for every use but a search's passages. Their
# files do not state it, so the family is known by its names, on the Hub, in its cache or in a copy.
_E5_PROMPT = "query: "
_E5 = re.compile(r"(models--intfloat--)?(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?")
# Older files have a flag for each pooling. Several are joined in this order.
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_ACTIVATIONS: dict[str, Any] = {
    "Tanh": np.tanh,
    "Identity": lambda x: x,
    "ReLU": lambda x: np.maximum(x, 0),
}


@dataclass(frozen=True)
class Dense:
    """A step that computes `activation(vectors W' + b)`."""

    weight: np.ndarray  # [outputs, inputs]
    bias: np.ndarray
    activation: str

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return _ACTIVATIONS[self.activation](
            vectors @ np.asarray(self.weight).T + np.asarray(self.bias)
        )


@dataclass(frozen=True)
class Normalize:
    """A step that scales each vector to length 1."""

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


@dataclass(frozen=True)
class Shorten:
    """A step that keeps each vector's first dimensions."""

    dimensions: int

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return vectors[:, : self.dimensions]


class Recipe(NamedTuple):
    """How a text becomes a vector.

    The text gets the `prompt` in front, and is perhaps lower-cased. After the encoder, the results
    of the `poolings` are joined, averaged over any windows, and go through the `steps` in order.
    A recipe with a `refusal` has a part that we lack, so it can be exported and not followed.
    """

    poolings: tuple[str, ...] = ()  # none if the checkpoint does not say
    steps: tuple[Dense | Normalize | Shorten, ...] = ()
    max_length: int | None = None
    lowercase: bool = False
    prompt: str = ""
    refusal: str = ""
    files: Mapping[str, bytes] | None = None  # those that it was read from

    @classmethod
    def of_trained(cls, tokenizer: BertTokenizer, pooling: str) -> "Recipe":
        """Returns the recipe of a multitask model's encoder."""
        return cls((pooling,), max_length=tokenizer.max_length, prompt=tokenizer.prompt)

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Returns what a model saves. The tokenizer holds the length and the lower-casing."""
        steps: list[dict[str, Any]] = []
        arrays = {}
        for number, step in enumerate(self.steps):
            if isinstance(step, Dense):
                steps.append({"kind": "dense", "activation": step.activation})
                arrays[f"steps/{number}/weight"] = np.asarray(step.weight)
                arrays[f"steps/{number}/bias"] = np.asarray(step.bias)
            elif isinstance(step, Shorten):
                steps.append({"kind": "shorten", "dimensions": step.dimensions})
            else:
                steps.append({"kind": "normalize"})
        return {"poolings": list(self.poolings), "steps": steps, "prompt": self.prompt}, arrays

    @classmethod
    def from_stored(cls, fields: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> "Recipe":
        steps: list[Dense | Normalize | Shorten] = []
        for number, step in enumerate(fields["steps"]):
            if step["kind"] == "dense":
                model_folder.require(step["activation"] in _ACTIVATIONS, "steps")
                weight, bias = arrays[f"steps/{number}/weight"], arrays[f"steps/{number}/bias"]
                steps.append(Dense(np.array(weight), np.array(bias), step["activation"]))
            elif step["kind"] == "shorten":
                steps.append(Shorten(step["dimensions"]))
            else:
                model_folder.require(step["kind"] == "normalize", "steps")
                steps.append(Normalize())
        poolings = tuple(fields["poolings"])
        model_folder.require(poolings and {*poolings} <= {"pooler", *POOLINGS}, "poolings")
        model_folder.require(isinstance(fields["prompt"], str), "prompt")
        return cls(poolings, tuple(steps), prompt=fields["prompt"])


class Origin(NamedTuple):
    """All of an encoder but its weights. A checkpoint's tokenizer is read only when needed."""

    source: BertTokenizer | Checkpoint
    recipe: Recipe
    seen: Seen

    def tokenizer(self) -> BertTokenizer:
        if isinstance(self.source, BertTokenizer):
            return self.source
        recipe = self.recipe
        return BertTokenizer.from_checkpoint(self.source, recipe.max_length, recipe.lowercase)

    def to_pickled(self) -> dict[str, Any]:
        """Returns what a `Bert`'s pickle holds, with plain data for a checkpoint and `seen`."""
        source: Any = self.source
        if isinstance(source, Checkpoint):
            source = source.name, str(source.folder), source.on_hub
        return {"source": source, "recipe": self.recipe, "seen": self.seen.to_stored()}

    @classmethod
    def from_pickled(cls, pickled: Mapping[str, Any]) -> "Origin":
        source, seen = pickled["source"], Seen.from_stored(pickled["seen"])
        if not isinstance(source, BertTokenizer):
            name, folder, on_hub = source
            source = Checkpoint(name, Path(folder), on_hub)
        assert seen is not None
        return cls(source, pickled["recipe"], seen)


def read_recipe(checkpoint: Checkpoint, with_head: bool = False) -> Recipe:
    """Reads the checkpoint's recipe, which is empty for a plain BERT with no modules.json.

    The last step of an export of ours may be a task's head, which is no part of a text's vector.
    """
    modules = checkpoint.json(_MODULES)
    with checkpoint.reading("the sentence-transformers settings"):
        general = checkpoint.json(_GENERAL)
        files = _read_files(checkpoint, modules) if modules else {}
        if not general.get("default_prompt_name") and _is_e5(checkpoint):
            general |= _prompt_settings(_E5_PROMPT, general.get("prompts"))
            files[_GENERAL] = json_bytes(general)
        prompt = (general.get("prompts") or {}).get(general.get("default_prompt_name")) or ""
        if not modules:
            return Recipe(prompt=prompt, files=files)

        bert = checkpoint.json(_BERT_CONFIG)
        recipe = Recipe(
            (), (), _read_length(checkpoint, bert), bool(bert.get("do_lower_case")), prompt
        )
        kinds = [module["type"].rpartition(".")[2] for module in modules]
        pooling = {}
        if kinds[1:2] == ["Pooling"]:
            pooling = checkpoint.json(_module_file(modules[1], "config.json"), required=True)
            recipe = recipe._replace(poolings=_read_poolings(pooling))
        try:
            _require_supported(checkpoint, recipe, kinds, modules[0]["path"], pooling)
            steps: list[Dense | Normalize | Shorten] = [
                _read_dense(checkpoint, module) if kind == "Dense" else Normalize()
                for kind, module in zip(kinds[2:], modules[2:], strict=True)
            ]
        except DvcosError as error:
            return recipe._replace(refusal=str(error), files=files)
        if dimensions := general.get("truncate_dim"):
            steps.append(Shorten(dimensions))
        ours = checkpoint.json("config.json").get(OURS, {})
        if ours.get("head_is_a_module") and not with_head:
            return recipe._replace(poolings=(ours["pooling"],))
        return recipe._replace(steps=tuple(steps), files=files)


def _read_files(checkpoint: Checkpoint, modules: list[dict[str, str]]) -> dict[str, bytes]:
    """Returns the contents of sentence-transformers' own files."""
    paths = {module["path"] for module in modules}
    folders = sorted(path.name for path in checkpoint.folder.iterdir() if path.name in paths)
    if any(module["type"].endswith("Dense") for module in modules):
        checkpoint.fetch_weights()
    own = "config.json", "model.safetensors"
    names = *(f"{at}/{file}" for at in folders for file in own), _BERT_CONFIG, _GENERAL, _MODULES
    return {name: (checkpoint.folder / name).read_bytes() for name in filter(checkpoint.has, names)}


def _is_e5(checkpoint: Checkpoint) -> bool:
    folder = checkpoint.folder.absolute()
    name = folder.parents[1].name if folder.parent.name == "snapshots" else folder.name
    return bool(_E5.fullmatch(name) or _E5.fullmatch(checkpoint.repository.rpartition("/")[2]))


def _read_length(checkpoint: Checkpoint, bert: dict[str, Any]) -> int:
    """Returns the limit on tokens, which sentence-transformers 6 leaves to the tokenizer's file."""
    calls = bert.get("processing_kwargs") or {}
    in_calls = (calls.get("text") or {}) | (calls.get("common") or {})
    usual, most = stated_length(checkpoint)
    return int(min(in_calls.get("max_length") or bert.get("max_seq_length") or usual, most))


def _read_poolings(config: dict[str, Any]) -> tuple[str, ...]:
    flagged = [name for flag, name in _POOLING_FLAGS.items() if config.get(flag)]
    named = config.get("pooling_mode") or flagged or "mean"
    return (named,) if isinstance(named, str) else tuple(named)


def _read_dense(checkpoint: Checkpoint, module: dict[str, str]) -> Dense:
    config = checkpoint.json(_module_file(module, "config.json"), required=True)
    file = _module_file(module, "model.safetensors")
    if not checkpoint.has(file):
        raise checkpoint.missing_weights(file)
    with checkpoint.reading(file):
        tensors = load_file(checkpoint.folder / file)
        weight = np.asarray(tensors.pop("linear.weight"), np.float32)
        bias = np.asarray(tensors.pop("linear.bias", np.zeros(len(weight))), np.float32)
    if tensors or config.get("use_residual"):
        raise DvcosError(
            f"{file} of {checkpoint.name} is more than a plain dense layer. Choose another "
            f"checkpoint, or build on Bert.from_pretrained."
        )
    activation = config.get("activation_function", "Tanh").rpartition(".")[2]
    if activation not in _ACTIVATIONS:
        raise _unsupported(checkpoint, f"the activation {activation}")
    return Dense(weight, bias, activation)


def _require_supported(
    checkpoint: Checkpoint, recipe: Recipe, kinds: list[str], path: str, pooling: dict[str, Any]
) -> None:
    if kinds[:2] != ["Transformer", "Pooling"] or set(kinds[2:]) - {"Dense", "Normalize"}:
        raise _unsupported(checkpoint, f"the modules {', '.join(kinds)}")
    if path:
        raise _unsupported(checkpoint, f"a transformer in its folder {path}")
    if unknown := set(recipe.poolings) - set(POOLINGS):
        raise _unsupported(checkpoint, f"the pooling {unknown.pop()}")
    if recipe.prompt and not pooling.get("include_prompt", True):
        raise _unsupported(checkpoint, "a pooling that leaves out the prompt")


def _unsupported(checkpoint: Checkpoint, what: str) -> DvcosError:
    return DvcosError(
        f"{checkpoint.name} uses {what}, which dvcos_jax does not have. Choose another "
        f"checkpoint, or build on Bert.from_pretrained."
    )


def _module_file(module: dict[str, str], file: str) -> str:
    return str(PurePosixPath(module["path"], file))


def write_recipe(folder: Path, recipe: Recipe, width: int, pooler: Any) -> None:
    """Writes the files by which sentence-transformers, and `read_recipe`, know a recipe."""
    files = _files_of_trained(recipe, width, pooler) if recipe.files is None else recipe.files
    write_files(folder, {**dict.fromkeys((_MODULES, _GENERAL, _BERT_CONFIG)), **files})


def _files_of_trained(recipe: Recipe, width: int, pooler: Any) -> dict[str, bytes]:
    """States a model's pooling, steps, prompt and length.

    The files have no name for BERT's `pooler`, so it becomes the first token and a dense layer.
    """
    poolings, steps = recipe.poolings, recipe.steps
    if poolings == ("pooler",):
        first = Dense(np.asarray(pooler.kernel[...]).T, np.asarray(pooler.bias[...]), "Tanh")
        poolings, steps = ("cls",), (first, *steps)
    modules, files = {"": "Transformer", "1_Pooling": "Pooling"}, {}
    general = _prompt_settings(recipe.prompt)
    for step in steps:
        if isinstance(step, Shorten):
            general["truncate_dim"] = step.dimensions
            continue
        modules[path := f"{len(modules)}_{type(step).__name__}"] = type(step).__name__
        if isinstance(step, Dense):
            tensors = {"linear.weight": np.array(step.weight, order="C"), "linear.bias": step.bias}
            files[f"{path}/model.safetensors"] = save(tensors, {"format": "pt"})
            sizes = dict(zip(("out_features", "in_features"), step.weight.shape, strict=True))
            module = "linear" if step.activation == "Identity" else "activation"
            activation = {"activation_function": f"torch.nn.modules.{module}.{step.activation}"}
            files[f"{path}/config.json"] = json_bytes(sizes | activation)
    flags: dict[str, Any] = {flag: name in poolings for flag, name in _POOLING_FLAGS.items()}
    if _read_poolings(flags) != poolings:  # Only newer files can state another order.
        flags = {"pooling_mode": poolings}
    listed = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for i, (path, kind) in enumerate(modules.items())
    ]
    return files | {
        "1_Pooling/config.json": json_bytes({"word_embedding_dimension": width} | flags),
        _BERT_CONFIG: json_bytes({"max_seq_length": recipe.max_length}),
        _GENERAL: json_bytes(general),
        _MODULES: json_bytes(listed),
    }


def _prompt_settings(prompt: str, others: dict[str, str] | None = None) -> dict[str, Any]:
    """Returns the general settings that put a prompt, or none, before every text."""
    return {"prompts": (others or {}) | {"default": prompt}, "default_prompt_name": "default"}
