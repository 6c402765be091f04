"""Where the scripts' results go."""

import json
from pathlib import Path
from typing import Any

from dvcos_jax.common import recording
from dvcos_jax.common.recording import recorded
from dvcos_jax.docvec.comparison import Comparison

__all__ = ["RESULTS", "finished_runs", "record", "recorded"]
RESULTS = Path(__file__).parent / "results"


def finished_runs(path: Path) -> Comparison:
    """What `compare` wrote to a file: the latest run of each variant and seed."""
    runs = {(run["variant"], run["seed"]): run for run in recorded(path).values()}
    return Comparison(list(runs.values()))


def record(path: Path, name: str, result: dict[str, Any]) -> None:
    recording.record(path, name, result)
    print(name, json.dumps(result)[:1000], flush=True)
