"""`train`: a whole run, from the tasks to the best model."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
import optax

from dvcos_jax.bert import Bert, BertTokenizer, Sequences
from dvcos_jax.bert.encoder import TextEncoder
from dvcos_jax.bert.pretrained import open_encoder, open_for_run, with_encoder_named
from dvcos_jax.common import model_folder
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.files import as_path, require_apart
from dvcos_jax.common.progress import say
from dvcos_jax.data.examples import Examples
from dvcos_jax.data.seen import Seen
from dvcos_jax.multitask.batches import (
    ExampleSource,
    Step,
    Stream,
    WordStream,
    long_enough_for_heads,
    micro_batch_tokens,
    plan,
    tokenize,
    vectors_of,
)
from dvcos_jax.multitask.checkpoints import describe_optimizer, identity
from dvcos_jax.multitask.checks import (
    CheckedTask,
    check_readable,
    check_tasks,
    sample_of,
    with_dev_sets,
)
from dvcos_jax.multitask.editions import in_edition, with_earlier_dev_sets
from dvcos_jax.multitask.evaluate import calibrated, head_outputs, scores_of, targets_of
from dvcos_jax.multitask.heads import WordSequences, make_head, start_at_prior
from dvcos_jax.multitask.loop import Loop, Progress, tensorboard_log
from dvcos_jax.multitask.model import MultitaskModel, TrainedTask
from dvcos_jax.multitask.optimizer import parted
from dvcos_jax.multitask.step import Params, TaskLoss, Trainer, training_devices
from dvcos_jax.multitask.tasks import Task, TaskSpec
from dvcos_jax.runtime import process
from dvcos_jax.runtime.devices import describe
from dvcos_jax.runtime.resources import explaining_exhaustion, require_memory
from dvcos_jax.settings.fields import Rule, check
from dvcos_jax.settings.multitask import Resuming, Settings, settings_from

if TYPE_CHECKING:
    from dvcos_jax.multitask.checkpoints import Workspace


# FROM multitask.preparing: Prepares what a run needs before its first step: the encoder, the
# batches and the dev sets.

_DEV_SAMPLE = 2000


class Dev(NamedTuple):
    """A sample of a task's dev set, ready to be scored."""

    examples: Examples
    inputs: Sequences | np.ndarray  # their tokens, or a frozen encoder's vectors


@dataclass(frozen=True)
class Prepared:
    """All of a run that stays the same from step to step."""

    tasks: list[CheckedTask]
    settings: Settings
    tokenizer: BertTokenizer
    base: Bert | None  # the encoder, unless all of it trains
    streams: dict[ExampleSource, Stream]
    steps: list[Step]
    samples: dict[int, Dev]  # of the dev sets, which are scored after each epoch


def prepare(
    tasks: list[CheckedTask], settings: Settings, verbose: bool, given: TextEncoder | None = None
) -> tuple[Prepared, Params]:
    """Opens the encoder, plans the steps and tokenizes the examples.

    Returns the prepared run, and the initial weights of all that it trains.
    """
    bert, tokenizer = open_encoder(settings, given)
    trained, base = (None, bert) if settings.frozen else parted(bert, settings)
    seeds = np.random.default_rng(settings.seed).integers(2**31, size=len(tasks)).tolist()
    heads = tuple(
        make_head(task.spec, bert.config.hidden_size, settings, task.given.head, seed)
        for task, seed in zip(tasks, seeds, strict=True)
    )

    for task, head in zip(tasks, heads, strict=True):
        is_the_reports = "report" in (task.spec.pairs, settings.pairs) and not task.spec.has_tags
        if not (task.spec.custom_head or is_the_reports):
            start_at_prior(head, task.spec, targets_of(task.spec, task.train))

    def inputs(task: CheckedTask, examples: Examples, what: str | None) -> Sequences | np.ndarray:
        """Returns the examples' tokens, or their vectors if the encoder is frozen.

        `what` names the examples in a warning that some were cut. Without it, none is given.
        """
        sequences = tokenize(tokenizer, task.spec, examples.texts)
        if sequences.ids.max() >= bert.config.vocab_size:
            raise DvcosError(
                f"The tokenizer of {settings.encoder} has more words than its model. Use the "
                f"tokenizer that it was trained with."
            )
        if what:
            cut = int(sequences.truncated.sum())
            tokenizer._warn_of_cuts(cut, len(sequences), f"{what} texts of {task.spec.name!r}")
        if not settings.frozen:
            return sequences
        say(f"Embedding {len(sequences):,} texts of {task.spec.name}", verbose)
        return vectors_of(bert, settings.pooling, sequences, task.spec.parts, verbose)

    sources = {ExampleSource(i): task.train for i, task in enumerate(tasks)}
    sources |= {ExampleSource(i, True): task.first for i, task in enumerate(tasks) if task.first}

    def size(source: ExampleSource, texts: list[Any]) -> int:
        """Counts the examples. Each window of a long text is one."""
        spec = tasks[source.task].spec
        return len(tokenize(tokenizer, spec, texts) if spec.windowed else texts)

    steps = plan({source: size(source, rows.texts) for source, rows in sources.items()}, settings)
    planned = Counter(source for step in steps for source, _ in step.draws)
    for number, task in enumerate(tasks):
        if not planned[ExampleSource(number)]:
            raise DvcosError(
                f"Task {task.spec.name!r} gets none of the {len(steps)} steps. Raise `steps`, or "
                f"set `schedule` to interleaved."
            )

    devices = training_devices(settings)
    say(f"Training on {describe(devices)}, in {bert.dtype.name}", verbose)
    on_cpu = jax.default_backend() == "cpu"

    def stream(source: ExampleSource, examples: Examples) -> Stream:
        task = tasks[source.task]
        found = inputs(task, examples, "first" if source.first else "training")
        targets = targets_of(task.spec, examples)
        seed = settings.seed, source.task, int(source.first)
        sizes = settings.batch_size, micro_batch_tokens(settings), planned[source]
        if isinstance(found, WordSequences):
            return WordStream(found, targets, *sizes, seed, len(devices))
        if task.spec.by_word and isinstance(found, np.ndarray):
            is_read = ~np.isnan(found[:, 0, 0])
            found, targets = found[is_read], targets[is_read]
        return Stream(found, targets, *sizes, seed, len(devices))

    streams = {source: stream(source, examples) for source, examples in sources.items()}
    if on_cpu and not settings.frozen:
        _check_memory(bert, trained, streams, len(tasks), settings.remat)

    samples = {}
    for number, task in enumerate(tasks):
        if task.dev:
            sample = sample_of(task.dev, _DEV_SAMPLE)
            samples[number] = Dev(sample, inputs(task, sample, None))

    prepared = Prepared(tasks, settings, tokenizer, base, streams, steps, samples)
    return prepared, Params(trained, heads)


def _check_memory(
    bert: Bert, trained: Any, streams: dict[ExampleSource, Stream], tasks: int, remat: bool
) -> None:
    """Refuses a run that would not fit in the host's memory.

    It counts Adam's two moments, each task's gradient and a working one, and the saved activations.
    """
    config = bert.config
    weights = sum(p.nbytes for p in jax.tree.leaves(trained))
    widths = 10 * config.hidden_size + 3 * config.intermediate_size
    layer = max(
        4 * rows * length * (widths + 3 * config.num_attention_heads * length)
        for stream in streams.values()
        for rows, length in stream.shapes
    )
    activations = layer * (2 if remat else config.num_hidden_layers) / jax.device_count()
    size = ((3 + tasks) * weights + activations) * jax.local_device_count()
    remedy = "Lower `micro_batch_tokens`, set `remat`, or choose a smaller `encoder`."
    require_memory(size, "Training", remedy)


# FROM multitask.judging: Scores each epoch of a run, keeps the best model, and calibrates it at
# the end.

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
        if model_folder.kind_of(workspace.best):  # it may be from after the checkpoint
            self.best = _merit(run, model_folder.read_manifest(workspace.best)["scores"])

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


# FROM multitask.training:

_LESS_MEMORY = "Lower `micro_batch_tokens` or `max_length`, or set `remat`."
_OPTIMIZER = Rule(
    lambda x: isinstance(x, optax.GradientTransformation),
    "an optax optimiser, such as optax.adamw(1e-4), or a function from the steps to one",
)
_OF_OUR_ADAMW = (
    *("learning_rate", "head_learning_rate", "layer_decay"),
    *("warmup", "decay", "weight_decay"),
)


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
    from dvcos_jax.multitask.checkpoints import Workspace, edition_of  # Orbax is slow to import.

    check(Resuming(bool(restart), checkpoint_minutes, keep_checkpoints, tensorboard))
    _check_own_parts(optimizer, callback, settings)
    if (
        out
        and tensorboard
        and as_path(tensorboard).resolve().is_relative_to(as_path(out).resolve())
    ):
        raise DvcosError(f"{out} may hold only the model. Give `tensorboard` a folder beside it.")
    if out and isinstance(source := settings.get("encoder"), str | PathLike):
        require_apart(out, source, "the model that `encoder` names")
    chosen = settings_from(preset, with_encoder_named(settings))
    with ExitStack() as stack:
        stack.enter_context(explaining_exhaustion(_LESS_MEMORY))
        folder = as_path(stack.enter_context(TemporaryDirectory()) if out is None else out)
        is_first = process.is_first()
        writes_out = is_first and out is not None
        if is_first:
            stack.enter_context(model_folder.claimed(folder))

        unfinished = folder / model_folder.UNFINISHED
        edition = edition_of(unfinished) if is_first and not restart else chosen.edition
        chosen = in_edition(process.from_first(edition), chosen, settings)
        checked = check_tasks(tasks, chosen.pairs, chosen.edition)
        chosen, encoder = open_for_run(chosen, settings, tokenizer)
        inherited = encoder.seen
        if chosen.edition >= 3:
            check_readable(checked, encoder)
        split = with_dev_sets if chosen.edition >= 3 else with_earlier_dev_sets
        checked, seen = split(checked, inherited)
        chosen = long_enough_for_heads([len(task.train.texts) for task in checked], chosen)
        run_identity = identity(checked, chosen)
        if chosen.edition >= 3:
            run_identity["encoder's weights"] = encoder.weights_digest()
        process.require_same(chosen.stored() | run_identity | {"`restart`": restart})

        run, params = prepare(checked, chosen, verbose, encoder)
        del encoder  # The run has its own copy of the weights.
        if optimizer is not None:
            optimizer = _made(optimizer, len(run.steps))
            run_identity["optimizer"] = describe_optimizer(optimizer, params)
        minutes = checkpoint_minutes if writes_out else math.inf
        place = stack.enter_context(process.mirrored(unfinished))
        workspace = Workspace(place, run_identity, minutes, keep_checkpoints, restart)
        objectives = [TaskLoss(t.spec, float(t.given.weight), t.given.loss) for t in checked]
        trainer = Trainer(objectives, chosen, optimizer, run.base)
        names = [task.spec.name for task in checked]
        judge = Judge(run, seen, inherited, workspace, verbose)
        with tensorboard_log(tensorboard) as mirror:
            watchers = judge, mirror, callback
            Loop(trainer, names, run.streams, run.steps, workspace, verbose, *watchers).train(
                params
            )

        model = scored_best(run, workspace, verbose)
        if writes_out:
            _publish(model, workspace, folder)
    return model


def _check_own_parts(optimizer: Any, callback: Any, settings: dict[str, Any]) -> None:
    Rule(callable, "a function").or_else(None).check("callback", callback)
    if optimizer is None:
        return
    if not callable(optimizer):
        _OPTIMIZER.check("optimizer", optimizer)
    if unused := [f"`{name}`" for name in _OF_OUR_ADAMW if name in settings]:
        raise DvcosError(
            f"Your `optimizer` replaces our AdamW, so nothing would read {', '.join(unused)}. Give "
            f"the optimiser its own rate and decay."
        )


def _made(optimizer: Any, steps: int) -> optax.GradientTransformation:
    made = optimizer(steps) if callable(optimizer) else optimizer
    _OPTIMIZER.check("optimizer", made)
    return made


def _publish(model: MultitaskModel, workspace: "Workspace", folder: Path) -> None:
    """Saves the model with its log and its curves, and then removes the unfinished run."""
    from dvcos_jax.metrics.plots import save_figure

    model.save(folder)
    workspace.write_log(folder)
    save_figure(model.plot(), folder / "plot.png")
    workspace.remove()
