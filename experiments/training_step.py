"""Times the multitask step beside PyTorch with transformers, and with TorchJD for PCGrad.

It needs the `parity` extra. Both sides get the same batches of SST-5, Quora and STS, the same
checkpoint and dropout, pairs as one sequence, mean pooling, linear heads, clipping and AdamW. Each
task's examples all have its mean length, so that padding hinders neither side. The libraries take
turns, so that both meet the machine's drift.
"""

from dvcos_jax.common.allocator import keep_freed_memory

if __name__ == "__main__":
    # The command does this too. It must come before any import that starts a thread.
    keep_freed_memory()

import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import jax
import numpy as np
from absl import app, flags, logging

from dvcos_jax.bert import BertTokenizer
from dvcos_jax.common.threads import cores
from dvcos_jax.multitask import benchmark_tasks
from dvcos_jax.multitask.checking import CheckedTask, check_tasks, take
from dvcos_jax.multitask.encoding import tokenize
from dvcos_jax.multitask.preparing import Prepared, prepare
from dvcos_jax.multitask.schedules import ExampleSource
from dvcos_jax.multitask.scoring import targets_of
from dvcos_jax.multitask.steps import Params, TaskLoss, Trainer
from dvcos_jax.settings.multitask import settings_from
from experiments.shared.recording import RESULTS, record
from experiments.shared.torch_step import torch_step

Step = Callable[[int], Any]
_RATE = 0.1  # the share of the peak learning rate at which both sides train


def our_step(run: Prepared, params: Params) -> Step:
    """Makes our step, as a function of the step's number that waits for the step to end."""
    trainer = Trainer([TaskLoss(task.spec) for task in run.tasks], run.settings)
    state = trainer.start(params)

    def step(number: int) -> None:
        nonlocal state
        batches = {s.task: stream.micro_batches(number) for s, stream in run.streams.items()}
        state, _ = trainer.step(state, batches, number, _RATE)
        jax.block_until_ready(state)

    return step


def peer_step(run: Prepared, by_hand: bool = False) -> Step:
    """Makes PyTorch's step, on the same checkpoint and the same batches as ours."""
    import torch
    from transformers import BertModel

    torch.set_num_threads(cores())
    bert = BertModel.from_pretrained(run.settings.encoder, add_pooling_layer=False)

    def batch_of(task_number: int, number: int) -> tuple[list[Any], Any]:
        task = run.tasks[task_number]
        examples = take(task.train, run.streams[ExampleSource(task_number)].rows(number))
        sequences = tokenize(run.tokenizer, task.spec, examples.texts)
        tokens = sequences.pad(shape=(len(sequences), sequences.lengths.max()))
        inputs = [torch.tensor(array).long() for array in tokens]
        return inputs, torch.tensor(targets_of(task.spec, examples))

    outputs = [task.spec.outputs for task in run.tasks]
    settings = replace(run.settings, learning_rate=_RATE * run.settings.learning_rate)
    return torch_step(bert, outputs, batch_of, settings, by_hand=by_hand)


def of_mean_length(task: CheckedTask, encoder: str) -> CheckedTask:
    """Keeps only the training examples of the task's mean length, as four whole batches."""
    lengths = tokenize(BertTokenizer.from_pretrained(encoder), task.spec, task.train.texts).lengths
    rows = np.flatnonzero(lengths == round(lengths.mean()))
    return task._replace(train=take(task.train, np.resize(rows, 128)))


def compare(encoder: str, surgery: str, steps: int, rounds: int) -> dict[str, Any]:
    """Times our step and PyTorch's in turns, and returns each one's tokens a second."""
    changes = {"encoder": encoder, "surgery": surgery, "schedule": "interleaved", "pairs": "joint"}
    settings = settings_from("cpu", changes)
    with warnings.catch_warnings(action="ignore"):
        tasks = [of_mean_length(task, encoder) for task in check_tasks(benchmark_tasks(), "joint")]
    run, params = prepare(tasks, settings, False)
    tokens = sum(stream.count_tokens(n) for stream in run.streams.values() for n in range(steps))

    def seconds(step: Step) -> float:
        started = time.perf_counter()
        for number in range(steps):
            step(number)
        return time.perf_counter() - started

    sides = {"ours": our_step(run, params), "torch": peer_step(run)}
    if surgery != "sum":
        sides["torch_by_hand"] = peer_step(run, by_hand=True)
    first = seconds(sides["ours"])
    times = [{name: seconds(step) for name, step in sides.items()} for _ in range(rounds)]
    usual = {name: median(turn[name] for turn in times) for name in sides}
    return {
        "tokens_a_second": {name: tokens / taken for name, taken in usual.items()},
        "compiling_seconds": first - usual["ours"],
        "tokens": tokens,
        "steps": steps,
        "rounds": rounds,
    }


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    options = flags.FLAGS
    for surgery in options.surgery:
        result = compare(options.encoder, surgery, options.steps, options.rounds)
        record(Path(options.results), f"{options.encoder} {surgery}", result)


if __name__ == "__main__":
    flags.DEFINE_string("encoder", "sentence-transformers/all-MiniLM-L6-v2", "The checkpoint.")
    flags.DEFINE_multi_enum("surgery", ["sum", "pcgrad"], ["sum", "pcgrad"], "The methods.")
    flags.DEFINE_integer("steps", 4, "Steps in a timed pass, each with 32 examples of each task.")
    flags.DEFINE_integer("rounds", 5, "Timed passes of each library.")
    flags.DEFINE_string("results", str(RESULTS / "training_step.json"), "The file for the results.")
    app.run(main)
