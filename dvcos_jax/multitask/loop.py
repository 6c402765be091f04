"""The one training loop: it takes a run's steps, and keeps its log and its checkpoints."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.files import as_path
from dvcos_jax.common.model_folder import Folder
from dvcos_jax.common.progress import say, step_bar
from dvcos_jax.multitask.batches import ExampleSource, Step, Stream
from dvcos_jax.multitask.step import Info, Params, Trainer, TrainingState
from dvcos_jax.runtime import devices, process
from dvcos_jax.runtime.devices import without_compiling

if TYPE_CHECKING:
    from dvcos_jax.multitask.checkpoints import Workspace


# FROM multitask.journal: Turns the steps' figures into the records of `metrics.jsonl`.


class Journal:
    """Collects each step's figures, and averages them into a record on request.

    The figures stay on the device until a record needs them, so that no step waits for one. A
    resumed run counts its tokens and seconds on from the last record of `history`.
    """

    def __init__(self, names: list[str], history: list[dict[str, Any]]) -> None:
        last = history[-1] if history else {}
        self._names = names
        self._tokens = last.get("tokens", 0)
        self._started = time.monotonic() - last.get("seconds", 0)
        self._pending: list[Info] = []

    def note(self, info: Info, tokens: int) -> None:
        self._pending.append(info)
        self._tokens += tokens

    def record(self, step: int, epoch: int, rate: float) -> dict[str, Any]:
        """Returns the means since the last record, or raises an error if the run has diverged."""
        infos = jax.device_get(self._pending)
        self._pending = []
        losses = {}
        for task, name in enumerate(self._names):
            task_losses = [info.losses[task] for info in infos if task in info.losses]
            if task_losses:
                losses[name] = float(np.mean(task_losses))
        norm = float(np.mean([info.norm for info in infos]))
        if not all(map(math.isfinite, [norm, *losses.values()])):
            raise DvcosError(
                f"Training diverged by step {step:,}: a loss or its gradient is not a number. "
                f"Lower `learning_rate` and `head_learning_rate`, or set `clip`."
            )
        record = {
            "step": step,
            "epoch": epoch,
            "seconds": round(time.monotonic() - self._started, 1),
            "tokens": self._tokens,
            "rate": rate,
            "losses": losses,
            "gradient_norm": norm,
        }
        if statistics := [info.statistics for info in infos if info.statistics]:
            norms, cosines, weights = (np.mean(a, axis=0) for a in zip(*statistics, strict=True))
            record |= self.conflict(norms, cosines)
            record["weights"] = dict(zip(self._names, weights.tolist(), strict=True))
        return record

    def conflict(self, norms: Any, cosines: Any) -> dict[str, Any]:
        """Returns the norms and cosines of the tasks' gradients as part of a record, by name."""
        names = self._names
        pairs: dict[str, dict[str, float]] = {}
        for i, j in combinations(range(len(names)), 2):
            pairs.setdefault(names[i], {})[names[j]] = float(cosines[i, j])
        return {"norms": dict(zip(names, norms.tolist(), strict=True)), "cosines": pairs}


# FROM multitask.board: Copies a run's log into TensorBoard's files.


@contextmanager
def tensorboard_log(folder: Folder | None) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Yields a function that writes one record of `metrics.jsonl`, or nothing without a folder.

    A new file replaces what earlier ones in the folder showed, so a resumed run writes its whole
    history again.
    """
    if folder is None or not process.is_first():
        yield lambda _: None
        return
    from tensorboardX import SummaryWriter

    try:
        as_path(folder).mkdir(parents=True, exist_ok=True)
        writer = SummaryWriter(str(as_path(folder).absolute()), purge_step=0, flush_secs=10)
    except OSError as error:
        raise DvcosError(
            f"Cannot write in {folder}: {error.strerror}. Give `tensorboard` another folder."
        ) from error

    def write(record: dict[str, Any]) -> None:
        for tag, value in _numbers(record):
            if tag != "step":
                writer.add_scalar(tag, value, record["step"])

    with writer:
        yield write


def _numbers(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in record.items():
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{prefix}{name}/")
        elif value is not None:
            yield prefix + name, value


# FROM multitask.loop:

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


@dataclass(frozen=True)
class Loop:
    """Runs the `steps` on the batches of the `streams`.

    `names` are the tasks'. After each epoch, `evaluate` takes the weights and the epoch's number to
    the scores for the log. `mirror` gets every record of that log, and `callback` is the user's.
    """

    trainer: Trainer
    names: list[str]
    streams: Mapping[ExampleSource, Stream]
    steps: Sequence[Step]
    workspace: "Workspace"
    verbose: bool
    evaluate: Callable[[Params, int], dict[str, Any]] | None = None
    mirror: Callable[[dict[str, Any]], None] = lambda _: None
    callback: Callable[[Progress], Any] | None = None

    def train(self, params: Params) -> TrainingState:
        """Trains from `params`, or from the workspace's last checkpoint if it has one."""
        fresh = self.trainer.start(params)
        done, state = self.workspace.restore(fresh)
        if done:
            say(f"Resuming after step {done:,} of {len(self.steps):,}", self.verbose)
            jax.tree.map(lambda array: array.delete(), fresh)
            state = devices.repeat(self.trainer.mesh, state)
        journal = Journal(self.names, self.workspace.history)
        for record in self.workspace.history:
            self.mirror(record)
        with without_compiling(step_bar(done, len(self.steps), self.verbose)) as bar:
            for number, step in enumerate(self.steps[done:], done + 1):
                streams = [(source.task, self.streams[source], n) for source, n in step.draws]
                batches = {task: stream.micro_batches(n) for task, stream, n in streams}
                state, info = self.trainer.step(state, batches, number, step.rate)
                journal.note(info, sum(stream.count_tokens(n) for _, stream, n in streams))
                record = {}
                if number % _LOG_EVERY == 0 or step.ends_epoch:
                    record = self._take_stock(state, number, step, journal, bar)
                if self._is_stopped(state, number, info, record):
                    self._finish_early(state, number, record, journal, bar)
                    break
        return state

    def _is_stopped(
        self, state: TrainingState, number: int, info: Info, record: dict[str, Any]
    ) -> bool:
        """Calls the user's callback, and tells whether it asks to stop by returning True."""
        if self.callback is None:
            return False
        losses = {self.names[task]: float(loss) for task, loss in info.losses.items()}
        epoch, steps = self.steps[number - 1].epoch, len(self.steps)
        answer = self.callback(
            Progress(number, steps, epoch, losses, record.get("dev"), state.params)
        )
        return process.from_first(answer is True or answer is np.True_)

    def _finish_early(
        self, state: TrainingState, number: int, record: dict[str, Any], journal: Journal, bar: tqdm
    ) -> None:
        """Ends the epoch at this step, so that its weights too may become the best model."""
        step = self.steps[number - 1]
        if not record:
            self._take_stock(state, number, step._replace(ends_epoch=True), journal, bar)
        elif not step.ends_epoch and self.evaluate:
            record["dev"] = self.evaluate(self.trainer.whole(state.params), step.epoch)
            self.mirror({"step": number, "dev": record["dev"]})

    def _take_stock(
        self, state: TrainingState, number: int, step: Step, journal: Journal, bar: tqdm
    ) -> dict[str, Any]:
        """Logs a record after step `number`, with a probe and dev scores where they are due."""
        record = journal.record(number, step.epoch, step.rate)
        # The gap is rounded to tens, since only every tenth step is logged.
        probe_every = max(_PROBE_EVERY, round(len(self.steps) / _PROBES, -1))
        if self.trainer.needs_probe and (number % probe_every == 0 or step.ends_epoch):
            tasks = range(len(self.names))
            batches = {
                task: self.streams[ExampleSource(task)].micro_batches(number) for task in tasks
            }
            record |= journal.conflict(*self.trainer.probe(state.params, batches, number))
        bar.set_postfix({name: f"{loss:.3f}" for name, loss in record["losses"].items()}, False)
        bar.update(number - bar.n)
        if step.ends_epoch and self.evaluate:
            record["dev"] = self.evaluate(self.trainer.whole(state.params), step.epoch)
        self.workspace.log(record)
        self.mirror(record)
        self.workspace.save_if_due(number, state)
        return record
