"""Turns the steps' figures into the records of `metrics.jsonl`."""

import math
import time
from itertools import combinations
from typing import Any

import jax
import numpy as np

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.multitask.steps import Info


class Journal:
    """Collects each step's figures, and averages them into a record on request.

    The figures stay on the device until a record needs them, so that no step waits for one. A
    resumed run counts its tokens and seconds on from the last record of `history`.
    """

    def __init__(self, names: list[str], history: list[dict[str, Any]]) -> None:
        last = history[-1] if history else {}
        self._names = names
        self._tokens = last.get("tokens", 0)
        self._started = time.monotonic() - last.get("seconds", 0)
        self._pending: list[Info] = []

    def note(self, info: Info, tokens: int) -> None:
        self._pending.append(info)
        self._tokens += tokens

    def record(self, step: int, epoch: int, rate: float) -> dict[str, Any]:
        """Returns the means since the last record, or raises an error if the run has diverged."""
        infos = jax.device_get(self._pending)
        self._pending = []
        losses = {}
        for task, name in enumerate(self._names):
            task_losses = [info.losses[task] for info in infos if task in info.losses]
            if task_losses:
                losses[name] = float(np.mean(task_losses))
        norm = float(np.mean([info.norm for info in infos]))
        if not all(map(math.isfinite, [norm, *losses.values()])):
            raise DvcosError(
                f"Training diverged by step {step:,}: a loss or its gradient is not a number. "
                f"Lower `learning_rate` and `head_learning_rate`, or set `clip`."
            )
        record = {
            "step": step,
            "epoch": epoch,
            "seconds": round(time.monotonic() - self._started, 1),
            "tokens": self._tokens,
            "rate": rate,
            "losses": losses,
            "gradient_norm": norm,
        }
        if statistics := [info.statistics for info in infos if info.statistics]:
            norms, cosines, weights = (np.mean(a, axis=0) for a in zip(*statistics, strict=True))
            record |= self.conflict(norms, cosines)
            record["weights"] = dict(zip(self._names, weights.tolist(), strict=True))
        return record

    def conflict(self, norms: Any, cosines: Any) -> dict[str, Any]:
        """Returns the norms and cosines of the tasks' gradients as part of a record, by name."""
        names = self._names
        pairs: dict[str, dict[str, float]] = {}
        for i, j in combinations(range(len(names)), 2):
            pairs.setdefault(names[i], {})[names[j]] = float(cosines[i, j])
        return {"norms": dict(zip(names, norms.tolist(), strict=True)), "cosines": pairs}
