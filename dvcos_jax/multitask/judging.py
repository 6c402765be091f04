"""Scores each epoch of a run, keeps the best model, and calibrates it at the end."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from dvcos_jax.common import storage
from dvcos_jax.common.progress import say
from dvcos_jax.common.seen import Seen
from dvcos_jax.multitask.checking import CheckedTask
from dvcos_jax.multitask.encoding import vectors_of
from dvcos_jax.multitask.model import MultitaskModel
from dvcos_jax.multitask.preparing import Prepared
from dvcos_jax.multitask.saved import TrainedTask
from dvcos_jax.multitask.scoring import calibrated, head_outputs, scores_of, targets_of
from dvcos_jax.multitask.steps import Params
from dvcos_jax.multitask.tasks import TaskSpec
from dvcos_jax.settings.multitask import Settings

if TYPE_CHECKING:
    from dvcos_jax.multitask.workspace import Workspace

_FEWEST_TO_CHOOSE = 100  # dev examples with labels


class Judge:
    """Scores each epoch, and keeps the best model in the workspace."""

    def __init__(
        self, run: Prepared, seen: Seen, inherited: Seen, workspace: "Workspace", verbose: bool
    ) -> None:
        self.run = run
        self.records = seen, inherited
        self.workspace = workspace
        self.verbose = verbose
        self.best = -math.inf
        if storage.kind_of(workspace.best):  # it may be from after the checkpoint
            self.best = _merit(run, storage.read_manifest(workspace.best)["scores"])

    def __call__(self, params: Params, epoch: int) -> dict[str, float | None]:
        """Scores the dev samples, and keeps the model unless an earlier one was better."""
        run = self.run
        scores = {}
        dev = {}
        specs = [task.spec for task in run.tasks]
        for task, (examples, inputs) in run.samples.items():
            spec = specs[task]
            if not isinstance(inputs, np.ndarray):
                assert params.encoder is not None
                inputs = vectors_of(params.encoder, run.settings.pooling, inputs, spec.parts)
            outputs = head_outputs(spec, params.heads[task], inputs)
            if spec.has_tags and run.tasks[task].is_new and run.settings.edition >= 3:
                specs[task] = spec = calibrated(spec, outputs, examples, run.settings.edition)
            found = scores_of(spec, outputs, examples)
            scores[spec.name] = found | {**run.tasks[task].protocol, "epoch": epoch}
            dev[spec.name] = found[spec.metric]

        names = {spec.name: spec.name + " MAE" * spec.by_error for spec in specs}
        told = ", ".join(f"{names[name]} {score or 0:.3f}" for name, score in dev.items())
        merit = _merit(run, scores)
        if merit >= self.best:
            self.best = merit
            self._model_of(specs, params, scores)._save(self.workspace.best)
            told += " (best so far)"
        if dev:
            say(f"Epoch {epoch}: dev {told}", self.verbose)
        return dev

    def _model_of(
        self, specs: list[TaskSpec], params: Params, scores: dict[str, Any]
    ) -> MultitaskModel:
        run = self.run
        parts = zip(specs, params.heads, strict=True)
        tasks = {spec.name: TrainedTask(spec, head) for spec, head in parts}
        bert = run.base if params.encoder is None else params.encoder
        assert bert is not None
        settings = run.settings.stored()
        return MultitaskModel(bert, run.tokenizer, settings, scores, [], tasks, *self.records)


def _merit(run: Prepared, scores: dict[str, dict[str, Any]]) -> float:
    """Returns the mean of the tasks' own metrics, which ranks the epochs.

    An error counts as the share that it saves of a constant guess's, so that it has no unit.
    """
    merits = []
    for task in run.tasks:
        if not _chooses_epoch(task, run.settings):
            continue
        merit = scores[task.spec.name][task.spec.metric] or 0
        if task.spec.by_error:
            numbers = targets_of(task.spec, task.train)
            merit = 1 - merit / (np.abs(numbers - np.median(numbers)).mean() or 1)
        merits.append(merit)
    return sum(merits) / max(len(merits), 1)


def _chooses_epoch(task: CheckedTask, settings: Settings) -> bool:
    """Tells whether a task's dev set has a say in which epoch is kept.

    A run of our own length may have twenty epochs. The best of so many scores on a few labels is
    luck: it would keep an epoch that has not converged, and print a score that is too high.
    """
    if task.dev is None or not task.is_new:
        return False
    is_few = bool(task.spec.classes) and len(task.dev.texts) < _FEWEST_TO_CHOOSE
    return bool(settings.epochs or settings.steps) or not is_few or settings.edition < 3


def scored_best(run: Prepared, workspace: "Workspace", verbose: bool) -> MultitaskModel:
    """Loads the best model, and scores and calibrates it on the whole dev sets.

    The scores are those of the model as it loads, so `evaluate` repeats them.
    """
    heads = {task.spec.name: task.given.head for task in run.tasks if task.given.head}
    model = MultitaskModel._load(workspace.best, heads)
    model.history = workspace.history
    model._verbose = verbose
    for task in run.tasks:
        if task.dev:
            name = task.spec.name
            say(f"Scoring all {len(task.dev.texts):,} dev examples of {name}", verbose)
            _, outputs = model._checked_outputs(task.dev.texts, name)
            spec = task.spec
            if task.is_new:
                spec = calibrated(spec, outputs, task.dev, run.settings.edition)
            model._tasks[name] = model._tasks[name]._replace(spec=spec)
            model.scores[name] |= scores_of(spec, outputs, task.dev) | {**task.protocol}
    model._verbose = False
    return model
