"""Times the multitask step beside PyTorch with transformers, and with TorchJD for PCGrad.

It needs the `parity` extra. Both sides get the same batches of SST-5, Quora and STS, the same
checkpoint and dropout, pairs as one sequence, mean pooling, linear heads, clipping and AdamW. Each
task's examples all have its mean length, so that padding hinders neither side. The libraries take
turns, so that both meet the machine's drift.
"""

from dvcos_jax.common.allocator import keep_freed_memory

if __name__ == "__main__":
    keep_freed_memory()  # as the command does, before an import starts a thread. It serves both.

import time
import warnings
from collections.abc import Callable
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

Step = Callable[[int], None]


def our_step(run: Prepared, params: Params) -> Step:
    trainer = Trainer([TaskLoss(task.spec) for task in run.tasks], run.settings)
    state = trainer.start(params)

    def step(number: int) -> None:
        nonlocal state
        batches = {s.task: stream.micro_batches(number) for s, stream in run.streams.items()}
        state, _ = trainer.step(state, batches, number, 0.1)
        jax.block_until_ready(state)

    return step


def torch_step(run: Prepared, by_hand: bool = False) -> Step:
    """TorchJD's `backward` sends each loss through every task's batch. `by_hand` spares it that,
    and uses only its aggregator."""
    import torch
    from torch.nn import functional
    from torchjd.aggregation import PCGrad
    from torchjd.autojac import backward, jac_to_grad
    from transformers import BertModel

    torch.set_num_threads(cores())
    settings = run.settings
    bert = BertModel.from_pretrained(settings.encoder, add_pooling_layer=False).train()
    heads = [torch.nn.Linear(bert.config.hidden_size, task.spec.outputs) for task in run.tasks]
    shared, own = list(bert.parameters()), [p for head in heads for p in head.parameters()]
    optimizer = torch.optim.AdamW(shared + own, 0.1 * settings.learning_rate, eps=1e-6, fused=True)

    def loss_of(number_of_task: int, number: int) -> Any:
        task = run.tasks[number_of_task]
        examples = take(task.train, run.streams[ExampleSource(number_of_task)].rows(number))
        sequences = tokenize(run.tokenizer, task.spec, examples.texts)
        tokens = sequences.pad(shape=(len(sequences), sequences.lengths.max()))
        states = bert(*(torch.tensor(array).long() for array in tokens)).last_hidden_state
        logits = heads[number_of_task](functional.dropout(states.mean(1), settings.dropout))
        targets = torch.tensor(targets_of(task.spec, examples))
        if task.spec.range:
            return functional.mse_loss(5 * logits[:, 0].sigmoid(), targets)
        return functional.cross_entropy(logits, targets.long())

    def step(number: int) -> None:
        optimizer.zero_grad()
        losses = [loss_of(task, number) for task in range(len(heads))]
        if settings.surgery == "sum":
            torch.stack(losses).sum().backward()
        elif by_hand:
            for head, loss in zip(heads, losses, strict=True):
                loss.backward(inputs=list(head.parameters()), retain_graph=True)
            rows = [torch.autograd.grad(loss, shared) for loss in losses]
            for p, grads in zip(shared, zip(*rows, strict=True), strict=True):
                p.jac = torch.stack(grads)
            jac_to_grad(shared, PCGrad())
        else:
            torch.stack(losses).sum().backward(inputs=own, retain_graph=True)
            backward(losses, inputs=shared, parallel_chunk_size=1)
            jac_to_grad(shared, PCGrad())
        torch.nn.utils.clip_grad_norm_(shared + own, settings.clip)
        optimizer.step()

    return step


def of_mean_length(task: CheckedTask, encoder: str) -> CheckedTask:
    """Four whole batches."""
    lengths = tokenize(BertTokenizer.from_pretrained(encoder), task.spec, task.train.texts).lengths
    rows = np.flatnonzero(lengths == round(lengths.mean()))
    return task._replace(train=take(task.train, np.resize(rows, 128)))


def compare(encoder: str, surgery: str, steps: int, rounds: int) -> dict[str, Any]:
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

    sides = {"ours": our_step(run, params), "torch": torch_step(run)}
    if surgery != "sum":
        sides["torch_by_hand"] = torch_step(run, by_hand=True)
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
