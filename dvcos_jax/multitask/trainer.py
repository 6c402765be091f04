"""`train`: a whole run, from the tasks to the best model."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from dvcos_jax.bert import Bert, BertTokenizer
from dvcos_jax.bert.pretrained import open_encoder
from dvcos_jax.common import model_folder
from dvcos_jax.common.errors import DvcosError, prefix_errors
from dvcos_jax.common.files import as_path, require_apart
from dvcos_jax.common.progress import say
from dvcos_jax.data.examples import Examples
from dvcos_jax.migrations.multitask import (
    EDITION_KEYS,
    define_earlier_run,
    earlier_edition,
    with_earlier_preset,
)
from dvcos_jax.multitask.checks import FUNCTION, CheckedTask, check_tasks
from dvcos_jax.multitask.evaluate import compute_metrics, outputs_to_score, predicted
from dvcos_jax.multitask.inputs import encode_targets
from dvcos_jax.multitask.loop import MetricsLog, Progress, open_tensorboard, run_steps
from dvcos_jax.multitask.model import MultitaskModel
from dvcos_jax.multitask.objective import make_objective
from dvcos_jax.multitask.optimizer import Params, check_optimizer, describe_state, from_optax
from dvcos_jax.multitask.run import (
    Backbone,
    DevSample,
    Run,
    data_digests,
    define_run,
    init_model,
    load_data,
    stated_options,
)
from dvcos_jax.multitask.step import TrainStep
from dvcos_jax.multitask.tasks import CUSTOM, Task, TaskSpec
from dvcos_jax.runtime import process
from dvcos_jax.runtime.checkpoints import Checkpointing, open_run, read_identity
from dvcos_jax.runtime.provenance import add_to_run
from dvcos_jax.runtime.resources import explain_out_of_memory
from dvcos_jax.settings.fields import check
from dvcos_jax.settings.multitask import Resuming, settings_from

_LESS_MEMORY = "Lower `micro_batch_tokens` or `max_length`, or set `remat`."
_FEWEST_TO_CHOOSE = 100  # dev examples with labels


def train(
    tasks: Sequence[Task],
    preset: str = "cpu",
    *,
    out: model_folder.Folder | None = None,
    restart: bool = False,
    checkpoint_minutes: float = Resuming.checkpoint_minutes,
    keep_checkpoints: int = Resuming.keep_checkpoints,
    verbose: bool = False,
    tokenizer: BertTokenizer | None = None,
    optimizer: Any = None,
    callback: Callable[[Progress], Any] | None = None,
    tensorboard: model_folder.Folder | None = None,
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
      preset: `"cpu"`, `"cpu-best"`, `"best"` or `"report"`.
      out: a folder for the model, its log and its curves. A run that was cut off there resumes.
        Under `jax.distributed`, only process 0 reads and writes it.
      restart: whether to discard such a run.
      checkpoint_minutes: the time between checkpoints in `out`.
      keep_checkpoints: how many of them to keep, until the run ends.
      verbose: whether to show progress on standard error.
      tokenizer: for an `encoder` that is a `Bert`, unless it came from `from_pretrained` or from a
        trained model. Such a `Bert` is copied, and stays as it was.
      optimizer: an optax optimiser in place of our AdamW and its rates, or a function from the
        number of steps to one. It gets the combined gradient after `clip`, as a named tuple of
        `encoder` and `heads`.
      callback: is given a `Progress` after each step, with the dev scores if the step ended an
        epoch. If it returns True, the run is scored and ends there.
      tensorboard: a folder for TensorBoard's copy of the log.
      **settings: changes to the preset.
    """
    check(Resuming(bool(restart), checkpoint_minutes, keep_checkpoints, tensorboard))
    FUNCTION.check("callback", callback)
    check_optimizer(optimizer, settings)
    _check_folders(out, tensorboard, settings.get("encoder"))
    is_bert = isinstance(settings.get("encoder"), Bert)
    chosen = settings_from(preset, settings | ({"encoder": "Bert"} if is_bert else {}))

    with ExitStack() as stack:
        stack.enter_context(explain_out_of_memory(_LESS_MEMORY))
        folder = as_path(stack.enter_context(TemporaryDirectory()) if out is None else out)
        if process.is_first():
            stack.enter_context(model_folder.claim_folder(folder))

        # The tasks, with their dev sets.
        edition = _find_earlier_edition(folder, restart)
        if edition is not None:
            chosen = with_earlier_preset(preset, chosen, settings)
        checked = check_tasks(tasks, chosen.pairs, as_typed=edition is not None)
        source = settings.get("encoder", chosen.encoder)
        encoder = open_encoder(source, tokenizer=tokenizer, for_heads=True)
        if edition is None:
            run = define_run(checked, chosen, settings, encoder)
        else:
            run, encoder = define_earlier_run(edition, checked, chosen, settings, encoder)
        process.require_same(run.settings.stored() | run.identity | {"`restart`": restart})

        # The model, its losses and its batches.
        params, backbone = init_model(run.tasks, run.settings, encoder)
        width = encoder.bert.config.hidden_size
        provenance = {
            "settings": run.settings.stored(),
            "tasks": {task.name: stated_options(task) for task in tasks},
            "data": data_digests(checked),
            "encoder": encoder.provenance(
                run.settings.encoder, run.identity.get("encoder's weights")
            ),
        }
        del encoder  # The run has its own copy of the weights.
        losses = []
        for task in run.tasks:
            with prefix_errors(f"Task {task.spec.name!r}"):
                targets = encode_targets(task.spec, task.train)
                losses.append(make_objective(task.options, task.spec, targets, width, run.settings))
        streams, steps, dev = load_data(run.tasks, run.settings, params, backbone, verbose)

        # The optimiser and the step.
        if optimizer is not None:
            own = from_optax(optimizer, len(steps))
            identity = run.identity | {"optimizer": describe_state(own, params)}
            run = run._replace(optimizer=own, identity=identity)
        train_step = TrainStep(losses, run.settings, run.optimizer, backbone.base)

        # The loop.
        minutes = math.inf if out is None else checkpoint_minutes
        checkpointing = Checkpointing(folder, minutes, keep=keep_checkpoints)
        checkpointer = stack.enter_context(
            open_run(checkpointing, "", run.identity, restart, ignore=EDITION_KEYS)
        )
        assert checkpointer.folder
        best = BestModel(run, backbone, dev, checkpointer.folder / "best", verbose)
        with open_tensorboard(tensorboard) as writer:
            log = MetricsLog(train_step.names, checkpointer.folder, writer)
            run_steps(
                train_step, params, streams, steps, checkpointer, log, verbose, best.offer, callback
            )

        model = best.load_calibrated(log.history)
        if out is not None and process.is_first():
            _save_results(model, log, folder)
            add_to_run(folder, provenance)
            checkpointer.remove()
    return model


class BestModel:
    """Scores each epoch on samples of the dev sets, and keeps the best model in a folder."""

    def __init__(
        self,
        run: Run,
        backbone: Backbone,
        dev: Mapping[int, DevSample],
        folder: Path,
        verbose: bool,
    ) -> None:
        self._run = run
        self._backbone = backbone
        self._dev = dev
        self._folder = folder
        self._verbose = verbose
        self._best = -math.inf
        if model_folder.kind_of(folder):  # It may be from after the checkpoint.
            self._best = _mean_score(run, model_folder.read_manifest(folder)["scores"])

    def offer(self, params: Params, epoch: int) -> dict[str, float | None]:
        """Returns each task's dev score, and saves the model unless an earlier one was better."""
        run = self._run
        bert = self._backbone.bert(params)
        specs = [task.spec for task in run.tasks]
        scores, dev = {}, {}
        for number, (examples, inputs) in self._dev.items():
            task, spec = run.tasks[number], specs[number]
            heads = dict(zip(specs, params.heads, strict=True))
            outputs = outputs_to_score(bert, run.settings.pooling, heads, spec, inputs, examples)
            if spec.has_tags and task.dev_is_unseen:  # Their score depends on the threshold.
                specs[number] = spec = run.calibrate(spec, outputs, examples)
            metrics = _score(task, spec, outputs, examples)
            scores[spec.name] = metrics | {**task.protocol, "epoch": epoch}
            dev[spec.name] = metrics[spec.metric]

        names = {spec.name: spec.name + f" {spec.metric.upper()}" * spec.is_error for spec in specs}
        message = ", ".join(f"{names[name]} {score or 0:.3f}" for name, score in dev.items())
        if (mean := _mean_score(run, scores)) >= self._best:
            self._best = mean
            model = MultitaskModel(
                bert,
                self._backbone.tokenizer,
                run.settings.stored(),
                scores,
                history=[],
                specs={spec.name: spec for spec in specs},
                heads=dict(zip(names, params.heads, strict=True)),
                seen=run.seen,
                inherited=run.inherited,
            )
            model_folder.save(self._folder, model_folder.MULTITASK, *model.to_stored())
            message += " (best so far)"
        if dev:
            say(f"Epoch {epoch}: dev {message}", self._verbose)
        return dev

    def load_calibrated(self, history: list[dict[str, Any]]) -> MultitaskModel:
        """Loads the best model, and calibrates and scores it on the whole dev sets.

        The scores are those of the model as it loads, so `evaluate` repeats them.
        """
        tasks = self._run.tasks
        heads = {task.spec.name: task.options.head for task in tasks if task.options.head}
        model = MultitaskModel.from_stored(model_folder.load(self._folder), heads)
        model.history = history
        for task in tasks:
            if not task.dev:
                continue
            spec, texts = task.spec, task.dev.texts
            say(f"Scoring all {len(texts):,} dev examples of {spec.name}", self._verbose)
            outputs = model.outputs_to_score(task.dev, spec.name, self._verbose)
            if task.dev_is_unseen:
                spec = self._run.calibrate(spec, outputs, task.dev)
            model.specs[spec.name] = spec
            model.scores[spec.name] |= _score(task, spec, outputs, task.dev) | {**task.protocol}
        return model


def _score(
    task: CheckedTask, spec: TaskSpec, outputs: np.ndarray, examples: Examples
) -> dict[str, Any]:
    """Returns the usual scores, any of the user's own, and the name of one that the user chose."""
    scores = compute_metrics(spec, outputs, examples)
    if callable(metric := task.options.metric):
        labels = spec.match_labels(examples.labels) if spec.classes else examples.labels
        both: Any = labels, predicted(spec, outputs, examples.texts)
        if spec.has_tags:
            both = ([[tag in row for tag in spec.classes] for row in rows] for rows in both)
        value = metric(*both)
        if np.ndim(value) or not np.issubdtype(np.asarray(value).dtype, np.number):
            raise DvcosError(
                f"The `metric` of {spec.name!r} gave {value!r:.40}. Return one number."
            )
        scores[CUSTOM] = float(value) if np.isfinite(value) else None
    return scores | ({"metric": spec.metric} if spec.stated_metric else {})


def _mean_score(run: Run, scores: dict[str, dict[str, Any]]) -> float:
    """Returns the mean of the tasks' own metrics, which ranks the epochs.

    An error counts as the share that it saves of a constant guess's, so that it has no unit.

    A run of our own length may have twenty epochs. The best of so many scores on a few labels is
    luck: it would keep an epoch that has not converged, and print a score that is too high. So
    such a task does not count.
    """
    has_stated_length = run.settings.epochs or run.settings.steps
    values = []
    for task in run.tasks:
        if task.dev is None or not task.dev_is_unseen:
            continue
        if task.spec.classes and len(task.dev.texts) < _FEWEST_TO_CHOOSE and not has_stated_length:
            continue
        value = scores[task.spec.name][task.spec.metric] or 0
        if task.spec.is_error:
            numbers = encode_targets(task.spec, task.train)
            constant = {"mae": np.abs(numbers - np.median(numbers)).mean(), "rmse": numbers.std()}
            value = 1 - value / (constant[task.spec.metric] or 1)
        values.append(value)
    return sum(values) / max(len(values), 1)


def _check_folders(out: Any, tensorboard: Any, encoder: Any) -> None:
    if not out:
        return
    if tensorboard and as_path(tensorboard).resolve().is_relative_to(as_path(out).resolve()):
        raise DvcosError(f"{out} may hold only the model. Give `tensorboard` a folder beside it.")
    if isinstance(encoder, str | PathLike):
        require_apart(out, encoder, "the model that `encoder` names")


def _find_earlier_edition(folder: Path, restart: bool) -> int | None:
    """Tells every process whether it resumes a run that an earlier release began, and which."""
    resumes = process.is_first() and not restart
    identity = read_identity(folder / model_folder.UNFINISHED) if resumes else {}
    return process.broadcast(earlier_edition(identity))


def _save_results(model: MultitaskModel, log: MetricsLog, folder: Path) -> None:
    from dvcos_jax.metrics.plots import save_figure

    model.save(folder)
    log.save(folder)
    save_figure(model.plot(), folder / "plot.png")
