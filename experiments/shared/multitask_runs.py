"""Makes and records one multitask run on samples of the data, for `ablations` and `surgery`."""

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
    """Returns the task with its parts cut to the `sizes`, whose keys are like `"quora dev"`."""
    changes: dict[str, Any] = {}
    for part in ("train", "dev", "first"):
        given = getattr(task, part)
        size = sizes.get(f"{task.name} {part}")
        if given and size:
            changes[part] = sample_of(Examples(*given), size)
    return replace(task, **changes)


def run_once(path: Path, name: str, tasks: Sequence[Task], preset: str, **settings: Any) -> None:
    """Trains and records a run, unless `path` already holds it with the same settings and sizes."""
    asked = {
        "settings": settings_from(preset, settings).stored(),
        "examples": {
            f"{task.name} {part}": len(given[0])
            for task in tasks
            for part in ("train", "dev", "first")
            if (given := getattr(task, part))
        },
    }
    as_recorded = json.loads(json.dumps(asked))
    earlier = recorded(path).get(name, {})
    if as_recorded.items() <= earlier.items():
        return
    started = time.perf_counter()
    model = train(tasks, preset, **settings)
    scores = {}
    for task, found in model.scores.items():
        score = found.get("accuracy", found.get("pearson"))
        scores[task] = score or 0.0  # An undefined correlation is None.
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
    """Averages, over a run's log, the cosine between the gradients of each pair of tasks."""
    found: dict[str, list[float]] = {}
    for line in history:
        for task, others in line.get("cosines", {}).items():
            for other, cosine in others.items():
                found.setdefault(f"{task} {other}", []).append(cosine)
    return {pair: mean(values) for pair, values in found.items()}
