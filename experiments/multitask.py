"""Runs `dvcos multitask cs224n` in a new process, and records its scores, time and memory."""

import json
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

from absl import flags

from dvcos_jax.settings.multitask import Settings
from experiments.shared import options
from experiments.shared.results import record
from experiments.shared.timing import measure_command

RUNS = {
    "cpu": "--preset cpu",
    "cpu-best": "--preset cpu-best --epochs 1 --max-examples 30000 --steps 2000",
    "base": "--preset best --epochs 2 --max-examples 6000",
}


def run(name: str, seed: int, out: Path) -> dict[str, Any]:
    """Makes one of `RUNS` in the folder `out`, and returns its scores, losses and time.

    A task's `first_loss` and `last_loss` are its means over the first and the last tenth of the
    log.
    """
    source = "sst" if options.is_quick() else "cs224n"
    command = f"dvcos_jax multitask {source} --json --restart {RUNS[name]}"
    command += options.settings_as_arguments()
    result = measure_command(command, seed, str(out))
    records = list(map(json.loads, (out / "metrics.jsonl").read_text().splitlines()))
    for task, scores in result["tasks"].items():
        losses = [record["losses"][task] for record in records if task in record["losses"]]
        part = max(len(losses) // 10, 1)
        scores.pop("per_class", None)
        scores |= {"first_loss": mean(losses[:part]), "last_loss": mean(losses[-part:])}
    return result | {"training_seconds": records[-1]["seconds"]}


def main(_: list[str]) -> None:
    given = flags.FLAGS
    for name in given.run:
        with TemporaryDirectory() as scratch:
            result = run(name, given.seed, Path(given.models or scratch, name))
        record(Path(given.results), f"{name}/{given.seed}", result)


if __name__ == "__main__":
    flags.DEFINE_multi_enum("run", ["cpu"], list(RUNS), "What to run; repeat the flag.")
    flags.DEFINE_integer("seed", 0, "The seed.")
    flags.DEFINE_string("models", None, "A folder in which to keep the models.")
    options.define_files(file="multitask.json")
    options.define_settings(Settings)
    options.run(main, steps=3, epochs=1)
