"""`MultitaskModel`: a trained encoder with its tokenizer and its heads, and its stored form."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from flax import nnx

from dvcos_jax.bert import Bert, BertTokenizer, Sequences
from dvcos_jax.bert.config import ACTIVATIONS
from dvcos_jax.bert.encoder import bert_from_stored, bert_to_stored
from dvcos_jax.bert.quantization import round_to_int8
from dvcos_jax.common import model_folder
from dvcos_jax.common.errors import DvcosError, listed
from dvcos_jax.data.arguments import Texts, as_objects
from dvcos_jax.data.columns import Layout, is_remembered
from dvcos_jax.data.examples import Examples, as_examples, as_inputs, as_unlabelled
from dvcos_jax.data.labels import all_labels, warn_of_unseen
from dvcos_jax.data.seen import Seen
from dvcos_jax.migrations.multitask import upgrade_arrays, upgrade_pickled_model
from dvcos_jax.multitask.evaluate import (
    compute_metrics,
    head_outputs,
    outputs_to_score,
    predicted,
    to_predictions,
)
from dvcos_jax.multitask.heads import head_weights, make_head, with_weights
from dvcos_jax.multitask.inputs import embed_examples, split_by_text, tokenize, tokenize_to_score
from dvcos_jax.multitask.loop import plot_history
from dvcos_jax.multitask.tasks import (
    CUSTOM,
    EITHER,
    KIND,
    PAIRED,
    RANGE,
    SCORED,
    UNLABELLED,
    TaskSpec,
)
from dvcos_jax.runtime import process
from dvcos_jax.settings.fields import POSITIVE, identifying, one_of
from dvcos_jax.settings.multitask import FORMAT_1_SETTINGS, PAIRS, Settings, check_changes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_INHERITED = "inherited/"  # starts the arrays of what the encoder had seen before the run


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
      specs, heads: each task's, by its name.
      seen: the texts whose labels a task learnt, or the encoder before the run.
      inherited: the second of those.
    """

    bert: Bert = field(repr=False)
    tokenizer: BertTokenizer = field(repr=False)
    settings: dict[str, Any]
    scores: dict[str, dict[str, Any]] = field(repr=False)
    history: list[dict[str, Any]] = field(repr=False)
    specs: dict[str, TaskSpec] = field(repr=False)
    heads: dict[str, Any] = field(repr=False)
    seen: Seen = field(repr=False)
    inherited: Seen = field(repr=False)

    def __post_init__(self) -> None:
        self.bert.set_origin(self.tokenizer, self.settings["pooling"], self._seen_by_encoder())

    @property
    def tasks(self) -> list[str]:
        """The tasks' names, in the order in which they were given."""
        return list(self.specs)

    def classes(self, task: str | None = None) -> list[Any]:
        """Returns the labels, in the order of `predict_proba`'s columns. A scored task has none."""
        return list(self.spec(task).classes)

    def predict(self, texts: Texts, task: str | None = None) -> np.ndarray:
        """Returns each example's label or score, or a list of its tags or its words' labels.

        For `positive_pairs` and `simcse`, a pair's score is its cosine.
        """
        spec = self.spec(task)
        inputs, outputs = self._check_and_forward(texts, spec)
        return predicted(spec, outputs, inputs)

    def predict_proba(self, texts: Texts, task: str | None = None) -> np.ndarray:
        """Returns probabilities `[texts, classes]`, or one array `[words, classes]` for each text.

        They are calibrated on the task's dev set, if it had one of new texts.
        """
        spec = self.spec(task)
        if not spec.classes:
            raise DvcosError(f"{spec.name!r} gives scores, not probabilities. Use predict.")
        inputs, outputs = self._check_and_forward(texts, spec)
        probabilities = to_predictions(spec, outputs)
        return as_objects(split_by_text(probabilities, inputs)) if spec.by_word else probabilities

    def evaluate(self, texts: Texts, labels: Any = None, task: str | None = None) -> dict[str, Any]:
        """Scores the predictions for some texts against their true labels.

        The result has the count of `documents`. It has `accuracy` and `macro_f1` for classes, and
        `micro_f1` too for tags; `mae`, `rmse`, `pearson` and `spearman` for scores; and
        `word_accuracy` and `entity_f1` for words. A text whose label trained the model is left
        out, unless all are such texts, when the `protocol` is "training set".

        `positive_pairs` take no labels, and get `mrr` and `recall_at_1`. Nor does `masked_lm`,
        which gets `masked_accuracy` and `perplexity`.
        """
        spec = self.spec(task)
        if spec.scores_without_labels != (labels is None):
            remedy = "Give its `labels`" if labels is None else "Leave out `labels`"
            raise DvcosError(f"{spec.name!r} is of the kind {spec.kind!r}. {remedy}.")
        if labels is None:
            return self.evaluate_examples(as_unlabelled(texts, "texts", spec.layout).examples, task)
        read = as_examples(
            (texts, labels), "scored", spec.layout, spec.allowed_scores, spec.classes
        )
        return self.evaluate_examples(read.examples, task)

    def embed(self, texts: Texts) -> np.ndarray:
        """Returns the encoder's pooled vectors, as `[texts, width]`."""
        # A data frame gives the columns of the first task that takes single texts.
        columns = next((spec.columns for spec in self.specs.values() if not spec.pairs), {})
        vectors, cut = self.pool(as_inputs(texts, "texts", Layout(remembered=columns)))
        self.tokenizer.warn_of_cuts(cut, len(vectors))
        return vectors

    def plot(self) -> "Figure":
        """Draws the run's losses, its dev scores and the cosines of the tasks' gradients."""
        return plot_history(self.history, list(self.specs.values()))

    def shrink(self, megabytes: float) -> "MultitaskModel":
        """Returns a copy whose saved folder takes at most so many million bytes.

        If the model is larger, its encoder's weights become int8, a quarter of their size. Its
        `scores` are then empty: `evaluate` gives the new ones.
        """
        POSITIVE.check("megabytes", megabytes)
        if self.megabytes() <= megabytes:
            return replace(self)
        model = replace(self, bert=round_to_int8(self.bert), scores={})
        if (least := model.megabytes()) > megabytes:
            raise DvcosError(
                f"Shrunk, this model takes {np.ceil(least * 1e3) / 1e3:g} MB. Raise `megabytes`, "
                f"or train with a smaller `encoder`."
            )
        return model

    def save(self, folder: model_folder.Folder) -> None:
        """Writes the model whole or not at all. It needs no network to load.

        Under `jax.distributed`, only process 0 writes.
        """
        if process.is_first():
            model_folder.save(folder, model_folder.MULTITASK, *self.to_stored())

    # The next five serve callers whose inputs are checked already, such as the command.

    def spec(self, task: str | None) -> TaskSpec:
        if task is None and len(self.specs) == 1:
            (task,) = self.specs
        if not isinstance(task, str) or task not in self.specs:
            cause = "has several tasks" if task is None else f"has no task {task!r:.40}"
            raise DvcosError(f"This model {cause}. Set `task` to one of {listed(self.tasks)}.")
        return self.specs[task]

    def forward(
        self, inputs: list[Any], task: str | None, verbose: bool = False
    ) -> tuple[np.ndarray, int]:
        """Returns the logits or the scores, and the number of examples that were cut."""
        spec = self.spec(task)
        if spec.is_masked:
            raise DvcosError(
                f"{spec.name!r} only adapts the encoder, and predicts nothing. Use `embed` or "
                f"`evaluate`, or train on this model as the `encoder`."
            )
        sequences = tokenize(self.tokenizer, spec, inputs)
        pooling = self.settings["pooling"]
        vectors = embed_examples(self.bert, pooling, sequences, spec.parts, verbose)
        return head_outputs(self._heads_by_spec(), spec, vectors), _count_cuts(sequences, spec)

    def outputs_to_score(self, examples: Examples, task: str | None, verbose: bool) -> np.ndarray:
        spec, bert, pooling = self.spec(task), self.bert, self.settings["pooling"]
        sequences = tokenize_to_score(self.tokenizer, spec, examples.texts, bert.config.vocab_size)
        self.tokenizer.warn_of_cuts(_count_cuts(sequences, spec), len(examples.texts))
        heads = self._heads_by_spec()
        return outputs_to_score(bert, pooling, heads, spec, sequences, examples, verbose)

    def pool(self, texts: list[str]) -> tuple[np.ndarray, int]:
        """Returns the pooled vectors, and the number of texts that were cut."""
        sequences = self.tokenizer.tokenize(texts)
        vectors = embed_examples(self.bert, self.settings["pooling"], sequences, 1)
        return vectors[:, 0], int(sequences.truncated.sum())

    def evaluate_examples(
        self, examples: Examples, task: str | None, verbose: bool = False
    ) -> dict[str, Any]:
        """Returns a task's scores on the examples whose labels the model has not learnt."""
        spec = self.spec(task)
        if spec.classes:
            warn_of_unseen(all_labels(spec.match_labels(examples.labels)), spec.classes)
        seen = self.seen.as_if_labelled() if spec.is_masked else self.seen
        rows, protocol, _ = seen.scored(examples.texts, self.inherited)
        examples = examples.take(rows)
        outputs = self.outputs_to_score(examples, task, verbose)
        return compute_metrics(spec, outputs, examples) | protocol

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Returns the manifest's fields and the arrays.

        The names of a `TaskSpec`'s fields and of a head's attributes are stored as they are.
        """
        fields, arrays = bert_to_stored(self.bert, self.tokenizer, self._seen_by_encoder())
        arrays["history"] = np.frombuffer(json.dumps(self.history).encode(), np.uint8)
        arrays |= self.seen.to_stored() | self.inherited.to_stored(_INHERITED)
        for number, head in enumerate(self.heads.values()):
            for name, weights in _head_arrays(head, number).items():
                arrays[name] = np.asarray(weights, np.float32)
        settings = self.settings | {"truncate": False}  # The tokenizer's options say that.
        return {
            "settings": identifying(settings, Settings, FORMAT_1_SETTINGS),
            "tasks": [identifying(vars(spec), TaskSpec, ()) for spec in self.specs.values()],
            "scores": self.scores,
            **fields,
        }, arrays

    @classmethod
    def from_stored(
        cls, contents: model_folder.Contents, heads: Mapping[str, Callable[..., Any]] | None = None
    ) -> "MultitaskModel":
        """Rebuilds a model.

        `heads` has the function that makes the head, for each task whose head is the user's own.
        """
        folder, fields, arrays = contents
        custom = heads or {}
        with model_folder.report_damage(folder):
            with model_folder.as_damage():
                specs = list(map(read_spec, fields["tasks"]))
                settings = Settings(**fields["settings"])
                _check_fields(fields, specs, arrays)
            wanted = [spec.name for spec in specs if spec.custom_head]
            if set(wanted) != set(custom):
                raise DvcosError(
                    f"A saved model holds no code, and the tasks of {folder} with a head of your "
                    f"own are: {listed(wanted) or 'none'}. In Python, pass just those, as in "
                    f"load(folder, heads={{task: head}})."
                )

            arrays = upgrade_arrays(arrays, len(specs))
            bert, tokenizer = bert_from_stored(fields, arrays, str(folder))
            filled = {}
            for number, spec in enumerate(specs):
                maker = custom.get(spec.name)
                make = partial(make_head, spec, bert.config, settings, maker, 0)
                head = make() if maker else nnx.eval_shape(make)
                filled[spec.name] = _fill_head(head, number, arrays, spec)
            return cls(
                bert,
                tokenizer,
                settings.stored() | {"truncate": not tokenizer.windowed},
                fields["scores"],
                history=json.loads(arrays["history"].tobytes()),
                specs={spec.name: spec for spec in specs},
                heads=filled,
                seen=Seen.from_stored(arrays) or Seen(),
                inherited=Seen.from_stored(arrays, _INHERITED) or Seen(),
            )

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the stored form, and the user's own heads, for which that holds no code."""
        heads = {name: self.heads[name] for name, spec in self.specs.items() if spec.custom_head}
        fields, arrays = self.to_stored()
        return _unpickle, (model_folder.header(model_folder.MULTITASK) | fields, arrays, heads)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(upgrade_pickled_model(state))
        self.__post_init__()

    def _heads_by_spec(self) -> dict[TaskSpec, Any]:
        return {spec: self.heads[name] for name, spec in self.specs.items()}

    def megabytes(self) -> float:
        return model_folder.size_if_saved(model_folder.MULTITASK, *self.to_stored()) / 1e6

    def _seen_by_encoder(self) -> Seen:
        """Returns the part of `seen` that the encoder takes into another model."""
        return self.inherited if self.settings["frozen"] else self.seen

    def _check_and_forward(self, texts: Texts, spec: TaskSpec) -> tuple[list[Any], np.ndarray]:
        """Returns the user's texts as checked, and their outputs. It warns of any cut."""
        inputs = as_inputs(texts, "texts", spec.layout)
        outputs, cut = self.forward(inputs, spec.name)
        self.tokenizer.warn_of_cuts(cut, len(inputs))
        return inputs, outputs


def _count_cuts(sequences: Sequences, spec: TaskSpec) -> int:
    by_text = sequences.truncated[sequences.text_offsets[:-1]]
    return int(by_text.reshape(-1, spec.parts).any(axis=1).sum())


def _unpickle(
    fields: dict[str, Any], arrays: dict[str, np.ndarray], heads: dict[str, Any]
) -> MultitaskModel:
    """Rebuilds a pickled model. Pickles name this function, so it must keep its name and place."""
    model_folder.check_version("This pickle", fields)
    makers = {name: lambda *_, head=head: head for name, head in heads.items()}
    contents = model_folder.Contents(Path("this pickle"), fields, arrays)
    return MultitaskModel.from_stored(contents, makers)


def read_spec(stored: dict[str, Any]) -> TaskSpec:
    """Rebuilds a task's spec from the manifest, and reports one that is unsound as damage."""
    spec = TaskSpec(**stored)
    # JSON has turned the tuples into lists, which `jit` cannot hash.
    spec = replace(spec, classes=tuple(spec.classes), range=spec.range and tuple(spec.range))  # type: ignore[arg-type]

    KIND.check("kind", spec.kind)
    pairs_rule = PAIRS if spec.kind in PAIRED or spec.by_cosine else one_of(None, EITHER)
    pairs_rule.check("pairs", spec.pairs)
    one_of(None, *ACTIVATIONS).check("activation", spec.activation)
    one_of(None, CUSTOM, *spec.metrics).check("metric", spec.stated_metric)
    POSITIVE.check("temperature", spec.temperature)
    model_folder.require(0 <= spec.threshold <= 1, "threshold")
    if spec.kind in (*SCORED, *UNLABELLED):
        model_folder.require(not spec.classes, "classes")
        is_unbounded = spec.pairs == EITHER or spec.kind in UNLABELLED
        (RANGE.or_else(None) if is_unbounded else RANGE).check("range", spec.range)
    else:
        plain = all(isinstance(label, str | int | float) for label in spec.classes)
        model_folder.require(plain and len(set(spec.classes)) == len(spec.classes) > 1, "classes")
    switches = spec.range_is_stated, spec.custom_head, spec.by_error, spec.windowed
    model_folder.require(all(isinstance(switch, bool) for switch in switches), "tasks")
    model_folder.require(isinstance(spec.name, str) and is_remembered(spec.columns), "tasks")
    model_folder.require(spec.kind in SCORED or not spec.range, "tasks")
    return spec


def _check_fields(fields: dict[str, Any], specs: list[TaskSpec], arrays: Mapping[str, Any]) -> None:
    # A surgery of the user's own is saved as "custom", which is no setting's value.
    check_changes({name: x for name, x in fields["settings"].items() if name != "surgery"})
    model_folder.require(fields["settings"].keys() >= set(FORMAT_1_SETTINGS), "settings")
    heads = {int(name.split("/")[1]) for name in arrays if name.startswith("head/")}
    names = {spec.name for spec in specs}
    model_folder.require(len(names) == len(specs) > max(heads, default=0), "tasks")
    model_folder.require(all(isinstance(s, dict) for s in fields["scores"].values()), "scores")


def _head_arrays(head: Any, number: int) -> dict[str, Any]:
    """Returns the weights of task `number`'s head by their stored names, in the leaves' order."""
    return {f"head/{number}/{name}": weights for name, weights in head_weights(head).items()}


def _fill_head(head: Any, number: int, arrays: Mapping[str, np.ndarray], spec: TaskSpec) -> Any:
    """Returns the head of task `number` with its saved weights in place of its initial ones."""
    wanted = _head_arrays(head, number)
    found = {name: a.shape for name, a in arrays.items() if name.startswith(f"head/{number}/")}
    # A scalar is stored with one axis.
    fits = found == {name: p.shape or (1,) for name, p in wanted.items()}
    model_folder.require(fits or spec.custom_head, "tasks")
    if not fits:
        raise DvcosError(
            f"The head of {spec.name!r} does not fit its saved weights, {found}. Pass the head "
            f"that it was trained with."
        )
    return with_weights(head, {name.split("/", 2)[2]: arrays[name] for name in wanted})
