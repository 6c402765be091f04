"""The one training loop, and its log: as `metrics.jsonl`, for TensorBoard, and as a plot."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.files import as_path, atomic_write
from dvcos_jax.common.model_folder import Folder
from dvcos_jax.common.progress import say, step_bar
from dvcos_jax.multitask.batches import Stream
from dvcos_jax.multitask.optimizer import Params
from dvcos_jax.multitask.schedule import ExampleSource, Step
from dvcos_jax.multitask.step import Info, TrainingState, TrainStep
from dvcos_jax.multitask.tasks import TaskSpec
from dvcos_jax.runtime import devices, process
from dvcos_jax.runtime.checkpoints import Checkpointer, writing
from dvcos_jax.runtime.flat import unflatten

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Record = dict[str, Any]  # a line of the log

_LOG = "metrics.jsonl"
_LOG_EVERY = 10  # steps
# A probe measures how the tasks' gradients conflict, for the log.
_PROBES = 20  # at most, in a run whose steps never hold two tasks' gradients
_PROBE_EVERY = 100  # steps, at least


class Progress(NamedTuple):
    """What `train` gives its callback after each step."""

    step: int  # from 1
    steps: int  # in the whole run
    epoch: int
    losses: dict[str, float]  # of the tasks in this step, before their weights
    dev: dict[str, float | None] | None  # the scores, if this step ended an epoch
    params: Params  # The next step consumes these arrays, so copy any that you keep.


def run_steps(
    train_step: TrainStep,
    params: Params,
    streams: Mapping[ExampleSource, Stream],
    steps: Sequence[Step],
    checkpointer: Checkpointer,
    log: "MetricsLog",
    verbose: bool,
    evaluate: Callable[[Params, int], dict[str, Any]] | None = None,
    callback: Callable[[Progress], Any] | None = None,
) -> TrainingState:
    """Takes the `steps` on the batches of the `streams`, from `params` or the last checkpoint.

    After each epoch, `evaluate` takes the weights and the epoch's number to the scores for the log.
    The `callback` ends the run by returning True. Returns this process's copy of the last state.
    """
    done, state, history = checkpointer.restore(train_step.init(params))
    if done:
        say(f"Resuming after step {done:,} of {len(steps):,}", verbose)
        jax.tree.map(lambda x: x.delete() if isinstance(x, jax.Array) else None, params)
    state = train_step.place(state)
    log.start(history)
    # The gap is rounded to tens, since only every tenth step is logged.
    probe_every = max(_PROBE_EVERY, round(len(steps) / _PROBES, -1))

    def report(state: TrainingState, number: int, step: Step) -> Record:
        """Logs the steps up to `number`, with a probe, dev scores and a checkpoint where due."""
        record = log.summarize(number, step)
        if train_step.needs_probe and (number % probe_every == 0 or step.ends_epoch):
            tasks = range(len(train_step.names))
            batches = {task: streams[ExampleSource(task)].micro_batches(number) for task in tasks}
            record |= log.name_conflicts(*train_step.probe(state.params, batches, number))
        bar.set_postfix({name: f"{loss:.3f}" for name, loss in record["losses"].items()}, False)
        bar.update(number - bar.n)
        if step.ends_epoch and evaluate:
            record["dev"] = evaluate(train_step.local_params(state.params), step.epoch)
        log.append(record)
        checkpointer.save_if_due(number, state, log.history)
        return record

    with devices.exclude_compile_time(step_bar(done, len(steps), verbose)) as bar:
        for number, step in enumerate(steps[done:], done + 1):
            draws = [(source.task, streams[source], batch) for source, batch in step.draws]
            batches = {task: stream.micro_batches(batch) for task, stream, batch in draws}
            state, info = train_step(state, batches, number, step.rate)
            log.add(info, sum(stream.count_tokens(batch) for _, stream, batch in draws))
            is_due = number % _LOG_EVERY == 0 or step.ends_epoch
            record = report(state, number, step) if is_due else {}
            if callback is None:
                continue

            found = np.asarray(info.losses)
            losses = {train_step.names[task]: float(found[task]) for task in info.tasks}
            now = unflatten(state.params)
            answer = callback(
                Progress(number, len(steps), step.epoch, losses, record.get("dev"), now)
            )
            if process.broadcast(answer is True or answer is np.True_):
                # The epoch ends here, so that these weights too may become the best model.
                if not is_due:
                    report(state, number, step._replace(ends_epoch=True))
                elif not step.ends_epoch and evaluate:
                    record["dev"] = evaluate(train_step.local_params(state.params), step.epoch)
                    log.send_to_tensorboard({"step": number, "dev": record["dev"]})
                break
    return unflatten(devices.own_copy(state))


class MetricsLog:
    """Averages the steps' figures into records, and writes those as they come.

    The figures stay on the device until a record needs them, so that no step waits for one.

    Args:
      names: the tasks'.
      folder: where `metrics.jsonl` grows, if anywhere.
      tensorboard: what `open_tensorboard` gives.
    """

    def __init__(self, names: list[str], folder: Path | None = None, tensorboard: Any = None):
        self._names = names
        self._folder = folder
        self._tensorboard = tensorboard
        self._pending: list[Info] = []
        self._tokens, self._started = 0, 0.0
        self.history: list[Record] = []

    def start(self, history: list[Record]) -> None:
        """Goes back to a checkpoint's `history`, and counts tokens and seconds on from there."""
        self.history = history
        last = history[-1] if history else {}
        self._tokens = last.get("tokens", 0)
        self._started = time.monotonic() - last.get("seconds", 0)
        if self._folder:
            with writing(self._folder):
                self.save(self._folder)
        for record in history:
            self.send_to_tensorboard(record)

    def add(self, info: Info, tokens: int) -> None:
        self._pending.append(info)
        self._tokens += tokens

    def summarize(self, number: int, step: Step) -> Record:
        """Returns the means since the last record, or raises an error if the run has diverged."""
        infos = jax.device_get(self._pending)
        self._pending = []
        losses = {}
        for task, name in enumerate(self._names):
            if task_losses := [info.losses[task] for info in infos if task in info.tasks]:
                losses[name] = float(np.mean(task_losses))
        norm = float(np.mean([info.norm for info in infos]))
        if not all(map(math.isfinite, [norm, *losses.values()])):
            raise DvcosError(
                f"Training diverged by step {number:,}: a loss or its gradient is not a number. "
                f"Lower `learning_rate` and `head_learning_rate`, or set `clip`."
            )
        record = {
            "step": number,
            "epoch": step.epoch,
            "seconds": round(time.monotonic() - self._started, 1),
            "tokens": self._tokens,
            "rate": step.rate,
            "losses": losses,
            "gradient_norm": norm,
        }
        if statistics := [info.statistics for info in infos if info.statistics]:
            norms, cosines, weights = (np.mean(a, axis=0) for a in zip(*statistics, strict=True))
            record |= self.name_conflicts(norms, cosines)
            record["weights"] = dict(zip(self._names, weights.tolist(), strict=True))
        return record

    def name_conflicts(self, norms: Any, cosines: Any) -> Record:
        """Returns the norms and cosines of the tasks' gradients as part of a record."""
        names = self._names
        pairs: dict[str, dict[str, float]] = {}
        for i, j in combinations(range(len(names)), 2):
            pairs.setdefault(names[i], {})[names[j]] = float(cosines[i, j])
        return {"norms": dict(zip(names, norms.tolist(), strict=True)), "cosines": pairs}

    def append(self, record: Record) -> None:
        self.history.append(record)
        if self._folder:
            with writing(self._folder), (self._folder / _LOG).open("a") as file:
                file.write(json.dumps(record) + "\n")
        self.send_to_tensorboard(record)

    def save(self, folder: Path) -> None:
        with atomic_write(folder / _LOG) as staged:
            staged.write_text("".join(json.dumps(record) + "\n" for record in self.history))

    def send_to_tensorboard(self, record: Record) -> None:
        for tag, value in _scalars(record):
            if self._tensorboard and tag != "step":
                self._tensorboard.add_scalar(tag, value, record["step"])


def open_tensorboard(folder: Folder | None) -> AbstractContextManager[Any]:
    """Opens a writer for the first process, and gives None elsewhere or without a folder.

    A new file replaces what earlier ones in the folder showed, so a resumed run writes its whole
    history again.
    """
    if folder is None or not process.is_first():
        return nullcontext()
    from tensorboardX import SummaryWriter

    try:
        as_path(folder).mkdir(parents=True, exist_ok=True)
        return SummaryWriter(str(as_path(folder).absolute()), purge_step=0, flush_secs=10)
    except OSError as error:
        raise DvcosError(
            f"Cannot write in {folder}: {error.strerror}. Give `tensorboard` another folder."
        ) from error


def _scalars(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in record.items():
        if isinstance(value, Mapping):
            yield from _scalars(value, f"{prefix}{name}/")
        elif value is not None:
            yield prefix + name, value


def plot_history(history: list[Record], specs: list[TaskSpec]) -> "Figure":
    """Draws the records of a run's log, with a panel for each quantity that they hold."""
    from dvcos_jax.metrics import plots

    losses, scores, weights = ({spec.name: list[Any]() for spec in specs} for _ in range(3))
    cosines = defaultdict(list)
    for record in history:
        for lines, key in ((losses, "losses"), (scores, "dev"), (weights, "weights")):
            for name, value in record.get(key, {}).items():
                if value is not None:
                    lines[name].append((record["step"], value))
        for name, others in record.get("cosines", {}).items():
            for other, cosine in others.items():
                cosines[f"{name} and {other}"].append((record["step"], cosine))

    panels = [(losses, "Training loss", "Loss")]
    errors = {spec.name: scores.pop(spec.name) for spec in specs if spec.is_error}
    if any(scores.values()):
        panels.append((scores, "Dev scores", "Each task's own metric"))
    if any(errors.values()):
        is_absolute = all(spec.metric == "mae" for spec in specs if spec.is_error)
        panels.append((errors, "Dev errors", "Mean absolute error" if is_absolute else "Error"))
    if cosines:
        panels.append((cosines, "The tasks' gradients (below 0, they conflict)", "Cosine"))
    if any(weights.values()):
        panels.append((weights, "The weights that the surgery gave", "Weight"))
    figure, axes = plots.panels(len(panels))
    for panel, (lines, title, quantity) in zip(axes, panels, strict=True):
        plots.draw_lines(panel, lines)
        panel.set(title=title, xlabel="Step", ylabel=quantity)
        if lines is cosines:
            panel.axhline(0, color="grey", linewidth=0.8)
    return figure
