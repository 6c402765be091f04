"""The one training loop: it takes a run's steps, and keeps its log and its checkpoints."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from dvcos_jax.common import devices, processes
from dvcos_jax.common.compile_time import without_compiling
from dvcos_jax.common.progress import say, step_bar
from dvcos_jax.multitask.batching import Stream
from dvcos_jax.multitask.journal import Journal
from dvcos_jax.multitask.schedules import ExampleSource, Step
from dvcos_jax.multitask.steps import Info, Params, Trainer, TrainingState

if TYPE_CHECKING:
    from dvcos_jax.multitask.workspace import Workspace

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
        return processes.from_first(answer is True or answer is np.True_)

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
