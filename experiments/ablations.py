"""Reruns the multitask report's Tables 1 to 5, and its single-task runs.

`--setup frozen` is frozen BERT-base on samples, and `frozen-full` the same on all the data.
`--setup minilm` fine-tunes MiniLM on a small budget. `--setup base` fine-tunes BERT-base at the
report's full size, where `--run table3` is its Table 5.
"""

from dvcos_jax.runtime.process import keep_freed_memory

if __name__ == "__main__":
    # The command does this too. It must come before any import that starts a thread.
    keep_freed_memory()

from pathlib import Path
from typing import Any

from absl import flags

from dvcos_jax.multitask import benchmark_tasks
from dvcos_jax.settings.multitask import Settings
from experiments.shared import options
from experiments.shared.multitask_runs import caching, run_once, sampled

# Changes to the preset `report`, which is Table 3's system.
RUNS: dict[str, dict[str, Any]] = {
    "table1": {"schedule": "sequential", "cosine": False},
    "interleaved": {"surgery": "sum", "cosine": False},
    "table2": {"cosine": False},
    "table3": {},
    "table4": {},
    "sst": {},
    "cfimdb": {},
}
SETUPS: dict[str, dict[str, Any]] = {
    "frozen": {"frozen": True},
    "frozen-full": {"frozen": True},
    "minilm": {
        "encoder": "sentence-transformers/all-MiniLM-L6-v2",
        "pooling": "mean",
        "max_length": 128,
        "epochs": 2,
        "max_examples": 1920,
        "first_epochs": 1,
        "learning_rate": 1e-4,
        "head_learning_rate": 1e-3,
    },
    "base": {},
}
# The most examples that a setup takes from each part of a task.
SAMPLES = {
    "frozen": {"quora train": 6000, "quora dev": 2000, "sst first": 1000, "cfimdb train": 800},
    "minilm": {"quora dev": 2000, "sst first": 512},
}
_SINGLE = ("sst", "cfimdb")
# MiniLM's Table 4 takes fewer examples an epoch, so that with Yelp it sees as many tokens.
_AFTER_YELP = 1600


def usual_runs(setup: str) -> list[str]:
    """Lists the runs that a setup makes when `--run` is not given."""
    left_out: tuple[str, ...] = ()
    if "frozen" in setup:
        left_out = ("interleaved",)  # A frozen encoder shares nothing, so it would repeat Table 2.
    elif setup == "minilm":
        left_out = _SINGLE
    return [name for name in RUNS if name not in left_out]


def run(
    path: Path, setup: str, name: str, seed: int, checkpoints: Path | None = None, **changes: Any
) -> None:
    """Trains one system of `RUNS` under one of `SETUPS`, and records its scores in `path`."""
    benchmark = name if name in _SINGLE else "cs224n"
    tasks = benchmark_tasks(benchmark, yelp=name == "table4")
    settings = SETUPS[setup] | RUNS[name]
    if (setup, name) == ("minilm", "table4"):
        settings["max_examples"] = _AFTER_YELP
    tasks = [sampled(task, SAMPLES.get(setup, {})) for task in tasks]
    run_once(path, name, tasks, "report", seed, checkpoints, **settings | changes)


def main(_: list[str]) -> None:
    given = flags.FLAGS
    usual_seeds = 3 if "frozen" in given.setup else 1
    names = given.run or usual_runs(given.setup)
    path = options.results(f"ablations-{given.setup}")
    checkpoints = Path(given.checkpoints) if "base" in given.setup else None
    with caching(Path(given.embeddings)):
        for seed in range(given.seeds or usual_seeds):
            for name in names:
                run(path, given.setup, name, seed, checkpoints, **options.settings())


if __name__ == "__main__":
    options.define_files()
    flags.DEFINE_enum("setup", "frozen", list(SETUPS), "The encoder, and how much data.")
    flags.DEFINE_multi_enum("run", None, list(RUNS), "What to run; repeat the flag.")
    flags.DEFINE_integer("seeds", None, "How many; 3 if frozen, else 1.", lower_bound=1)
    options.define_embeddings()
    options.define_checkpoints()
    options.define_settings(Settings)
    options.run(main, setup="minilm", run=["sst"], steps=3, epochs=1)
