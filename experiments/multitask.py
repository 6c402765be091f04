"""Runs `dvcos multitask cs224n` in a new process, and records its scores, time and memory."""

import json
import subprocess
import sys
import time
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
    "cpu-best": "--preset cpu-best --epochs 1 --max-examples 36000",
    "base": "--preset best --epochs 2 --max-examples 6000",
    "report-start": "--preset report",
}
_START_SECONDS = 600  # how long `report-start` trains


def run(name: str, seed: int, out: Path) -> dict[str, Any]:
    """Makes one of `RUNS` in the folder `out`, and returns its scores, losses and time.

    A task's `first_loss` and `last_loss` are its means over the first and the last tenth of the
    log, or over thirds for the short `report-start`.
    """
    source = "sst" if options.is_quick() else "cs224n"
    command = f"dvcos_jax multitask {source} --json --restart {RUNS[name]}"
    command += options.settings_as_arguments()
    if name == "report-start":
        records = _start(command, seed, out)
        tasks: dict[str, Any] = {task: {} for task in records[-1]["losses"]}
        result: dict[str, Any] = {
            "command": f"python -m {command}",
            "steps": records[-1]["step"],
            "tasks": tasks,
        }
    else:
        result = measure_command(command, seed, str(out))
        records = _read(out / "metrics.jsonl")
    parts = 3 if name == "report-start" else 10
    for task, scores in result["tasks"].items():
        losses = [record["losses"][task] for record in records if task in record["losses"]]
        part = max(len(losses) // parts, 1)
        scores.pop("per_class", None)
        scores |= {"first_loss": mean(losses[:part]), "last_loss": mean(losses[-part:])}
    return result | {"training_seconds": records[-1]["seconds"]}


def _start(command: str, seed: int, out: Path) -> list[dict[str, Any]]:
    """Starts a run, stops it once it has trained for ten minutes, and returns its log."""
    arguments = [sys.executable, "-m", *command.split(), "--seed", str(seed), "--out", str(out)]
    log = out / "unfinished-run" / "metrics.jsonl"
    log.unlink(missing_ok=True)
    with subprocess.Popen(arguments) as process:
        try:
            while not (records := _read(log)) or records[-1]["seconds"] < _START_SECONDS:
                if process.poll() is not None:
                    raise RuntimeError(f"{command} ended early, with status {process.returncode}")
                time.sleep(2)
        finally:
            process.terminate()
    return records


def _read(log: Path) -> list[dict[str, Any]]:
    """Reads the lines of a growing log that have been written whole."""
    if not log.exists():
        return []
    *whole, _unfinished = log.read_text().split("\n")
    return [json.loads(line) for line in whole]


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
