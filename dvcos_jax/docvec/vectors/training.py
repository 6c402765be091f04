"""Trains the n-gram vectors: picks the solver's settings, runs it, and keeps its checkpoints."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

import numpy as np
from scipy import sparse

from dvcos_jax.common.allocator import return_freed_memory
from dvcos_jax.common.forks import refuse_forked_jax
from dvcos_jax.common.progress import epoch_bar, say
from dvcos_jax.docvec.backends import Backend, choose_backend
from dvcos_jax.docvec.host.noise import noise_to_stored
from dvcos_jax.docvec.host.terms import Terms
from dvcos_jax.docvec.solvers.protocol import NO_BATCHES, Reached, SolverSettings, Trained
from dvcos_jax.docvec.solvers.running import require_room, solver_named
from dvcos_jax.docvec.vectors.embedding import Embedding
from dvcos_jax.docvec.vectors.epochs import Callback, Watcher, watcher
from dvcos_jax.docvec.vectors.resuming import Keeper
from dvcos_jax.docvec.vectors.training_set import TrainingSet
from dvcos_jax.docvec.vectors.unfinished import Checkpointing
from dvcos_jax.settings.declaring import declared
from dvcos_jax.settings.vectors import VectorSettings


def objective_of(settings: VectorSettings) -> Terms:
    """Returns the objective that the settings name. A user's own function is checked first."""
    if callable(settings.objective):
        from dvcos_jax.docvec.similarity import Similarity  # This imports JAX.

        similarity = Similarity.of(settings.objective, int(settings.dimensions))
        return Terms(spherical=False, similarity=similarity)
    return Terms.named(settings.objective, alpha=settings.alpha, l2=settings.l2)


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
    refuse_forked_jax()
    watch = watcher(callback, training.places)
    counts = training.counts
    # sgd runs on one device, whatever other processes there are.
    backend = choose_backend(
        settings.backend, own_score=callable(settings.objective), alone=settings.solver == "sgd"
    )
    given = _given_to_the_solver(settings, seed)
    defaults = solver_named(settings.solver).defaults(counts, given, backend)
    automatic = defaults.keys() - given.keys()
    keeper = Keeper(checkpointing, training, SolverSettings(**defaults | given), automatic)

    return_freed_memory()
    require_room(counts, keeper.settings, backend)
    texts, ngrams = counts.shape
    how = _describe(keeper.settings, backend)
    say(f"Vectors: {texts:,} distinct texts, {ngrams:,} n-grams, {how}", settings.verbose)
    with keeper.claimed():
        trained, losses = _run_epochs(counts, keeper, backend, settings.verbose, watch)

    embedding = Embedding(
        columns=training.columns,
        weights=training.weights,
        ngrams=trained.ngrams,
        start=trained.start,
        noise=noise_to_stored(trained.noise),
        settings=keeper.settings.to_stored(),
        losses=losses,
        similarity=keeper.settings.objective.similarity,
    )
    return embedding, embedding.embed_weighted(counts, settings.backend)[training.places]


def _given_to_the_solver(settings: VectorSettings, seed: int) -> dict[str, Any]:
    """Returns the fields of `SolverSettings`, less those that the solver is to choose."""
    sampled_noise = settings.noise == "sampled"
    if settings.noise == "auto":
        sampled_noise = settings.objective != "cosine"
    given = {"objective": objective_of(settings), "sampled_noise": sampled_noise, "seed": seed}
    # Every other field is the user's setting of the same name, as a plain Python value.
    for field in fields(SolverSettings):
        if field.name in declared(settings) and field.name not in given:
            value = getattr(settings, field.name)
            plain_type: Any = field.type if field.type in (bool, int, float) else lambda same: same
            if value != "auto":
                given[field.name] = plain_type(value)
    return given


def _describe(settings: SolverSettings, backend: Backend) -> str:
    if settings.solver == "sgd":
        how = "pair by pair on the cpu"
        if settings.batch_size != NO_BATCHES:
            how = f"in batches of {settings.batch_size:,} on {backend.device.device_kind}"
        return f"sgd at rate {settings.learning_rate:.3g}, {how}"
    if backend.name == "xla":
        from dvcos_jax.common import devices

        return f"xla back end on {devices.describe(backend.devices)}"
    return f"{backend.name} back end"


def _run_epochs(
    counts: sparse.csr_array, keeper: Keeper, backend: Backend, verbose: bool, watch: Watcher
) -> tuple[Trained, list[float]]:
    """Runs the epochs that are left, and returns the loss of every epoch too."""
    settings = keeper.settings
    resumed = keeper.restore()
    losses = []
    if resumed:
        losses = resumed.losses[-resumed.epochs :]
        say(f"Resuming after epoch {len(losses)} of {settings.epochs}", verbose)
    has_ngrams = np.diff(counts.indptr)[:, None] > 0
    with epoch_bar(len(losses), settings.epochs, verbose) as advance:

        def on_epoch(reached: Reached, vectors: Callable[[], np.ndarray]) -> None:
            losses.append(reached.losses[-1])
            keeper.save_if_due(reached)
            advance(losses[-1])
            watch(reached.epochs, losses[-1], lambda: has_ngrams * vectors())

        trained, _ = solver_named(settings.solver).train(
            counts, settings, backend, on_epoch, resumed
        )
    return trained, losses
