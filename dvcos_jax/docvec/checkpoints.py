"""Checkpoints of a solver, from which a run that was cut off goes on to the same vectors.

A run is found by its description (see `unfinished`). That holds nothing which depends on the device
or on how a processor rounds, so any machine finds it. A run of format 1 is found by its hash.
"""

import json
import warnings
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from itertools import repeat, takewhile
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from dvcos_jax.common import model_folder
from dvcos_jax.common.errors import RestartWarning
from dvcos_jax.common.files import as_path, replacing
from dvcos_jax.docvec.backends.base import RowStream
from dvcos_jax.docvec.solvers.base import Reached, SolverSettings
from dvcos_jax.docvec.training_set import TrainingSet
from dvcos_jax.runtime import checkpoints, process
from dvcos_jax.text.tokenizer import Folding

# FROM docvec.vectors.unfinished: The unfinished runs of document vectors in a model's folder.
#
# Each run has a folder `vectors-HASH` of checkpoints, and a file `vectors-HASH.json` that
# describes
# it. A run of format 1 has no description.

Description = dict[str, Any]


class Checkpointing(checkpoints.Checkpointing):
    def folding(self) -> Folding:
        return choose_folding(self)


def choose_folding(checkpointing: checkpoints.Checkpointing) -> Folding:
    """Returns the rules for tokens. A run that began with earlier ones finishes with them."""
    runs = _runs(checkpointing).values() if process.is_first() else ()
    begun = [Folding.LOWER_CASE if run is None else run["tokens"] for run in runs]
    return Folding(process.from_first(int(min(begun, default=max(Folding)))))


def _runs(checkpointing: checkpoints.Checkpointing) -> dict[Path, Description | None]:
    if checkpointing.folder is None:
        return {}
    unfinished = as_path(checkpointing.folder) / model_folder.UNFINISHED
    steps = unfinished.glob(f"{model_folder.VECTORS}*/step-*")
    return {run: _read_description(run) for run in sorted({step.parent for step in steps})}


def _read_description(run: Path) -> Description | None:
    with suppress(OSError, ValueError, TypeError):
        description = dict(json.loads(run.with_suffix(".json").read_bytes()))
        if description.keys() >= {"tokens", "stage", "automatic"}:
            return description
    return None


# FROM docvec.vectors.resuming:

_KEEP = 2
_AUTOMATIC_BATCH_SIZES = [1 << power for power in range(11)]


class Keeper:
    """Finds a run's checkpoints and writes new ones.

    `automatic` names the settings that the solver chose. A resumed run keeps its earlier choices,
    so the solver must take its settings from the keeper's `settings`.
    """

    def __init__(
        self,
        checkpointing: checkpoints.Checkpointing,
        training: TrainingSet,
        settings: SolverSettings,
        automatic: Collection[str],
    ) -> None:
        self.settings = settings
        self._checkpointing = checkpointing
        self._training = training
        self._automatic = sorted(automatic)
        self._saved = monotonic()
        self._folder: Path | None = None
        if process.several():
            process.require_same(self._describe())
        if checkpointing.folder is not None:
            name, chosen = process.from_first(self._find() if process.is_first() else None)
            self.settings = replace(settings, **chosen)
            self._folder = as_path(checkpointing.folder) / model_folder.UNFINISHED / name

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Refuses to go on if the very same run is training in this folder now."""
        folder = self._folder if process.is_first() else None
        with model_folder.claimed(folder.parents[1], folder.name) if folder else nullcontext():
            yield

    def restore(self) -> Reached | None:
        """Reads the last whole checkpoint of this run, if there is one."""
        if self._folder is None or not process.from_first(self._folder.is_dir()):
            return None

        with process.mirrored(self._folder) as folder:
            if (found := checkpoints.latest(folder)) is None:
                return None
            arrays = iter(list(found.arrays)) if process.several() else found.arrays
        self._write_description()
        return Reached(found.history, found.step, lambda: arrays)

    def save_if_due(self, reached: Reached) -> None:
        """Writes a checkpoint if it is time. Every process must call, since each holds a part."""
        due = monotonic() - self._saved >= 60 * self._checkpointing.minutes
        if self._folder is None or not process.from_first(due):
            return

        rows = RowStream(reached.state())
        rows_in_a_part = checkpoints.PART_BYTES // 4 // self.settings.dimensions + 1
        parts = takewhile(len, map(rows.take, repeat(rows_in_a_part)))
        self._write_description()
        if process.is_first():
            snapshot = checkpoints.Snapshot(reached.epochs, parts, reached.losses)
            checkpoints.save(self._folder, snapshot, _KEEP)
        self._saved = monotonic()

    def _find(self) -> tuple[str, dict[str, Any]]:
        """Returns the name of this run's folder, and the earlier choices that it must keep."""
        own, runs = self._describe(), _runs(self._checkpointing)
        others: dict[Path, list[str]] = {}
        for folder, earlier in runs.items():
            if earlier is None:
                if (chosen := self._format_1_names().get(folder.name)) is not None:
                    return folder.name, chosen
                if self._checkpointing.stage is None:
                    others[folder] = ["texts, labels or settings"]
                continue
            chosen = {
                name: earlier[name] for name in earlier["automatic"] if name in self._automatic
            }
            if not (differences := _differences(own | chosen, earlier)):
                return folder.name, chosen
            if earlier["stage"] == self._checkpointing.stage:
                others[folder] = differences
        if others:
            self._warn_of_restart(*min(others.items(), key=lambda other: len(other[1])))
        return _name_by_hash(own), {}

    def _warn_of_restart(self, folder: Path, differences: list[str]) -> None:
        message = (
            f"The unfinished run in {folder} differs in its {', '.join(differences)}, so it cannot "
            f"resume and training starts anew. To resume it, repeat that run."
        )
        if self._training.folding == Folding.LOWER_CASE:
            message += f" Until {folder.parent} is removed, runs here keep format 1's tokens."
        warnings.warn(message, RestartWarning, stacklevel=2)

    def _describe(self) -> Description:
        """Describes this run. The keys are saved, and a message shows those that differ."""
        settings, training = self.settings, self._training
        objective = settings.objective
        return {
            "solver": settings.solver,
            "objective": [objective.spherical, float(objective.scale), float(objective.l2)],
            "own objective": list(objective.similarity.scores) if objective.similarity else [],
            "dimensions": settings.dimensions,
            "negatives": settings.negatives,
            "noise": "sampled" if settings.sampled_noise else "moments",
            "epochs": settings.epochs,
            "learning_rate": settings.learning_rate,
            "seed": settings.seed,
            "annealing": settings.annealing,
            "batch_size": settings.batch_size,
            "tokens": int(training.folding),
            "texts or n-grams": [*map(int, training.counts.shape), training.counts_checksum],
            "label weights": training.labels_checksum,
            **settings.later_settings(),
        }

    def _write_description(self) -> None:
        if self._folder is not None and process.is_first():
            more = {"stage": self._checkpointing.stage, "automatic": self._automatic}
            with replacing(self._folder.with_suffix(".json")) as staged:
                staged.write_text(json.dumps(self._describe() | more, indent=1) + "\n")

    def _format_1_names(self) -> dict[str, dict[str, Any]]:
        """Returns each name that format 1 could have given this run, with the choice behind it.

        Its hash took in sgd's automatic batch size, which depends on the device.
        """
        settings, counts = self.settings, self._training.counts
        if settings.later_settings():
            return {}
        objective = settings.objective
        sums = [zlib.crc32(array) for array in (counts.data, counts.indices, counts.indptr)]
        own = objective.similarity and [f"{score:.4g}" for score in objective.similarity.scores]
        identity = {
            "solver": settings.solver,
            "objective": [objective.spherical, objective.scale, objective.l2, own],
            "dimensions": settings.dimensions,
            "negatives": settings.negatives,
            "sampled_noise": settings.sampled_noise,
            "epochs": settings.epochs,
            "learning_rate": settings.learning_rate,
            "seed": settings.seed,
            "annealing": settings.annealing,
            "batch_size": settings.batch_size,
            "texts or labels": [*map(int, counts.shape), *sums],
        }
        sizes = _AUTOMATIC_BATCH_SIZES if "batch_size" in self._automatic else []
        choices: list[dict[str, Any]] = [{}, *({"batch_size": size} for size in sizes)]
        return {_name_by_hash(identity | choice): choice for choice in choices}


def _differences(own: Description, earlier: Description) -> list[str]:
    """Names what two runs differ in. A later setting is missing where it has its default."""
    names = [name for name in own | earlier if name not in ("stage", "automatic")]
    different = [name for name in names if earlier.get(name) != own.get(name)]
    # A function is known by its scores, whose last digits depend on the device.
    scores, earlier_scores = own["own objective"], earlier.get("own objective", [])
    if "own objective" in different and len(scores) == len(earlier_scores):
        tolerance = 1e-4 * np.abs(scores).max()
        if np.allclose(scores, earlier_scores, rtol=1e-3, atol=tolerance):
            different.remove("own objective")
    return different


def _name_by_hash(identity: dict[str, Any]) -> str:
    return f"{model_folder.VECTORS}{zlib.crc32(repr(identity).encode()):08x}"
