"""Where the scripts' results go."""

import json
from pathlib import Path
from typing import Any

from dvcos_jax.common import recording
from dvcos_jax.common.recording import recorded
from dvcos_jax.evaluation.comparison import Comparison

__all__ = ["RESULTS", "by_size", "finished_runs", "record", "recorded"]
RESULTS = Path(__file__).parents[1] / "results"


def by_size(folder: Path, name: str) -> dict[str, Path]:
    """The files that `options.results` made, by their size in words, the largest last."""
    samples = {
        int(path.stem.rpartition("-")[2]): path for path in folder.glob(f"{name}-[0-9]*.json")
    }
    files = {f"{size:,} reviews": samples[size] for size in sorted(samples)}
    files["all of IMDB"] = folder / f"{name}.json"
    return {size: path for size, path in files.items() if recorded(path)}


def finished_runs(path: Path) -> Comparison:
    """What `compare` wrote to a file: the latest run of each variant and seed."""
    runs = {(run["variant"], run["seed"]): run for run in recorded(path).values()}
    return Comparison(list(runs.values()))


def record(path: Path, name: str, result: dict[str, Any]) -> None:
    recording.record(path, name, result)
    print(name, json.dumps(result)[:1000], flush=True)
