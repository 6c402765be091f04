"""A multitask model's parts, to and from `common.storage`."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dvcos_jax.bert import Bert, BertConfig, BertTokenizer
from dvcos_jax.bert.weights import as_tensors
from dvcos_jax.common import storage
from dvcos_jax.common.errors import DvcosError, listed
from dvcos_jax.data.layout import is_remembered
from dvcos_jax.multitask.checking import RANGE
from dvcos_jax.multitask.heads import make_head
from dvcos_jax.multitask.tasks import KIND, TaskSpec
from dvcos_jax.settings.multitask import PAIRS, Settings, check_changes
from dvcos_jax.settings.rules import one_of
from dvcos_jax.surgery.masks import path_name

_ENCODER = "encoder/"


class TrainedTask(NamedTuple):
    spec: TaskSpec
    head: Any
    seen: np.ndarray  # the fingerprints of its training examples


class Parts(NamedTuple):
    bert: Bert
    tokenizer: BertTokenizer
    settings: dict[str, Any]
    scores: dict[str, dict[str, Any]]
    history: list[dict[str, Any]]
    tasks: dict[str, TrainedTask]


def write(folder: storage.Folder, parts: Parts) -> None:
    bert, tokenizer, settings, scores, history, tasks = parts
    arrays = {_ENCODER + name: array for name, array in as_tensors(bert).items()}
    for name, text in (("tokenizer", tokenizer.definition), ("history", json.dumps(history))):
        arrays[name] = np.frombuffer(text.encode(), np.uint8)
    for number, (_, head, seen) in enumerate(tasks.values()):
        arrays[f"seen/{number}"] = seen
        arrays |= {name: np.asarray(p, np.float32) for name, p in _named(head, number).items()}
    fields = {
        "settings": settings,
        "tasks": [asdict(task.spec) for task in tasks.values()],
        "scores": scores,
        "bert": asdict(bert.config),
        "tokenizer": {"max_length": tokenizer.max_length, "pad_id": tokenizer.pad_id},
    }
    storage.save(folder, storage.MULTITASK, fields, arrays)


def read(contents: storage.Contents, custom: Mapping[str, Callable[..., Any]]) -> Parts:
    """The encoder comes back in float32, whatever it was trained in."""
    folder, fields, arrays = contents
    with storage.interpreting(folder):
        with storage.as_damage():
            specs = list(map(_spec, fields["tasks"]))
            config, settings = BertConfig(**fields["bert"]), Settings(**fields["settings"])
            _check_fields(fields, specs, arrays)
        if set(wanted := [spec.name for spec in specs if spec.custom_head]) != set(custom):
            raise DvcosError(
                f"A saved model holds no code, and the tasks of {folder} with a head of your own "
                f"are: {listed(wanted) or 'none'}. In Python, pass just those, as in "
                f"load(folder, heads={{task: head}})."
            )
        tasks = {}
        for number, spec in enumerate(specs):
            head = make_head(spec, config.hidden_size, settings, custom.get(spec.name), 0)
            head = _filled(head, number, arrays, spec)
            tasks[spec.name] = TrainedTask(spec, head, arrays[f"seen/{number}"].copy())
        tensors = {k.removeprefix(_ENCODER): v for k, v in arrays.items() if k.startswith(_ENCODER)}
        return Parts(
            Bert._from_tensors(config, tensors, str(folder)),
            BertTokenizer(arrays["tokenizer"].tobytes().decode(), **fields["tokenizer"]),
            fields["settings"],
            fields["scores"],
            json.loads(arrays["history"].tobytes()),
            tasks,
        )


def _spec(stored: dict[str, Any]) -> TaskSpec:
    ends = stored["range"] and tuple(stored["range"])
    spec = replace(TaskSpec(**stored), classes=tuple(stored["classes"]), range=ends)
    KIND.check("kind", spec.kind)
    (one_of(None) if spec.kind == "classification" else PAIRS).check("pairs", spec.pairs)
    if spec.kind == "scored_pairs":
        RANGE.check("range", spec.range)
    else:
        plain = all(isinstance(label, str | int | float) for label in spec.classes)
        storage.require(plain and len(set(spec.classes)) == len(spec.classes) > 1, "classes")
    switches = isinstance(spec.range_is_stated, bool) and isinstance(spec.custom_head, bool)
    named = isinstance(spec.name, str) and is_remembered(spec.columns)
    storage.require(switches and named and bool(spec.classes) != bool(spec.range), "tasks")
    return spec


def _check_fields(fields: dict[str, Any], specs: list[TaskSpec], arrays: Mapping[str, Any]) -> None:
    """A surgery of the user's own is saved as "custom", which is no setting's value."""
    check_changes({name: x for name, x in fields["settings"].items() if name != "surgery"})
    trained_tasks = sum(name.startswith("seen/") for name in arrays)
    storage.require(len({spec.name for spec in specs}) == len(specs) == trained_tasks, "tasks")
    storage.require(all(isinstance(s, dict) for s in fields["scores"].values()), "scores")
    storage.require(all(type(n) is int for n in fields["tokenizer"].values()), "tokenizer")


def _named(head: Any, number: int) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(head)
    return {f"head/{number}/{path_name(path)[1:-1]}": leaf for path, leaf in leaves}


def _filled(head: Any, number: int, arrays: Mapping[str, np.ndarray], spec: TaskSpec) -> Any:
    wanted = _named(head, number)
    found = {name: a.shape for name, a in arrays.items() if name.startswith(f"head/{number}/")}
    fits = found == {name: p.shape or (1,) for name, p in wanted.items()}
    storage.require(fits or spec.custom_head, "tasks")
    if not fits:
        raise DvcosError(
            f"The head of {spec.name!r} does not fit its saved weights, {found}. Pass the head "
            f"that it was trained with."
        )
    leaves = [jnp.array(arrays[name].reshape(p.shape), p.dtype) for name, p in wanted.items()]
    return jax.tree.unflatten(jax.tree.structure(head), leaves)
