"""Writes and finds the scripts' results files."""

import json
from pathlib import Path
from typing import Any

from dvcos_jax.common import recording
from dvcos_jax.common.recording import recorded
from dvcos_jax.evaluation.comparison import Comparison

__all__ = ["RESULTS", "by_size", "finished_runs", "record", "recorded"]
RESULTS = Path(__file__).parents[1] / "results"


def by_size(folder: Path, name: str) -> dict[str, Path]:
    """Finds the files that `options.results(name)` made, from the smallest sample to the largest.

    A key gives the size in words, such as "2,000 reviews".
    """
    samples = {
        int(path.stem.rpartition("-")[2]): path for path in folder.glob(f"{name}-[0-9]*.json")
    }
    files = {f"{size:,} reviews": samples[size] for size in sorted(samples)}
    files["all of IMDB"] = folder / f"{name}.json"
    return {size: path for size, path in files.items() if recorded(path)}


def finished_runs(path: Path) -> Comparison:
    """Reads the latest run of each variant and seed from a file that `compare` wrote."""
    runs = {(run["variant"], run["seed"]): run for run in recorded(path).values()}
    return Comparison(list(runs.values()))


def record(path: Path, name: str, result: dict[str, Any]) -> None:
    """Adds one result to a results file, and prints it."""
    recording.record(path, name, result)
    print(name, json.dumps(result)[:1000], flush=True)
