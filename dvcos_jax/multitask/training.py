"""`train`: a whole run, from the tasks to the best model."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import optax

from dvcos_jax.bert import BertTokenizer
from dvcos_jax.common import processes, storage
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.memory import explaining_exhaustion
from dvcos_jax.common.paths import as_path, require_apart
from dvcos_jax.multitask.board import tensorboard_log
from dvcos_jax.multitask.checking import check_readable, check_tasks
from dvcos_jax.multitask.dev_sets import with_dev_sets
from dvcos_jax.multitask.editions import in_edition, with_earlier_dev_sets
from dvcos_jax.multitask.identity import describe_optimizer, identity
from dvcos_jax.multitask.judging import Judge, scored_best
from dvcos_jax.multitask.loop import Loop, Progress
from dvcos_jax.multitask.losses import TaskLoss
from dvcos_jax.multitask.model import MultitaskModel
from dvcos_jax.multitask.opening import open_for_run, with_encoder_named
from dvcos_jax.multitask.preparing import prepare
from dvcos_jax.multitask.schedules import long_enough_for_heads
from dvcos_jax.multitask.steps import Trainer
from dvcos_jax.multitask.tasks import Task
from dvcos_jax.settings.declaring import check
from dvcos_jax.settings.multitask import Resuming, settings_from
from dvcos_jax.settings.rules import Rule

if TYPE_CHECKING:
    from dvcos_jax.multitask.workspace import Workspace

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
    out: storage.Folder | None = None,
    restart: bool = False,
    checkpoint_minutes: float = Resuming.checkpoint_minutes,
    keep_checkpoints: int = Resuming.keep_checkpoints,
    verbose: bool = False,
    tokenizer: BertTokenizer | None = None,
    optimizer: Any = None,
    callback: Callable[[Progress], Any] | None = None,
    tensorboard: storage.Folder | None = None,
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
    from dvcos_jax.multitask.workspace import Workspace, edition_of  # Orbax is slow to import.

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
        is_first = processes.is_first()
        writes_out = is_first and out is not None
        if is_first:
            stack.enter_context(storage.claimed(folder))

        unfinished = folder / storage.UNFINISHED
        edition = edition_of(unfinished) if is_first and not restart else chosen.edition
        chosen = in_edition(processes.from_first(edition), chosen, settings)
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
        processes.require_same(chosen.stored() | run_identity | {"`restart`": restart})

        run, params = prepare(checked, chosen, verbose, encoder)
        del encoder  # The run has its own copy of the weights.
        if optimizer is not None:
            optimizer = _made(optimizer, len(run.steps))
            run_identity["optimizer"] = describe_optimizer(optimizer, params)
        minutes = checkpoint_minutes if writes_out else math.inf
        place = stack.enter_context(processes.mirrored(unfinished))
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
    from dvcos_jax.common.plots import save_figure

    model.save(folder)
    workspace.write_log(folder)
    save_figure(model.plot(), folder / "plot.png")
    workspace.remove()
