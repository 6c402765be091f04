"""One multitask run on samples of the report's data, as `ablations` and `surgery` make them."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import mean
from typing import Any

from dvcos_jax.data.examples import Examples
from dvcos_jax.multitask import Task, train
from dvcos_jax.multitask.checking import sample_of
from dvcos_jax.settings.multitask import settings_from
from experiments.shared.recording import record, recorded


def sampled(task: Task, sizes: Mapping[str, int]) -> Task:
    """`sizes` bounds the parts that it names, such as `"quora dev"`."""
    changes: dict[str, Any] = {}
    for part in ("train", "dev", "first"):
        if (given := getattr(task, part)) and (size := sizes.get(f"{task.name} {part}")):
            changes[part] = sample_of(Examples(*given), size)
    return replace(task, **changes)


def run_once(path: Path, name: str, tasks: Sequence[Task], preset: str, **settings: Any) -> None:
    """Trains and records, unless the file has this run with the same settings and sizes."""
    asked = {
        "settings": settings_from(preset, settings).stored(),
        "examples": {
            f"{task.name} {part}": len(given[0])
            for task in tasks
            for part in ("train", "dev", "first")
            if (given := getattr(task, part))
        },
    }
    if json.loads(json.dumps(asked)).items() <= recorded(path).get(name, {}).items():
        return
    started = time.perf_counter()
    model = train(tasks, preset, **settings)
    scores = {task: s.get("accuracy", s.get("pearson")) or 0.0 for task, s in model.scores.items()}
    result = {
        **scores,
        "mean": mean(scores.values()),
        "cosines": cosines_of(model.history),
        "steps": model.history[-1]["step"],
        "tokens": model.history[-1]["tokens"],
        "seconds": round(time.perf_counter() - started, 1),
    }
    record(path, name, result | asked)


def cosines_of(history: Sequence[dict[str, Any]]) -> dict[str, float]:
    """The mean over the run, for each pair of tasks."""
    found: dict[str, list[float]] = {}
    for line in history:
        for task, others in line.get("cosines", {}).items():
            for other, cosine in others.items():
                found.setdefault(f"{task} {other}", []).append(cosine)
    return {pair: mean(values) for pair, values in found.items()}
