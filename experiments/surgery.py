"""Compares surgery methods with the plain sum, by fine-tuning MiniLM on three tasks.

With one seed, every method starts from the same heads and sees the same batches and dropout. A run
is one epoch, so the dev sets choose nothing.
"""

from itertools import product

from absl import flags

from dvcos_jax.multitask import benchmark_tasks
from dvcos_jax.settings.multitask import SURGERIES, Settings
from experiments.shared import options
from experiments.shared.multitask_runs import run_once, sampled, scoring_once

_USUAL = ["sum", "pcgrad", "cagrad", "mgda", "upgrad"]


def main(_: list[str]) -> None:
    given = flags.FLAGS
    tasks = [sampled(task, {"quora dev": 2000}) for task in benchmark_tasks()]
    shared = {"schedule": "interleaved", "epochs": 1, "steps": given.steps, "max_length": 128}
    path = options.results("surgery")
    with scoring_once():
        for seed, method in product(range(given.seeds), given.method):
            run_once(
                path, method, tasks, "cpu", seed, surgery=method, **shared | options.settings()
            )


if __name__ == "__main__":
    options.define_files()
    flags.DEFINE_multi_enum("method", _USUAL, SURGERIES, "A method; repeat the flag.")
    flags.DEFINE_integer("seeds", 3, "How many seeds.", lower_bound=1)
    flags.DEFINE_integer("steps", 120, "Steps, each on 32 examples of every task.", lower_bound=1)
    options.define_settings(Settings, but=["surgery"])
    options.run(main, method=["pcgrad"], seeds=1, steps=2)
