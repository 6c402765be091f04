"""`train`: the loop, with its evaluations, its checkpoints and its best model."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from tqdm import tqdm

from dvcos_jax.common import devices, processes, storage
from dvcos_jax.common.memory import explaining_exhaustion
from dvcos_jax.common.paths import as_path
from dvcos_jax.common.progress import say, step_bar
from dvcos_jax.multitask.checking import check_tasks
from dvcos_jax.multitask.encoding import vectors_of
from dvcos_jax.multitask.identity import identity
from dvcos_jax.multitask.journal import Journal
from dvcos_jax.multitask.model import MultitaskModel
from dvcos_jax.multitask.preparing import Prepared, prepare
from dvcos_jax.multitask.saved import TrainedTask
from dvcos_jax.multitask.schedules import ExampleSource, long_enough_for_heads
from dvcos_jax.multitask.scoring import predictions, scores_of
from dvcos_jax.multitask.steps import Params, TaskLoss, Trainer, TrainingState
from dvcos_jax.multitask.tasks import Task
from dvcos_jax.settings.declaring import check
from dvcos_jax.settings.multitask import Resuming, settings_from

if TYPE_CHECKING:
    from dvcos_jax.multitask.workspace import Workspace

_LESS_MEMORY = "Lower `micro_batch_tokens` or `max_length`, or set `remat`."
_LOG_EVERY = 10  # steps
# A probe measures how the tasks' gradients conflict, for the log.
_PROBES = 20  # at most, in a run whose steps never hold two tasks' gradients
_PROBE_EVERY = 100  # steps, at least


def train(
    tasks: Sequence[Task],
    preset: str = "cpu",
    *,
    out: storage.Folder | None = None,
    restart: bool = False,
    checkpoint_minutes: float = Resuming.checkpoint_minutes,
    keep_checkpoints: int = Resuming.keep_checkpoints,
    verbose: bool = False,
    **settings: Any,
) -> MultitaskModel:
    """Trains one encoder on all the tasks, and returns the epoch with the best mean dev score.

    A step lowers `sum_t weight_t loss_t` over the tasks that its schedule gives it, by AdamW. With
    a `surgery`, the tasks' gradients for the encoder are combined by that method, and not summed.

    >>> examples = ["cats nap", "dogs bark"], ["cat", "dog"]
    >>> pet = Task("pet", "classification", train=examples, dev=examples)
    >>> model = train([pet], encoder=checkpoint, frozen=True, steps=20)
    >>> model.predict_proba(["cats doze"]).shape
    (1, 2)

    Args:
      tasks: what to learn.
      preset: `"cpu"`, `"best"` or `"report"`.
      out: a folder for the model, its log and its curves. A run that was cut off there resumes.
        Under `jax.distributed`, only process 0 reads and writes it.
      restart: whether to discard such a run.
      checkpoint_minutes: the time between checkpoints in `out`.
      keep_checkpoints: how many of them to keep, until the run ends.
      verbose: whether to show progress on standard error.
      **settings: changes to the preset.
    """
    from dvcos_jax.multitask.workspace import Workspace, can_resume  # Orbax is slow to import.

    chosen = settings_from(preset, settings)
    check(Resuming(bool(restart), checkpoint_minutes, keep_checkpoints))
    checked = check_tasks(tasks, chosen.pairs)
    with ExitStack() as stack:
        stack.enter_context(explaining_exhaustion(_LESS_MEMORY))
        folder = as_path(stack.enter_context(TemporaryDirectory()) if out is None else out)
        is_first = processes.is_first()
        writes_out = is_first and out is not None
        if is_first:
            stack.enter_context(storage.claimed(folder))

        unfinished = folder / storage.UNFINISHED
        run_identity = identity(checked, chosen)
        # A frozen run of format 1 was not lengthened, and must finish as it began.
        resumes = is_first and not restart and can_resume(unfinished, run_identity)
        if not processes.from_first(resumes):
            chosen = long_enough_for_heads([len(task.train.texts) for task in checked], chosen)
            run_identity["steps"] = chosen.steps
        processes.require_same(chosen.stored() | run_identity | {"`restart`": restart})

        run, params = prepare(checked, chosen, verbose)
        minutes = checkpoint_minutes if writes_out else math.inf
        place = stack.enter_context(processes.mirrored(unfinished))
        workspace = Workspace(place, run_identity, minutes, keep_checkpoints, restart)
        _Loop(run, workspace, verbose).train(params)

        model = _scored_best(run, workspace, verbose)
        if writes_out:
            _publish(model, workspace, folder)
    return model


class _Loop:
    """Takes a run's steps, and keeps its log, checkpoints and best model in the workspace."""

    def __init__(self, run: Prepared, workspace: "Workspace", verbose: bool) -> None:
        self.run = run
        self.workspace = workspace
        self.verbose = verbose
        objectives = [TaskLoss(t.spec, float(t.given.weight), t.given.loss) for t in run.tasks]
        self.trainer = Trainer(objectives, run.settings)
        self.best = -math.inf

    def train(self, params: Params) -> None:
        """Trains from `params`, or from the workspace's last checkpoint if it has one."""
        run = self.run
        workspace = self.workspace
        fresh = self.trainer.start(params)
        done, state = workspace.restore(fresh)
        if done:
            say(f"Resuming after step {done:,} of {len(run.steps):,}", self.verbose)
            jax.tree.map(lambda array: array.delete(), fresh)
            state = devices.repeat(self.trainer.mesh, state)
        if storage.kind_of(workspace.best):  # it may be from after the checkpoint
            self.best = _merit(storage.read_manifest(workspace.best)["scores"])
        journal = Journal([task.spec.name for task in run.tasks], workspace.history)
        with step_bar(done, len(run.steps), self.verbose) as bar:
            for number, step in enumerate(run.steps[done:], done + 1):
                streams = [(source.task, run.streams[source], n) for source, n in step.draws]
                batches = {task: stream.micro_batches(n) for task, stream, n in streams}
                state, info = self.trainer.step(state, batches, number, step.rate)
                journal.note(info, sum(stream.count_tokens(n) for _, stream, n in streams))
                if number % _LOG_EVERY == 0 or step.ends_epoch:
                    self._take_stock(state, number, journal, bar)

    def _take_stock(self, state: TrainingState, number: int, journal: Journal, bar: tqdm) -> None:
        """Logs a record after step `number`, with a probe and dev scores where they are due."""
        run = self.run
        step = run.steps[number - 1]
        record = journal.record(number, step.epoch, step.rate)
        # The gap is rounded to tens, since only every tenth step is logged.
        probe_every = max(_PROBE_EVERY, round(len(run.steps) / _PROBES, -1))
        if self.trainer.needs_probe and (number % probe_every == 0 or step.ends_epoch):
            tasks = range(len(run.tasks))
            batches = {
                task: run.streams[ExampleSource(task)].micro_batches(number) for task in tasks
            }
            record |= journal.conflict(*self.trainer.probe(state.params, batches, number))
        bar.set_postfix({name: f"{loss:.3f}" for name, loss in record["losses"].items()}, False)
        bar.update(number - bar.n)
        if step.ends_epoch:
            record["dev"] = self._evaluate(devices.own_copy(state.params), step.epoch)
        self.workspace.log(record)
        self.workspace.save_if_due(number, state)

    def _evaluate(self, params: Params, epoch: int) -> dict[str, float | None]:
        """Scores the dev samples, and keeps the model unless an earlier one was better."""
        run = self.run
        scores = {}
        dev = {}
        for task, (examples, inputs) in run.samples.items():
            spec = run.tasks[task].spec
            if not isinstance(inputs, np.ndarray):
                assert params.encoder is not None
                inputs = vectors_of(params.encoder, run.settings.pooling, inputs, spec.parts)
            found = scores_of(spec, predictions(spec, params.heads[task], inputs), examples)
            scores[spec.name] = found | {"epoch": epoch}
            dev[spec.name] = found[spec.metric]

        told = ", ".join(f"{name} {score or 0:.3f}" for name, score in dev.items())
        merit = _merit(scores)
        if merit >= self.best:
            self.best = merit
            _model_of(run, params, scores)._save(self.workspace.best)
            told += " (best so far)"
        if dev:
            say(f"Epoch {epoch}: dev {told}", self.verbose)
        return dev


def _merit(scores: dict[str, dict[str, Any]]) -> float:
    """Returns the mean of the tasks' accuracies and correlations, which ranks the epochs."""
    found = [task.get("accuracy") or task.get("pearson") or 0 for task in scores.values()]
    return sum(found) / max(len(found), 1)


def _model_of(run: Prepared, params: Params, scores: dict[str, Any]) -> MultitaskModel:
    parts = zip((task.spec for task in run.tasks), params.heads, run.seen, strict=True)
    tasks = {spec.name: TrainedTask(spec, head, seen) for spec, head, seen in parts}
    bert = run.frozen if params.encoder is None else params.encoder
    assert bert is not None
    return MultitaskModel(bert, run.tokenizer, run.settings.stored(), scores, [], tasks)


def _scored_best(run: Prepared, workspace: "Workspace", verbose: bool) -> MultitaskModel:
    """Loads the best model, and scores it on the whole dev sets.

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
            model.scores[name] |= model._score(task.dev, name)
    model._verbose = False
    return model


def _publish(model: MultitaskModel, workspace: "Workspace", folder: Path) -> None:
    """Saves the model with its log and its curves, and then removes the unfinished run."""
    from dvcos_jax.common.plots import save_figure

    model.save(folder)
    workspace.write_log(folder)
    save_figure(model.plot(), folder / "plot.png")
    workspace.remove()
