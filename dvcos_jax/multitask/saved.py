"""Turns a multitask model into the fields and arrays that are saved or pickled, and back.

Every stored name is spelled out here, or for the encoder in `bert.stored`. The names belong to
format 1 and must not change, so after renaming a field, change only its side of a table.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dvcos_jax.bert import Bert, BertTokenizer
from dvcos_jax.bert import stored as stored_encoder
from dvcos_jax.common import storage
from dvcos_jax.common.errors import DvcosError, listed
from dvcos_jax.common.seen import Seen
from dvcos_jax.data.layout import is_remembered
from dvcos_jax.multitask.checking import RANGE
from dvcos_jax.multitask.heads import DifferenceHead, LinearHead, TowerHead, make_head
from dvcos_jax.multitask.identity import FORMAT_1_SETTINGS
from dvcos_jax.multitask.tasks import KIND, PAIRED, SCORED, TaskSpec
from dvcos_jax.settings.declaring import identifying
from dvcos_jax.settings.multitask import PAIRS, Settings, check_changes
from dvcos_jax.settings.rules import POSITIVE, one_of
from dvcos_jax.surgery.masks import dotted_name

# Each table goes from a name in the code to the name on disk.
_TASK_KEYS = {
    "name": "name",
    "kind": "kind",
    "pairs": "pairs",
    "classes": "classes",
    "range": "range",
    "range_is_stated": "range_is_stated",
    "custom_head": "custom_head",
    "columns": "columns",
}
# These came after format 1, and are stored only where they differ from their defaults.
_LATER_TASK_KEYS = {
    "temperature": "temperature",
    "threshold": "threshold",
    "by_error": "by_error",
    "windowed": "windowed",
}
_INHERITED = "inherited/"  # starts the arrays of what the encoder had seen before the run
_HEAD_ARRAYS: dict[type, dict[str, str]] = {
    LinearHead: {
        "linear.kernel": "linear.kernel",
        "linear.bias": "linear.bias",
    },
    TowerHead: {
        "linear.kernel": "linear.kernel",
        "linear.bias": "linear.bias",
        "cosine.kernel": "cosine.kernel",
        "cosine.bias": "cosine.bias",
    },
    DifferenceHead: {
        "first.kernel": "first.kernel",
        "first.bias": "first.bias",
        "second.kernel": "second.kernel",
        "second.bias": "second.bias",
        "output.kernel": "output.kernel",
        "output.bias": "output.bias",
    },
}


class TrainedTask(NamedTuple):
    spec: TaskSpec
    head: Any
    prints: np.ndarray | None = None  # of its training examples, in a pickle of format 1 or 2


class Parts(NamedTuple):
    """All that a saved model holds, in the order of `MultitaskModel`'s fields."""

    bert: Bert
    tokenizer: BertTokenizer
    settings: dict[str, Any]
    scores: dict[str, dict[str, Any]]
    history: list[dict[str, Any]]
    tasks: dict[str, TrainedTask]
    seen: Seen
    inherited: Seen


def learnt_by_encoder(settings: Mapping[str, Any], seen: Seen, inherited: Seen) -> Seen:
    """Returns the part of what a model has `seen` that its encoder takes into another model."""
    return inherited if settings["frozen"] else seen


def to_stored(parts: Parts) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Returns the manifest's fields and the arrays that hold a model's parts."""
    bert, tokenizer, settings, scores, history, tasks, seen, inherited = parts
    encoder_fields, arrays = stored_encoder.to_stored(
        bert, tokenizer, learnt_by_encoder(settings, seen, inherited)
    )
    arrays["history"] = np.frombuffer(json.dumps(history).encode(), np.uint8)
    arrays |= seen.to_stored() | inherited.to_stored(_INHERITED)
    for number, task in enumerate(tasks.values()):
        for name, weights in _named(task.head, number).items():
            arrays[name] = np.asarray(weights, np.float32)
    fields = {
        "settings": identifying(settings, Settings, FORMAT_1_SETTINGS),
        "tasks": [_stored_spec(task.spec) for task in tasks.values()],
        "scores": scores,
        **encoder_fields,
    }
    return fields, arrays


def from_stored(contents: storage.Contents, custom: Mapping[str, Callable[..., Any]]) -> Parts:
    """Rebuilds a model's parts. The encoder comes back in float32, whatever it was trained in.

    `custom` has the function that makes the head, for each task whose head is the user's own.
    """
    folder, fields, arrays = contents
    with storage.interpreting(folder):
        with storage.as_damage():
            specs = list(map(_read_spec, fields["tasks"]))
            settings = Settings(**fields["settings"])
            _check_fields(fields, specs, arrays)
        wanted = [spec.name for spec in specs if spec.custom_head]
        if set(wanted) != set(custom):
            raise DvcosError(
                f"A saved model holds no code, and the tasks of {folder} with a head of your own "
                f"are: {listed(wanted) or 'none'}. In Python, pass just those, as in "
                f"load(folder, heads={{task: head}})."
            )

        bert, tokenizer = stored_encoder.from_stored(fields, arrays, str(folder))
        tasks = {}
        for number, spec in enumerate(specs):
            head = make_head(spec, bert.config.hidden_size, settings, custom.get(spec.name), 0)
            head = _filled(head, number, arrays, spec)
            tasks[spec.name] = TrainedTask(spec, head)
        seen = Seen.from_stored(arrays) or Seen.of_fingerprints(
            np.concatenate([arrays[f"seen/{number}"] for number in range(len(specs))])
        )
        later_settings = {k: v for k, v in settings.stored().items() if k not in FORMAT_1_SETTINGS}
        return Parts(
            bert,
            tokenizer,
            fields["settings"] | later_settings,
            fields["scores"],
            json.loads(arrays["history"].tobytes()),
            tasks,
            seen,
            Seen.from_stored(arrays, _INHERITED) or Seen(),
        )


def _stored_spec(spec: TaskSpec) -> dict[str, Any]:
    return _to_stored(identifying(vars(spec), TaskSpec, _TASK_KEYS), _TASK_KEYS | _LATER_TASK_KEYS)


def _to_stored(values: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, Any]:
    """Renames fields for the manifest. A field with no key is an error, so that none is lost."""
    return {keys[name]: value for name, value in values.items()}


def _from_stored(stored: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, Any]:
    names = {key: name for name, key in keys.items()}
    return {names[key]: value for key, value in stored.items()}


def _read_spec(stored: dict[str, Any]) -> TaskSpec:
    """Rebuilds a task's spec from the manifest, and reports one that is unsound as damage."""
    spec = TaskSpec(**_from_stored(stored, _TASK_KEYS | _LATER_TASK_KEYS))
    # JSON has turned the tuples into lists, which `jit` cannot hash.
    spec = replace(spec, classes=tuple(spec.classes), range=spec.range and tuple(spec.range))  # type: ignore[arg-type]

    KIND.check("kind", spec.kind)
    pairs_rule = PAIRS if spec.kind in PAIRED else one_of(None)
    pairs_rule.check("pairs", spec.pairs)
    POSITIVE.check("temperature", spec.temperature)
    storage.require(0 <= spec.threshold <= 1, "threshold")
    if spec.kind in SCORED:
        RANGE.check("range", spec.range)
    else:
        plain = all(isinstance(label, str | int | float) for label in spec.classes)
        storage.require(plain and len(set(spec.classes)) == len(spec.classes) > 1, "classes")
    switches = spec.range_is_stated, spec.custom_head, spec.by_error, spec.windowed
    storage.require(all(isinstance(switch, bool) for switch in switches), "tasks")
    storage.require(isinstance(spec.name, str) and is_remembered(spec.columns), "tasks")
    storage.require(bool(spec.classes) != bool(spec.range), "tasks")
    return spec


def _check_fields(fields: dict[str, Any], specs: list[TaskSpec], arrays: Mapping[str, Any]) -> None:
    # A surgery of the user's own is saved as "custom", which is no setting's value.
    check_changes({name: x for name, x in fields["settings"].items() if name != "surgery"})
    heads = {int(name.split("/")[1]) for name in arrays if name.startswith("head/")}
    storage.require(
        len({spec.name for spec in specs}) == len(specs) > max(heads, default=0), "tasks"
    )
    storage.require(all(isinstance(s, dict) for s in fields["scores"].values()), "scores")


def _named(head: Any, number: int) -> dict[str, Any]:
    """Returns the weights of task `number`'s head by their stored names, in the leaves' order.

    A head of the user's own is stored under its attributes' names.
    """
    stored_names = _HEAD_ARRAYS.get(type(head))
    named = {}
    for path, leaf in jax.tree.leaves_with_path(head):
        attribute = dotted_name(path)
        name = attribute if stored_names is None else stored_names[attribute]
        named[f"head/{number}/{name}"] = leaf
    return named


def _filled(head: Any, number: int, arrays: Mapping[str, np.ndarray], spec: TaskSpec) -> Any:
    """Returns the head of task `number` with its saved weights in place of its initial ones."""
    wanted = _named(head, number)
    found = {name: a.shape for name, a in arrays.items() if name.startswith(f"head/{number}/")}
    # A scalar is stored with one axis.
    fits = found == {name: p.shape or (1,) for name, p in wanted.items()}
    storage.require(fits or spec.custom_head, "tasks")
    if not fits:
        raise DvcosError(
            f"The head of {spec.name!r} does not fit its saved weights, {found}. Pass the head "
            f"that it was trained with."
        )
    leaves = [jnp.array(arrays[name].reshape(p.shape), p.dtype) for name, p in wanted.items()]
    return jax.tree.unflatten(jax.tree.structure(head), leaves)
