"""Times the multitask step beside PyTorch with transformers, and with TorchJD for PCGrad.

It needs the `parity` extra. Both sides take one pass over the same random examples of SST-5, Quora
and STS, with the same checkpoint and dropout, pairs as one sequence, mean pooling, linear heads,
clipping and AdamW. Each side batches them in its own way: PyTorch gets them sorted by length,
which leaves it the least padding, and our trainer packs them. Padding does not count as tokens. The
libraries take turns, so that both meet the machine's drift.
"""

from dvcos_jax.runtime.process import keep_freed_memory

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
from absl import flags, logging

from dvcos_jax.bert import BertTokenizer
from dvcos_jax.bert.pretrained import open_encoder
from dvcos_jax.multitask import benchmark_tasks
from dvcos_jax.multitask.checks import CheckedTask, check_tasks
from dvcos_jax.multitask.inputs import encode_targets, tokenize
from dvcos_jax.multitask.objective import TaskLoss
from dvcos_jax.multitask.optimizer import Params
from dvcos_jax.multitask.run import Backbone, init_model, load_data
from dvcos_jax.multitask.step import TrainStep
from dvcos_jax.runtime.resources import cores
from dvcos_jax.settings.multitask import Settings, settings_from
from experiments.shared import options
from experiments.shared.bert_steps import torch_step
from experiments.shared.results import record
from experiments.shared.timing import compile_anew

Step = Callable[[int], Any]
_RATE = 0.1  # the share of the peak learning rate at which both sides train


def our_step(
    tasks: list[CheckedTask], settings: Settings, params: Params, backbone: Backbone
) -> Step:
    """Makes our step, as a function of the step's number that waits for the step to end."""
    streams, _, _ = load_data(tasks, settings, params, backbone)
    train_step = TrainStep([TaskLoss(task.spec) for task in tasks], settings)
    state = train_step.place(train_step.init(params))

    def step(number: int) -> None:
        nonlocal state
        batches = {s.task: stream.micro_batches(number) for s, stream in streams.items()}
        state, _ = train_step(state, batches, number, _RATE)
        jax.block_until_ready(state)

    return step


def peer_step(
    tasks: list[CheckedTask],
    settings: Settings,
    tokenizer: BertTokenizer,
    dtype: str,
    by_hand: bool = False,
) -> Step:
    """Makes PyTorch's step, on the same checkpoint and the same batches as ours."""
    import torch
    from transformers import BertModel

    torch.set_num_threads(cores())
    bert = BertModel.from_pretrained(settings.encoder, add_pooling_layer=False)

    size = settings.batch_size
    by_length = [
        np.argsort(tokenize(tokenizer, task.spec, task.train.texts).lengths) for task in tasks
    ]

    def batch_of(task_number: int, number: int) -> tuple[list[Any], Any]:
        task = tasks[task_number]
        examples = task.train.take(by_length[task_number][number * size : (number + 1) * size])
        sequences = tokenize(tokenizer, task.spec, examples.texts)
        tokens = sequences.pad(shape=(len(sequences), sequences.lengths.max()))
        inputs = [torch.tensor(array).long() for array in tokens]
        return inputs, torch.tensor(encode_targets(task.spec, examples))

    outputs = [task.spec.outputs for task in tasks]
    settings = replace(settings, learning_rate=_RATE * settings.learning_rate)
    return torch_step(bert, outputs, batch_of, settings, dtype=dtype, by_hand=by_hand)


def sampled(task: CheckedTask, size: int) -> CheckedTask:
    """Keeps so many of the training examples, chosen at random."""
    rows = np.random.default_rng(0).choice(len(task.train.texts), size, replace=False)
    return task._replace(train=task.train.take(rows))


def compare(encoder: str, surgery: str, steps: int, rounds: int) -> dict[str, Any]:
    """Times our step and PyTorch's in turns, and returns each one's tokens a second."""
    changes = {"encoder": encoder, "surgery": surgery, "schedule": "interleaved", "pairs": "joint"}
    settings = settings_from("cpu", changes | options.settings())
    with warnings.catch_warnings(action="ignore"):
        tasks = check_tasks(benchmark_tasks(), "joint")
    tasks = [sampled(task, steps * settings.batch_size) for task in tasks]
    params, backbone = init_model(tasks, settings, open_encoder(settings.encoder, for_heads=True))
    tokenizer = backbone.tokenizer
    lengths = np.concatenate(
        [tokenize(tokenizer, task.spec, task.train.texts).lengths for task in tasks]
    )
    tokens = int(lengths.sum())
    dtype = params.encoder.dtype.name  # In bfloat16, PyTorch autocasts.

    def seconds(step: Step) -> float:
        started = time.perf_counter()
        for number in range(steps):
            step(number)
        return time.perf_counter() - started

    sides = {
        "ours": our_step(tasks, settings, params, backbone),
        "torch": peer_step(tasks, settings, tokenizer, dtype),
    }
    if surgery != "sum":
        sides["torch_by_hand"] = peer_step(tasks, settings, tokenizer, dtype, by_hand=True)
    first = seconds(sides["ours"])
    times = [{name: seconds(step) for name, step in sides.items()} for _ in range(rounds)]
    usual = {name: median(turn[name] for turn in times) for name in sides}
    return {
        "tokens_a_second": {name: tokens / taken for name, taken in usual.items()},
        "compiling_seconds": first - usual["ours"],
        "dtype": dtype,
        "tokens": tokens,
        "steps": steps,
        "rounds": rounds,
    }


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    compile_anew()
    given = flags.FLAGS
    for surgery in given.surgery:
        result = compare(given.encoder, surgery, given.steps, given.rounds)
        record(Path(given.results), f"{given.encoder} {surgery}", result)


if __name__ == "__main__":
    flags.DEFINE_string("encoder", "sentence-transformers/all-MiniLM-L6-v2", "The checkpoint.")
    flags.DEFINE_multi_enum("surgery", ["sum", "pcgrad"], ["sum", "pcgrad"], "The methods.")
    flags.DEFINE_integer("steps", 4, "Steps in a timed pass, each with 32 examples of each task.")
    flags.DEFINE_integer("rounds", 5, "Timed passes of each library.")
    options.define_files(file="training_step.json")
    options.define_settings(
        Settings, but=["pairs", "pooling", "schedule", "frozen", "frozen_layers", "lora_rank"]
    )
    options.run(main, surgery=["sum"], steps=1, rounds=1, batch_size=4)
