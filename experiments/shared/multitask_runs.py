"""Makes and records one multitask run on samples of the data."""

import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import mean
from typing import Any

from dvcos_jax.bert.pretrained import open_for_run
from dvcos_jax.data.examples import Examples
from dvcos_jax.multitask import Task, train
from dvcos_jax.multitask.checks import sample_of
from dvcos_jax.runtime.run_record import digest
from dvcos_jax.settings.multitask import settings_from
from experiments.shared.options import is_quick
from experiments.shared.recording import once

_QUICK_EXAMPLES = 64


def sampled(task: Task, sizes: Mapping[str, int]) -> Task:
    """Returns the task with its parts cut to the `sizes`, whose keys are like `"quora dev"`."""
    changes: dict[str, Any] = {}
    for part in ("train", "dev", "first"):
        given = getattr(task, part)
        size = _QUICK_EXAMPLES if is_quick() else sizes.get(f"{task.name} {part}")
        if given and size:
            changes[part] = sample_of(Examples(*given), size)
    return replace(task, **changes)


def run_once(
    path: Path,
    name: str,
    tasks: Sequence[Task],
    preset: str,
    seed: int,
    checkpoints: Path | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Trains and records a run, unless `path` holds one of the same settings, examples and weights.

    With a folder for `checkpoints`, a run that was cut off resumes. Its `seconds` are then those of
    the last sitting, and its `training_seconds` those of all.
    """
    parts = {
        f"{task.name} {part}": given
        for task in tasks
        for part in ("train", "dev", "first")
        if (given := getattr(task, part))
    }
    options = [(task.kind, task.weight, task.range, task.pairs) for task in tasks]
    chosen, encoder = open_for_run(settings_from(preset, settings), settings)
    weights = encoder.digest()
    del encoder  # The run opens its own.
    asked = {
        "settings": chosen.stored() | {"seed": None},
        "weights": weights,
        "examples": {part: len(given[0]) for part, given in parts.items()},
        "data": digest([options, parts]),
    }

    def work() -> dict[str, Any]:
        started = time.perf_counter()
        out = checkpoints and checkpoints / digest([asked, seed])
        model = train(tasks, preset, out=out, seed=seed, verbose=True, **settings)
        if out:
            shutil.rmtree(out)
        # An undefined correlation is None.
        scores = {n: found[model._task(n).spec.metric] or 0.0 for n, found in model.scores.items()}
        return {
            **scores,
            "mean": mean(scores.values()),
            "cosines": cosines_of(model.history),
            "steps": model.history[-1]["step"],
            "tokens": model.history[-1]["tokens"],
            "training_seconds": model.history[-1]["seconds"],
            "seconds": round(time.perf_counter() - started, 1),
            **asked,
        }

    return once(path, name, seed, asked, work)


def cosines_of(history: Sequence[dict[str, Any]]) -> dict[str, float]:
    """Averages, over a run's log, the cosine between the gradients of each pair of tasks."""
    found: dict[str, list[float]] = {}
    for line in history:
        for task, others in line.get("cosines", {}).items():
            for other, cosine in others.items():
                found.setdefault(f"{task} {other}", []).append(cosine)
    return {pair: mean(values) for pair, values in found.items()}
