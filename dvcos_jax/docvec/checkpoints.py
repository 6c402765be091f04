"""The identity of a run of document vectors, and the search for its checkpoints.

Several runs may share a model's folder, each as `vectors-HASH`. A run is found by its identity.
That holds nothing which depends on the device or on rounding, so any machine finds it.
"""

import warnings
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import repeat, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from dvcos_jax.common.errors import RestartWarning
from dvcos_jax.common.files import as_path
from dvcos_jax.common.model_folder import UNFINISHED, VECTORS
from dvcos_jax.docvec.backends.base import RowStream
from dvcos_jax.docvec.objective_spec import scores_agree
from dvcos_jax.docvec.solvers.base import SolverSettings
from dvcos_jax.docvec.training_set import TrainingSet
from dvcos_jax.migrations.docvec import format_1_checksums
from dvcos_jax.runtime import checkpoints, process
from dvcos_jax.runtime.checkpoints import Checkpointer, Checkpointing, Identity
from dvcos_jax.text.tokenizer import Folding

_NOTES = ("stage", "automatic", "selection")  # are recorded with an identity, but are no part of it


@contextmanager
def open_solver_run(
    checkpointing: Checkpointing,
    training: TrainingSet,
    settings: SolverSettings,
    automatic: Collection[str],
) -> Iterator[tuple[Checkpointer, SolverSettings]]:
    """Opens the run's checkpoints, and gives the settings that it must go on with.

    `automatic` names the settings that the solver chose. They may depend on the device, so a
    resumed run keeps its earlier choices.
    """
    found = _find_run(checkpointing, training, settings, automatic) if process.is_first() else None
    name, chosen = process.broadcast(found)
    settings = replace(settings, **chosen)
    notes = {"stage": checkpointing.stage, "automatic": sorted(automatic)}
    identity = _identify(training, settings) | notes | {"selection": training.selection}
    with checkpoints.open_run(checkpointing, name, identity, ignore=_NOTES) as checkpointer:
        yield checkpointer, settings


def cut_into_parts(rows: Iterable[np.ndarray], dimensions: int) -> Iterator[np.ndarray]:
    """Joins and cuts a solver's pieces of rows, so that each fills one part of a checkpoint."""
    rows_in_a_part = checkpoints.PART_BYTES // 4 // dimensions + 1
    return takewhile(len, map(RowStream(rows).take, repeat(rows_in_a_part)))


def choose_folding(checkpointing: Checkpointing) -> Folding:
    """Returns the rules for tokens. A run that began with earlier ones finishes with them."""
    runs = _unfinished_runs(checkpointing).values() if process.is_first() else ()
    begun = [run["tokens"] if run else Folding.LOWER_CASE for run in runs]
    return Folding(process.broadcast(int(min(begun, default=max(Folding)))))


def earlier_selections(checkpointing: Checkpointing) -> dict[str, str]:
    """Returns the n-grams that each unfinished run selected; see `training_set._select`."""
    runs = _unfinished_runs(checkpointing).values() if process.is_first() else ()
    pairs = (pair for run in runs for pair in run.get("selection", {}).items())
    return dict(process.broadcast(dict(pairs)))


def _identify(training: TrainingSet, settings: SolverSettings) -> dict[str, Any]:
    """Returns a run's identity. The keys are saved, and a message shows those that differ."""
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
        **settings.changed_options(),
    }


def _find_run(
    checkpointing: Checkpointing,
    training: TrainingSet,
    settings: SolverSettings,
    automatic: Collection[str],
) -> tuple[str, dict[str, Any]]:
    """Returns the name of this run's folder, and the earlier choices that it must keep."""
    own = _identify(training, settings)
    others: dict[Path, list[str]] = {}
    for folder, earlier in _unfinished_runs(checkpointing).items():
        if earlier:
            chosen = {name: earlier[name] for name in earlier["automatic"] if name in automatic}
            if not (differences := _compare(earlier, own | chosen)):
                return folder.name, chosen
            if earlier["stage"] == checkpointing.stage:
                others[folder] = differences
            continue
        for checksum, chosen in format_1_checksums(settings, training.counts, automatic):
            if folder.name == _name_run(checksum):
                return folder.name, chosen
        if checkpointing.stage is None:
            others[folder] = ["texts, labels or settings"]
    if others:
        nearest = min(others, key=lambda folder: len(others[folder]))
        _warn_of_restart(nearest, others[nearest], training.folding)
    return _name_run(zlib.crc32(repr(own).encode())), {}


def _unfinished_runs(checkpointing: Checkpointing) -> dict[Path, Identity]:
    """Returns each run that has a checkpoint, with its identity. Format 1 recorded none."""
    if checkpointing.folder is None:
        return {}
    steps = (as_path(checkpointing.folder) / UNFINISHED).glob(f"{VECTORS}*/step-*")
    runs = {run: checkpoints.read_identity(run) for run in sorted({s.parent for s in steps})}
    needed = {"tokens", "stage", "automatic"}
    return {run: found if found.keys() >= needed else {} for run, found in runs.items()}


def _compare(earlier: Identity, own: Identity) -> list[str]:
    """Names what two runs differ in. A user's function is known by its scores, to a tolerance."""
    same_function = scores_agree(own["own objective"], earlier.get("own objective", []))
    ignored = (*_NOTES, "own objective") if same_function else _NOTES
    return checkpoints.differences(earlier, own, ignored)


def _name_run(checksum: int) -> str:
    return f"{VECTORS}{checksum:08x}"


def _warn_of_restart(folder: Path, differences: list[str], folding: Folding) -> None:
    message = (
        f"The unfinished run in {folder} differs in its {', '.join(differences)}, so it cannot "
        f"resume and training starts anew. To resume it, repeat that run."
    )
    if folding == Folding.LOWER_CASE:
        message += f" Until {folder.parent} is removed, runs here keep format 1's tokens."
    warnings.warn(message, RestartWarning, stacklevel=2)
