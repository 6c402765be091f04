"""Writes one task of a model for transformers, or failing that, for sentence-transformers."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dvcos_jax.bert import Bert, BertTokenizer, weights
from dvcos_jax.bert.checkpoint import OURS, json_bytes, write_files
from dvcos_jax.bert.checkpoint_heads import (
    MASKED,
    SEQUENCES,
    TOKENS,
    CheckpointHead,
    head_activation,
    head_tensors,
)
from dvcos_jax.bert.config import BertConfig, config_json
from dvcos_jax.bert.encoder import TextEncoder
from dvcos_jax.bert.recipe import Dense, Recipe, write_recipe
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.version import VERSION
from dvcos_jax.data.tables import as_text
from dvcos_jax.multitask.heads import head_weights
from dvcos_jax.multitask.model import MultitaskModel
from dvcos_jax.multitask.tasks import TaskSpec

SENTENCE_TRANSFORMER = "SentenceTransformer"


def export_encoder(encoder: TextEncoder, folder: Path) -> str:
    """Writes an encoder with its pooling and no head, and returns the class that loads it."""
    _write(folder, encoder, weights.as_tensors(encoder.bert), {}, encoder.recipe)
    _write_card(folder, SENTENCE_TRANSFORMER, "It gives a vector for each text.", encoder, {})
    return SENTENCE_TRANSFORMER


def encoder_of(model: MultitaskModel) -> TextEncoder:
    assert model.bert.origin
    _, recipe, seen = model.bert.origin
    return TextEncoder(model.settings["encoder"], model.bert, model.tokenizer, recipe, seen)


def export_task(model: MultitaskModel, task: str | None, folder: Path) -> str:
    """Writes the encoder and one task's head, and returns the class that loads them."""
    spec, encoder = model.spec(task), replace(encoder_of(model), seen=model.seen)
    if spec.by_cosine:
        return export_encoder(encoder, folder)
    config, head = model.bert.config, _head_of(model, spec)
    tensors, keys = weights.as_tensors(model.bert), _label_keys(spec)
    if OURS in keys:
        keys[OURS]["truncate"] = not model.tokenizer.windowed
    if own := _in_transformers(model.bert, model.tokenizer, head):
        architecture, loader = config.architecture, f"AutoModelFor{head.kind}"
        keeps_pooler = own.kind == SEQUENCES and architecture.head_pooling == "pooler"
        tensors = {
            architecture.weight_prefix + name: array
            for name, array in tensors.items()
            if keeps_pooler or not name.startswith("pooler.")
        } | head_tensors(config, own)
        keys |= _head_keys(config, own)
        recipe = encoder.recipe if spec.is_masked else None
    elif head.kind == SEQUENCES and not head.activation:
        loader = SENTENCE_TRANSFORMER
        linear = Dense(head.weights["linear.kernel"].T, head.weights["linear.bias"], "Identity")
        recipe = encoder.recipe._replace(steps=(linear,))
        keys[OURS] |= {"head_is_a_module": True, "pooling": head.pooling}
    else:
        raise _refusal(spec, f"has a head that {config.model_type} in transformers lacks")
    _write(folder, encoder, tensors, keys, recipe)
    scores = {key: x for key, x in model.scores.get(spec.name, {}).items() if key != "per_class"}
    facts = {"task": spec.name, "labels": list(spec.classes), "dev scores": scores}
    _write_card(folder, loader, _meaning(spec), encoder, facts)
    return loader


def _head_of(model: MultitaskModel, spec: TaskSpec) -> CheckpointHead:
    """Returns a task's head, with the calibration's temperature in its last layer."""
    if spec.custom_head:
        raise _refusal(spec, "has a head of your own")
    if spec.parts == 2:
        cause = f"reads the texts of a pair apart, with the head {spec.pairs!r}"
        raise _refusal(spec, cause, "Train it with `pairs` at 'joint', or export")
    arrays = {
        name: np.asarray(array) / np.float32(spec.temperature if name.startswith("linear") else 1)
        for name, array in head_weights(model.heads[spec.name]).items()
    }
    kind = MASKED if spec.is_masked else TOKENS if spec.by_word else SEQUENCES
    return CheckpointHead(kind, spec.activation, arrays, model.settings["pooling"])


def _in_transformers(
    bert: Bert, tokenizer: BertTokenizer, head: CheckpointHead
) -> CheckpointHead | None:
    """Returns the head in the form that its architecture has in transformers, if it has that."""
    architecture = bert.config.architecture
    if head.kind != SEQUENCES:
        return head if bool(head.activation) == bool(architecture.heads[head.kind].dense) else None
    if head.pooling == "pooler" and architecture.head_pooling == "cls":
        assert bert.pooler is not None
        dense = {f"dense.{name}": np.asarray(x) for name, x in head_weights(bert.pooler).items()}
        head = CheckpointHead(SEQUENCES, "tanh", {**head.weights, **dense}, "cls")
    usual = architecture.head_pooling, head_activation(bert.config, SEQUENCES)
    fits = (
        bool(head.activation)
        if architecture.is_modern
        else (head.pooling, head.activation) == usual
    )
    return head if fits and not tokenizer.prompt else None


def _label_keys(spec: TaskSpec) -> dict[str, Any]:
    """Returns what config.json says of a task."""
    if spec.is_masked:
        return {}
    names = [as_text(label) for label in spec.classes] or [spec.name]
    problem = "multi_label" if spec.has_tags else "single_label"
    ours = {
        name: getattr(spec, name) for name in ("kind", "classes", "range", "threshold", "columns")
    }
    return {
        "id2label": dict(enumerate(names)),
        "label2id": {name: number for number, name in enumerate(names)},
        "problem_type": f"{problem}_classification" if spec.classes else "regression",
        OURS: {"task": spec.name, "version": VERSION, **ours, "pairs": spec.pairs},
    }


def _head_keys(config: BertConfig, head: CheckpointHead) -> dict[str, Any]:
    family = config.architecture.model_class.removesuffix("Model")
    keys: dict[str, Any] = {"architectures": [f"{family}For{head.kind}"]}
    if config.architecture.is_modern:
        keys |= {"classifier_bias": True, "classifier_activation": head.activation}
        keys |= {"classifier_pooling": head.pooling} if head.kind == SEQUENCES else {}
    return keys


def _write(
    folder: Path,
    encoder: TextEncoder,
    tensors: dict[str, np.ndarray],
    keys: dict[str, Any],
    recipe: Recipe | None,
) -> None:
    bert, tokenizer = encoder.bert, encoder.tokenizer
    weights.write_seen(folder, encoder.seen)
    weights.write_tensors(folder, tensors)
    write_files(folder, {"config.json": json_bytes(config_json(bert.config) | keys)})
    tokenizer.save_pretrained(folder)
    if recipe:
        recipe = recipe._replace(max_length=tokenizer.max_length, files=None)
        write_recipe(folder, recipe, bert.config.hidden_size, bert.pooler)


def _meaning(spec: TaskSpec) -> str:
    """Says how to read the outputs."""
    if spec.is_masked:
        return "It predicts masked tokens."
    reads = "a pair of texts, as one sequence" if spec.pairs == "joint" else "a text"
    if spec.by_word:
        gives = "logits for each token. A word's label is that of its first token after any marks"
    elif spec.has_tags:
        gives = f"a logit for each tag. A tag applies where its sigmoid reaches {spec.threshold:g}"
    elif spec.classes:
        gives = "a logit for each label. Their softmax is the probabilities"
    elif spec.range:
        low, high = spec.range
        gives = f"one logit. The score is `{low!r} + {high - low!r} * sigmoid(logit)`"
    else:
        gives = "one score"
    return f"It takes {reads}, and gives {gives}."


def _write_card(
    folder: Path, loader: str, meaning: str, encoder: TextEncoder, facts: dict[str, Any]
) -> None:
    """Writes README.md. The user's names stand only in a block of JSON, where they stay text."""
    library = "sentence_transformers" if loader == SENTENCE_TRANSFORMER else "transformers"
    code = f'from {library} import {loader}\n\nmodel = {loader}("FOLDER")  # Call its `encode`.'
    if library == "transformers":
        classes = {"model": loader, "tokenizer": "AutoTokenizer"}
        calls = (f'{name} = {own}.from_pretrained("FOLDER")' for name, own in classes.items())
        code = f"from transformers import {loader}, AutoTokenizer\n\n" + "\n".join(calls)
    facts = {"started from": Path(encoder.name).name, **{k: x for k, x in facts.items() if x}}
    card = f"""---
library_name: {library.replace("_", "-")}
tags:
- dvcos_jax
---

# A model from dvcos_jax {VERSION}

{meaning}

```python
{code}
```

```json
{json.dumps(facts, indent=1, ensure_ascii=False)}
```

- Any dev scores lean high, since that set chose the epoch.
- It reads {encoder.tokenizer.max_length} tokens. dvcos_jax can read a longer text in windows.
- Any `seen.safetensors` has hashes of the training texts, so that dvcos_jax never scores a model on
  those. Someone who has a text can tell whether it was among them.
- The licence of the model that this one started from still applies.
"""
    write_files(folder, {"README.md": card.encode(errors="backslashreplace")})


def _refusal(spec: TaskSpec, cause: str, remedy: str = "Export") -> DvcosError:
    return DvcosError(
        f"The task {spec.name!r} {cause}, which neither transformers nor sentence-transformers can "
        f"hold. {remedy} only the encoder: set `head=False`."
    )
