"""`MultitaskModel`: a trained encoder with its tokenizer and its heads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dvcos_jax.bert import Bert, BertTokenizer
from dvcos_jax.bert.origins import ORIGINS, Origin
from dvcos_jax.common import processes, storage
from dvcos_jax.common.errors import DvcosError, listed
from dvcos_jax.common.seen import Seen
from dvcos_jax.common.storage import Folder
from dvcos_jax.data.examples import ANY_SCORE, Examples
from dvcos_jax.data.inputs import Texts, as_objects
from dvcos_jax.data.spellings import warn_of_unseen
from dvcos_jax.multitask import saved
from dvcos_jax.multitask.checking import take
from dvcos_jax.multitask.encoding import tokenize, vectors_of
from dvcos_jax.multitask.examples import as_examples, as_inputs, labels_met
from dvcos_jax.multitask.scoring import (
    decoded,
    head_outputs,
    predictions,
    scores_of,
)
from dvcos_jax.multitask.tasks import TaskSpec
from dvcos_jax.multitask.words import by_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
    _tasks: dict[str, saved.TrainedTask] = field(repr=False)
    _seen: Seen = field(repr=False)  # by any task, or by the encoder before the run
    _inherited: Seen = field(repr=False)  # the second of those
    _verbose: bool = field(default=False, repr=False)

    def __post_init__(self) -> None:
        learnt = saved.learnt_by_encoder(self.settings, self._seen, self._inherited)
        ORIGINS[self.bert] = Origin.of_trained(self.tokenizer, self.settings["pooling"], learnt)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the stored form, and the user's own heads, for which that holds no code."""
        heads = {name: task.head for name, task in self._tasks.items() if task.spec.custom_head}
        fields, arrays = self._to_stored()
        return _unpickle, (storage.header(storage.MULTITASK) | fields, arrays, heads)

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
        from dvcos_jax.multitask.figures import curves

        return curves(self.history, [task.spec for task in self._tasks.values()])

    def save(self, folder: Folder) -> None:
        """Writes the model whole or not at all. It needs no network to load.

        Under `jax.distributed`, only process 0 writes.
        """
        if processes.is_first():
            self._save(folder)

    def _save(self, folder: Folder) -> None:
        storage.save(folder, storage.MULTITASK, *self._to_stored())

    def _to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        parts = self.bert, self.tokenizer, self.settings, self.scores, self.history, self._tasks
        return saved.to_stored(saved.Parts(*parts, self._seen, self._inherited))

    @classmethod
    def _load(
        cls, folder: Folder, heads: Mapping[str, Callable[..., Any]] | None = None
    ) -> "MultitaskModel":
        return cls._of(storage.load(folder), heads)

    @classmethod
    def _of(
        cls, contents: storage.Contents, heads: Mapping[str, Callable[..., Any]] | None
    ) -> "MultitaskModel":
        return cls(*saved.from_stored(contents, heads or {}))

    def _task(self, name: str | None) -> saved.TrainedTask:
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
    storage.check_version("This pickle", fields)
    makers = {name: lambda *_, head=head: head for name, head in heads.items()}
    return MultitaskModel._of(storage.Contents(Path("this pickle"), fields, arrays), makers)


def allowed_scores(spec: TaskSpec) -> tuple[float, float] | None:
    """Returns the range in which a task's true scores must lie, or None if it has classes.

    A range that was only inferred from the training scores binds no other examples.
    """
    if spec.classes:
        return None
    return spec.range if spec.range_is_stated else ANY_SCORE
