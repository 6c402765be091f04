"""Reads and writes the heads of transformers' classifiers, taggers and masked language models.

Here a head is plain arrays under Flax's names: `dense.kernel`, `norm.scale`, `linear.bias` and so
on. A masked language model has no `linear.kernel`, since its table of words serves as one.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from dvcos_jax.bert.architectures import HeadNames
from dvcos_jax.bert.checkpoint import OURS, Checkpoint
from dvcos_jax.bert.config import ACTIVATIONS, BertConfig
from dvcos_jax.bert.recipe import Dense, read_recipe
from dvcos_jax.bert.weights import read_tensors
from dvcos_jax.common.errors import DvcosError

SEQUENCES, TOKENS, MASKED = "SequenceClassification", "TokenClassification", "MaskedLM"


class CheckpointHead(NamedTuple):
    """A head, and how it is read."""

    kind: str  # `SEQUENCES`, `TOKENS` or `MASKED`
    activation: str | None  # after its dense layer, if it has one
    weights: Mapping[str, np.ndarray]
    pooling: str = "mean"
    labels: tuple[Any, ...] = ()  # none for one score
    gives_the_score: bool = False  # itself, and not its logit


def classifier_kind(checkpoint: Checkpoint) -> str | None:
    """Tells from config.json whether the checkpoint classifies sequences or tokens."""
    stated = checkpoint.json("config.json", required=True)
    with checkpoint.reading("config.json"):
        if stated.get(OURS, {}).get("head_is_a_module"):
            return SEQUENCES
        named = (stated.get("architectures") or [""])[0]
        return next((kind for kind in (SEQUENCES, TOKENS) if named.endswith(kind)), None)


def head_activation(config: BertConfig, kind: str, stated: Mapping[str, Any] = {}) -> str | None:
    """Names the activation in a head of that kind. `stated` is config.json, if there is one."""
    name = config.architecture.heads[kind].activation
    if name == "classifier_activation":
        return stated.get(name, "gelu")
    return config.hidden_act if name in ("hidden_act", "activation") else name


def read_head(checkpoint: Checkpoint, config: BertConfig, kind: str) -> CheckpointHead | None:
    """Returns the checkpoint's head of that kind, or None if it has none."""
    stated, found = checkpoint.json("config.json"), classifier_kind(checkpoint)
    if (found or MASKED) != kind or (kind == MASKED and stated.get("tie_word_embeddings") is False):
        return None
    with checkpoint.reading("its head"):
        ours = stated.get(OURS, {})
        if ours.get("head_is_a_module"):
            step = read_recipe(checkpoint, with_head=True).steps[-1]
            assert isinstance(step, Dense)
            weights = {"linear.kernel": step.weight.T, "linear.bias": step.bias}
            head = CheckpointHead(kind, None, weights, ours["pooling"])
        else:
            architecture = config.architecture
            if not (weights := _read_weights(checkpoint, architecture.heads[kind], config, kind)):
                return None
            pooling = stated.get("classifier_pooling", architecture.head_pooling)
            head = CheckpointHead(kind, head_activation(config, kind, stated), weights)
            head = head._replace(pooling=pooling) if kind == SEQUENCES else head
        if head.activation not in (None, *ACTIVATIONS) or not all(
            np.isfinite(array).all() for array in weights.values()
        ):
            raise ValueError("it has an unknown activation, or weights that are not finite")
        if kind == MASKED or (count := len(weights["linear.bias"])) == 1:
            is_regression = stated.get("problem_type") == "regression"
            return head._replace(gives_the_score=is_regression and not ours.get("range"))
        names = stated.get("id2label") or {str(n): f"LABEL_{n}" for n in range(count)}
        labels = tuple(ours.get("classes") or (names[str(n)] for n in range(count)))
        if len(set(labels)) != count:
            raise DvcosError(
                f"{checkpoint.name} has {count} outputs, and names {len(set(labels))} labels. Give "
                f"each its own name, under id2label in config.json."
            )
        return head._replace(labels=labels)


def _read_weights(
    checkpoint: Checkpoint, names: HeadNames, config: BertConfig, kind: str
) -> dict[str, np.ndarray]:
    """Reads a head's arrays. A dense or linear layer that has no bias gets zeros."""
    tensors = read_tensors(checkpoint, tuple(f"{name}." for name in names[:3] if name))
    tensors = {
        name.replace(".gamma", ".weight").replace(".beta", ".bias").replace(".decoder.", "."): array
        for name, array in tensors.items()
    }
    if kind == MASKED and f"{names.dense}.weight" not in tensors:
        return {}
    weights: dict[str, np.ndarray] = {}
    for ours, theirs in _names(names, config, kind).items():
        if ours in ("dense.bias", "linear.bias") and theirs not in tensors:
            kernel = weights.get(ours.replace("bias", "kernel"))
            weights[ours] = np.zeros(config.vocab_size if kernel is None else kernel.shape[1])
        else:
            weights[ours] = tensors[theirs].T
    return {name: array.astype(np.float32) for name, array in weights.items()}


def head_tensors(config: BertConfig, head: CheckpointHead) -> dict[str, np.ndarray]:
    """Returns a head's arrays in the names and the layout of transformers."""
    names = _names(config.architecture.heads[head.kind], config, head.kind)
    return {theirs: np.ascontiguousarray(head.weights[ours].T) for ours, theirs in names.items()}


def _names(names: HeadNames, config: BertConfig, kind: str) -> dict[str, str]:
    """Returns transformers' name for each of a head's arrays."""
    found = {
        f"{ours}.{leaf}": f"{theirs}.{'bias' if leaf == 'bias' else 'weight'}"
        for ours in ("dense", "norm", "linear")
        if (theirs := getattr(names, ours))
        for leaf in ("scale" if ours == "norm" else "kernel", "bias")
    }
    if kind == MASKED:
        del found["linear.kernel"]
    if config.architecture.is_modern:
        del found["norm.bias"]
    return found
