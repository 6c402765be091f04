"""Tries candidates for a multitask preset on parts held out of the training files.

The dev sets play no part. Each candidate is one epoch of about a quarter of an hour on one core.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from absl import flags

from dvcos_jax.data.examples import Examples
from dvcos_jax.multitask import Task, benchmark_tasks
from dvcos_jax.settings.multitask import Settings
from experiments.shared import options
from experiments.shared.multitask_runs import run_once, sampled, scoring_once

_HELD_OUT = {"sst": 1500, "quora": 2000, "sts": 1000}
_SHARED: dict[str, Any] = {"epochs": 1, "max_examples": 12000}
_E5 = {
    "encoder": "intfloat/e5-small-v2",
    "learning_rate": 2e-4,
    "encoder_dropout": 0.0,
    "frozen_layers": 6,
    "steps": 1500,
}
_MPNET = _E5 | {
    "encoder": "sentence-transformers/all-mpnet-base-v2",
    "learning_rate": 1.5e-4,
    "frozen_layers": 8,
    "steps": 800,
}
# Changes to the preset `cpu`. A frozen layer costs a third of one that trains.
CANDIDATES: dict[str, dict[str, Any]] = {
    "cpu": {"steps": 2000},
    "e5": _E5 | {"pairs": "by-kind"},
    "mpnet": _MPNET,
    "mpnet-equal-shares": _MPNET | {"max_examples": 5000},
    "mpnet-by-kind": _MPNET | {"pairs": "by-kind"},
}


def holding_out(task: Task) -> Task:
    """Returns the task with some of its training examples in place of its dev set."""
    examples = Examples(*task.train)
    rows = np.random.default_rng(1).permutation(len(examples.texts))
    held, kept = np.split(rows, [_HELD_OUT[task.name]])
    return replace(task, train=examples.take(np.sort(kept)), dev=examples.take(np.sort(held)))


def main(_: list[str]) -> None:
    given = flags.FLAGS
    tasks = [sampled(holding_out(task), {}) for task in benchmark_tasks()]
    path = options.results("tune_multitask")
    with scoring_once():
        for name in given.run:
            settings = _SHARED | CANDIDATES[name] | options.settings()
            run_once(path, name, tasks, "cpu", given.seed, **settings)


if __name__ == "__main__":
    options.define_files()
    names = list(CANDIDATES)
    flags.DEFINE_multi_enum("run", names, names, "A candidate; repeat the flag.")
    flags.DEFINE_integer("seed", 0, "The seed.")
    options.define_constants()
    options.define_settings(Settings)
    options.run(main, run=["cpu"], steps=3)
