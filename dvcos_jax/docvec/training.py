"""Trains the n-gram vectors: chooses the back end and the settings, and runs the solver."""

from dataclasses import fields
from typing import Any

import numpy as np
from scipy import sparse

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.progress import epoch_bar, say
from dvcos_jax.docvec.backends import choose_backend
from dvcos_jax.docvec.backends.base import Backend
from dvcos_jax.docvec.callback import Callback, Epoch
from dvcos_jax.docvec.checkpoints import cut_into_parts, open_solver_run
from dvcos_jax.docvec.model import Embedding
from dvcos_jax.docvec.noise import round_to_bytes
from dvcos_jax.docvec.objective_spec import ObjectiveSpec, Similarity
from dvcos_jax.docvec.solvers.base import EpochEnd, SolverSettings, Trained, import_solver
from dvcos_jax.docvec.training_set import TrainingSet
from dvcos_jax.runtime.checkpoints import Checkpointer, Checkpointing, Snapshot
from dvcos_jax.runtime.process import return_freed_memory
from dvcos_jax.runtime.resources import require_memory
from dvcos_jax.settings.estimators import DIMENSIONS, VectorSettings
from dvcos_jax.settings.fields import declared

_MANY_NUMBERS = 1 << 24


def train_vectors(
    training: TrainingSet,
    settings: VectorSettings,
    seed: int,
    callback: Callback | None,
    checkpointing: Checkpointing,
) -> tuple[Embedding, np.ndarray]:
    """Trains or resumes, and returns the embedding with a vector for each training text.

    Those vectors are found anew against the finished n-grams, just as a new text's will be.
    """
    if not (callback is None or callable(callback)):
        raise DvcosError(
            f"`callback` must be a function that takes an epoch, not {callback!r:.40}."
        )
    counts, verbose = training.counts, settings.verbose
    # sgd runs on one device, whatever other processes there are.
    backend = choose_backend(
        settings.backend, own_score=callable(settings.objective), alone=settings.solver == "sgd"
    )
    solver = import_solver(settings.solver)
    chosen = _chosen_settings(settings, seed)
    defaults = solver.choose_defaults(counts, chosen, backend)
    planned, automatic = SolverSettings(**defaults | chosen), defaults.keys() - chosen.keys()

    with open_solver_run(checkpointing, training, planned, automatic) as (checkpointer, run):
        _require_room(counts, run, backend)
        texts, ngrams = counts.shape
        how = solver.describe(run, backend)
        say(f"Vectors: {texts:,} distinct texts, {ngrams:,} n-grams, {how}", verbose)
        trained, losses = _run_epochs(training, run, backend, checkpointer, callback, verbose)

    embedding = Embedding(
        columns=training.columns,
        weights=training.weights,
        ngrams=round_to_bytes(trained.ngrams) if _suits_bytes(trained, run) else trained.ngrams,
        start=trained.start,
        noise=trained.noise,
        settings=run.to_stored(),
        losses=losses,
        similarity=run.objective.similarity,
    )
    return embedding, embedding.embed_weighted(counts, settings.backend)[training.places]


def objective_of(settings: VectorSettings) -> ObjectiveSpec:
    """Returns the objective that the settings name. A user's own function is checked first."""
    if callable(settings.objective):
        dimensions = DIMENSIONS if settings.dimensions == "auto" else int(settings.dimensions)
        similarity = Similarity.of(settings.objective, dimensions)
        return ObjectiveSpec(spherical=False, similarity=similarity)
    return ObjectiveSpec.named(
        settings.objective, alpha=float(settings.alpha), l2=float(settings.l2)
    )


def _run_epochs(
    training: TrainingSet,
    settings: SolverSettings,
    backend: Backend,
    checkpointer: Checkpointer,
    callback: Callback | None,
    verbose: bool,
) -> tuple[Trained, list[float]]:
    """Runs the epochs that are left, and returns the loss of every epoch too."""
    losses = []
    if resumed := checkpointer.read():
        losses = resumed.history[-resumed.step :]
        say(f"Resuming after epoch {resumed.step} of {settings.epochs}", verbose)
    has_ngrams = np.diff(training.counts.indptr)[:, None] > 0

    with epoch_bar(len(losses), settings.epochs, verbose) as advance:

        def on_epoch(end: EpochEnd) -> None:
            losses.append(end.losses[-1])
            if checkpointer.is_due():  # Every process takes the state, since each holds a part.
                parts = cut_into_parts(end.state(), settings.dimensions)
                checkpointer.write(Snapshot(end.number, parts, end.losses))
            advance(losses[-1])
            if callback is not None:
                vectors = (has_ngrams * end.vectors())[training.places]
                callback(Epoch(end.number, losses[-1], vectors))

        solver = import_solver(settings.solver)
        trained, _ = solver.train(training.counts, settings, backend, on_epoch, resumed)
    return trained, losses


def _suits_bytes(trained: Trained, settings: SolverSettings) -> bool:
    """Whether the table is large, and has unit rows whose numbers are seldom past a half."""
    is_default = settings.objective.spherical and settings.solver == "alternating"
    return is_default and 64 <= settings.dimensions <= 256 and trained.ngrams.size > _MANY_NUMBERS


def _chosen_settings(settings: VectorSettings, seed: int) -> dict[str, Any]:
    """Returns the fields of `SolverSettings`, less those that the user left to the solver."""
    sampled_noise = settings.noise == "sampled"
    if settings.noise == "auto":
        sampled_noise = settings.objective != "cosine"
    chosen = {"objective": objective_of(settings), "sampled_noise": sampled_noise, "seed": seed}
    # Every other field is the user's setting of the same name, as a plain Python value.
    for field in fields(SolverSettings):
        if field.name in declared(settings) and field.name not in chosen:
            value = getattr(settings, field.name)
            plain_type: Any = field.type if field.type in (bool, int, float) else lambda same: same
            if value != "auto":
                chosen[field.name] = plain_type(value)
    return chosen


def _require_room(counts: sparse.csr_array, settings: SolverSettings, backend: Backend) -> None:
    """Refuses a run that will not fit beside its counts."""
    return_freed_memory()
    purpose = f"Training {sum(counts.shape):,} vectors of {settings.dimensions:,} dimensions"
    remedy = "Lower `dimensions`, `max_ngram` or `max_vocabulary`."
    in_memory, on_device = import_solver(settings.solver).estimate_memory(counts, settings, backend)
    if on_device and backend.device.platform == "cpu":  # Such devices share the process's memory.
        own_process = backend.device.process_index
        in_memory += on_device * sum(d.process_index == own_process for d in backend.devices)
    require_memory(in_memory, purpose, remedy)
    if on_device:
        from dvcos_jax.runtime.devices import require_device_memory  # This imports JAX.

        require_device_memory(backend.device, on_device, purpose, remedy)
