"""Tries candidates for a multitask preset on parts held out of the training files.

The dev sets play no part. Each candidate is one epoch with about the same arithmetic, which is a
fifth of what half an hour allows on two cores.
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
_SHARED: dict[str, Any] = {"epochs": 1, "max_examples": 16000}
_E5 = {
    "encoder": "intfloat/e5-small-v2",
    "frozen_layers": 6,
    "learning_rate": 2e-4,
    "encoder_dropout": 0.0,
    "steps": 300,
}
_JOINT, _BY_KIND = _E5 | {"pairs": "joint"}, _E5 | {"pairs": "by-kind"}
# Changes to the preset `cpu`. A frozen layer costs a third of one that trains, which sets `steps`.
CANDIDATES: dict[str, dict[str, Any]] = {
    "cpu": {"steps": 400},
    "e5-towers": _E5,
    "e5-joint": _JOINT,
    "e5-joint-3-frozen": _JOINT | {"frozen_layers": 3, "steps": 240},
    "e5-joint-batch-16": _JOINT | {"batch_size": 16, "steps": 560},
    "e5-by-kind": _BY_KIND,
    "e5-by-kind-8-frozen": _BY_KIND | {"frozen_layers": 8, "steps": 360},
    "e5-by-kind-layer-rates": _BY_KIND | {"learning_rate": 5e-4, "layer_decay": 0.8},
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
