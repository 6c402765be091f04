"""`MultitaskModel`: a trained encoder with its tokenizer and its heads."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dvcos_jax.bert import Bert, BertTokenizer
from dvcos_jax.bert import encoder as stored_encoder
from dvcos_jax.bert.model import ORIGINS, Origin
from dvcos_jax.common import model_folder
from dvcos_jax.common.errors import DvcosError, listed
from dvcos_jax.common.model_folder import Folder
from dvcos_jax.data.arguments import Texts, as_objects
from dvcos_jax.data.columns import is_remembered
from dvcos_jax.data.examples import ANY_SCORE, Examples
from dvcos_jax.data.labels import warn_of_unseen
from dvcos_jax.data.seen import Seen
from dvcos_jax.multitask.batches import tokenize, vectors_of
from dvcos_jax.multitask.checkpoints import FORMAT_1_SETTINGS
from dvcos_jax.multitask.checks import RANGE, take
from dvcos_jax.multitask.evaluate import decoded, head_outputs, predictions, scores_of
from dvcos_jax.multitask.heads import DifferenceHead, LinearHead, TowerHead, by_text, make_head
from dvcos_jax.multitask.tasks import (
    KIND,
    PAIRED,
    SCORED,
    TaskSpec,
    as_examples,
    as_inputs,
    labels_met,
)
from dvcos_jax.runtime import process
from dvcos_jax.settings.fields import POSITIVE, identifying, one_of
from dvcos_jax.settings.multitask import PAIRS, Settings, check_changes
from dvcos_jax.surgery.transformation import dotted_name

if TYPE_CHECKING:
    from matplotlib.figure import Figure


# FROM multitask.saved: Turns a multitask model into the fields and arrays that are saved or
# pickled, and back.
#
# Every stored name is spelled out here, or for the encoder in `bert.stored`. The names belong to
# format 1 and must not change, so after renaming a field, change only its side of a table.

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


def from_stored(contents: model_folder.Contents, custom: Mapping[str, Callable[..., Any]]) -> Parts:
    """Rebuilds a model's parts. The encoder comes back in float32, whatever it was trained in.

    `custom` has the function that makes the head, for each task whose head is the user's own.
    """
    folder, fields, arrays = contents
    with model_folder.interpreting(folder):
        with model_folder.as_damage():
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
    model_folder.require(0 <= spec.threshold <= 1, "threshold")
    if spec.kind in SCORED:
        RANGE.check("range", spec.range)
    else:
        plain = all(isinstance(label, str | int | float) for label in spec.classes)
        model_folder.require(plain and len(set(spec.classes)) == len(spec.classes) > 1, "classes")
    switches = spec.range_is_stated, spec.custom_head, spec.by_error, spec.windowed
    model_folder.require(all(isinstance(switch, bool) for switch in switches), "tasks")
    model_folder.require(isinstance(spec.name, str) and is_remembered(spec.columns), "tasks")
    model_folder.require(bool(spec.classes) != bool(spec.range), "tasks")
    return spec


def _check_fields(fields: dict[str, Any], specs: list[TaskSpec], arrays: Mapping[str, Any]) -> None:
    # A surgery of the user's own is saved as "custom", which is no setting's value.
    check_changes({name: x for name, x in fields["settings"].items() if name != "surgery"})
    heads = {int(name.split("/")[1]) for name in arrays if name.startswith("head/")}
    model_folder.require(
        len({spec.name for spec in specs}) == len(specs) > max(heads, default=0), "tasks"
    )
    model_folder.require(all(isinstance(s, dict) for s in fields["scores"].values()), "scores")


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
    model_folder.require(fits or spec.custom_head, "tasks")
    if not fits:
        raise DvcosError(
            f"The head of {spec.name!r} does not fit its saved weights, {found}. Pass the head "
            f"that it was trained with."
        )
    leaves = [jnp.array(arrays[name].reshape(p.shape), p.dtype) for name, p in wanted.items()]
    return jax.tree.unflatten(jax.tree.structure(head), leaves)


# FROM multitask.model:


@dataclass(eq=False)
class MultitaskModel:
    """Predicts the labels or scores of several tasks, with one encoder and a head for each.

    `train` returns one, and shows its use; `dvcos_jax.load` opens a saved one. With one task, the
    methods' `task` may be left out.

    Attributes:
      bert: the encoder.
      tokenizer: its tokenizer.
      settings: those that it was trained with.
      scores: each task's, on its whole dev set.
      history: the records of `metrics.jsonl`.
    """

    bert: Bert = field(repr=False)
    tokenizer: BertTokenizer = field(repr=False)
    settings: dict[str, Any]
    scores: dict[str, dict[str, Any]] = field(repr=False)
    history: list[dict[str, Any]] = field(repr=False)
    _tasks: dict[str, TrainedTask] = field(repr=False)
    _seen: Seen = field(repr=False)  # by any task, or by the encoder before the run
    _inherited: Seen = field(repr=False)  # the second of those
    _verbose: bool = field(default=False, repr=False)

    def __post_init__(self) -> None:
        learnt = learnt_by_encoder(self.settings, self._seen, self._inherited)
        ORIGINS[self.bert] = Origin.of_trained(self.tokenizer, self.settings["pooling"], learnt)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the stored form, and the user's own heads, for which that holds no code."""
        heads = {name: task.head for name, task in self._tasks.items() if task.spec.custom_head}
        fields, arrays = self._to_stored()
        return _unpickle, (model_folder.header(model_folder.MULTITASK) | fields, arrays, heads)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Opens a pickle of format 1 or 2, which holds the attributes themselves."""
        prints = np.concatenate([task.prints for task in state["_tasks"].values()])
        vars(self).update(state, _seen=Seen.of_fingerprints(prints), _inherited=Seen())
        self.__post_init__()

    @property
    def tasks(self) -> list[str]:
        """The tasks' names, in the order in which they were given."""
        return list(self._tasks)

    def classes(self, task: str | None = None) -> list[Any]:
        """Returns the labels, in the order of `predict_proba`'s columns. A scored task has none."""
        return list(self._task(task).spec.classes)

    def predict(self, texts: Texts, task: str | None = None) -> np.ndarray:
        """Returns each example's label or score, or a list of its tags or its words' labels."""
        spec = self._task(task).spec
        inputs, outputs = self._checked_outputs(texts, task)
        if not spec.classes:
            return outputs
        if not (spec.has_tags or spec.by_word):
            return np.array(spec.classes)[outputs.argmax(axis=1)]
        labels = decoded(spec, predictions(spec, outputs))
        return as_objects(by_text(labels, inputs) if spec.by_word else labels)

    def predict_proba(self, texts: Texts, task: str | None = None) -> np.ndarray:
        """Returns probabilities `[texts, classes]`, or one array `[words, classes]` for each text.

        They are calibrated on the task's dev set, if it had one of new texts.
        """
        spec = self._task(task).spec
        if not spec.classes:
            raise DvcosError(f"{spec.name!r} gives scores, not probabilities. Use predict.")
        inputs, outputs = self._checked_outputs(texts, task)
        found = predictions(spec, outputs)
        return as_objects(by_text(found, inputs)) if spec.by_word else found

    def evaluate(self, texts: Texts, labels: Any, task: str | None = None) -> dict[str, Any]:
        """Scores the predictions for some texts against their true labels.

        The result has the count of `documents`. It has `accuracy` and `macro_f1` for classes, and
        `micro_f1` too for tags; `mae`, `rmse`, `pearson` and `spearman` for scores; and
        `word_accuracy` and `entity_f1` for words. A text whose label trained the model is left
        out, unless all are such texts, when the `protocol` is "training set".
        """
        spec = self._task(task).spec
        scores = allowed_scores(spec)
        examples = as_examples(
            (texts, labels), "scored", spec.kind, scores, spec.columns, spec.classes
        )
        return self._score(examples, task)

    def embed(self, texts: Texts) -> np.ndarray:
        """Returns the encoder's pooled vectors, as `[texts, width]`."""
        vectors, cut = self._embed(
            as_inputs(texts, "texts", "classification", self._text_columns())
        )
        self.tokenizer._warn_of_cuts(cut, len(vectors))
        return vectors

    def plot(self) -> "Figure":
        """Draws the run's losses, its dev scores and the cosines of the tasks' gradients."""
        from dvcos_jax.multitask.plots import curves

        return curves(self.history, [task.spec for task in self._tasks.values()])

    def save(self, folder: Folder) -> None:
        """Writes the model whole or not at all. It needs no network to load.

        Under `jax.distributed`, only process 0 writes.
        """
        if process.is_first():
            self._save(folder)

    def _save(self, folder: Folder) -> None:
        model_folder.save(folder, model_folder.MULTITASK, *self._to_stored())

    def _to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        parts = self.bert, self.tokenizer, self.settings, self.scores, self.history, self._tasks
        return to_stored(Parts(*parts, self._seen, self._inherited))

    @classmethod
    def _load(
        cls, folder: Folder, heads: Mapping[str, Callable[..., Any]] | None = None
    ) -> "MultitaskModel":
        return cls._of(model_folder.load(folder), heads)

    @classmethod
    def _of(
        cls, contents: model_folder.Contents, heads: Mapping[str, Callable[..., Any]] | None
    ) -> "MultitaskModel":
        return cls(*from_stored(contents, heads or {}))

    def _task(self, name: str | None) -> TrainedTask:
        if name is None and len(self._tasks) == 1:
            (name,) = self._tasks
        if not isinstance(name, str) or name not in self._tasks:
            cause = "has several tasks" if name is None else f"has no task {name!r:.40}"
            raise DvcosError(f"This model {cause}. Set `task` to one of {listed(self.tasks)}.")
        return self._tasks[name]

    def _text_columns(self) -> Mapping[str, Any]:
        """Returns the columns of the first task that takes single texts, for `embed`."""
        return next((task.spec.columns for task in self._tasks.values() if not task.spec.pairs), {})

    def _score(self, examples: Examples, task: str | None) -> dict[str, Any]:
        """Returns a task's scores on the examples whose labels the model has not learnt."""
        spec = self._task(task).spec
        if spec.classes:
            warn_of_unseen(labels_met(spec, examples), spec.classes)
        rows, protocol, _ = self._seen.scored(examples.texts, self._inherited)
        examples = take(examples, rows)
        _, outputs = self._checked_outputs(examples.texts, task)
        return scores_of(spec, outputs, examples) | protocol

    def _checked_outputs(self, texts: Texts, task: str | None) -> tuple[list[Any], np.ndarray]:
        """Returns the user's texts as checked, and their `_outputs`. It warns of any cut."""
        spec = self._task(task).spec
        inputs = as_inputs(texts, "texts", spec.kind, spec.columns)
        outputs, cut = self._outputs(inputs, task)
        self.tokenizer._warn_of_cuts(cut, len(inputs))
        return inputs, outputs

    def _outputs(self, texts: list[Any], task: str | None) -> tuple[np.ndarray, int]:
        """Returns the logits or the scores, and the number of examples that were cut."""
        spec, head, _ = self._task(task)
        sequences = tokenize(self.tokenizer, spec, texts)
        pooling = self.settings["pooling"]
        vectors = vectors_of(self.bert, pooling, sequences, spec.parts, self._verbose)
        cut = sequences.truncated.reshape(-1, spec.parts).any(axis=1)
        return head_outputs(spec, head, vectors), int(cut.sum())

    def _embed(self, texts: list[str]) -> tuple[np.ndarray, int]:
        """Returns the pooled vectors, and the number of texts that were cut."""
        sequences = self.tokenizer._encode(texts)
        vectors = vectors_of(self.bert, self.settings["pooling"], sequences, 1, self._verbose)
        return vectors[:, 0], int(sequences.truncated.sum())


def _unpickle(
    fields: dict[str, Any], arrays: dict[str, np.ndarray], heads: dict[str, Any]
) -> MultitaskModel:
    """Rebuilds a pickled model. Pickles name this function, so it must keep its name and place."""
    model_folder.check_version("This pickle", fields)
    makers = {name: lambda *_, head=head: head for name, head in heads.items()}
    return MultitaskModel._of(model_folder.Contents(Path("this pickle"), fields, arrays), makers)


def allowed_scores(spec: TaskSpec) -> tuple[float, float] | None:
    """Returns the range in which a task's true scores must lie, or None if it has classes.

    A range that was only inferred from the training scores binds no other examples.
    """
    if spec.classes:
        return None
    return spec.range if spec.range_is_stated else ANY_SCORE
