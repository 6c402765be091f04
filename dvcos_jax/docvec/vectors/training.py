"""Runs a solver: to train an `Embedding`, or on new texts."""

from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np
from scipy import sparse

from dvcos_jax.common import devices
from dvcos_jax.common.allocator import return_freed_memory
from dvcos_jax.common.forks import refuse_forked_jax
from dvcos_jax.common.memory import require_memory
from dvcos_jax.common.progress import epoch_bar, say
from dvcos_jax.docvec.backends import Backend, choose_backend
from dvcos_jax.docvec.core.noise import Moments, Sample
from dvcos_jax.docvec.objectives import Objective
from dvcos_jax.docvec.solvers import alternating, sgd
from dvcos_jax.docvec.solvers.protocol import Reached, Solver, SolverSettings, Trained
from dvcos_jax.docvec.vectors.embedding import Embedding
from dvcos_jax.docvec.vectors.epochs import Watcher
from dvcos_jax.docvec.vectors.resuming import Keeper
from dvcos_jax.docvec.vectors.training_set import TrainingSet
from dvcos_jax.docvec.vectors.unfinished import Checkpointing

SOLVERS: Mapping[str, Solver] = {"alternating": alternating, "sgd": sgd}


def fit_embedding(
    training: TrainingSet,
    given: Mapping[str, Any],
    backend: str,
    verbose: bool,
    watch: Watcher,
    checkpointing: Checkpointing,
) -> Embedding:
    """`given` has the fields of `SolverSettings`, less those that the solver is to choose."""
    refuse_forked_jax()
    solver, objective = SOLVERS[given["solver"]], given["objective"]
    weighted, columns, weights = training.counts, training.columns, training.weights
    defaults = solver.defaults(weighted, given)
    automatic = defaults.keys() - given.keys()
    keeper = Keeper(checkpointing, training, SolverSettings(**defaults | dict(given)), automatic)
    settings = keeper.settings
    chosen = choose_backend(backend, objective.similarity is not None, alone=solver is sgd)
    return_freed_memory()
    _require_room(weighted, settings, chosen)
    how = f"{chosen.name} back end" + f" on {devices.describe(chosen.devices)}" * (
        chosen.name == "xla"
    )
    if solver is sgd:
        how = f"sgd at rate {settings.learning_rate:.3g} on {chosen.device.device_kind}"
    say(f"Vectors: {weighted.shape[0]:,} distinct texts, {len(columns):,} n-grams, {how}", verbose)

    with keeper.claimed():
        trained, losses = _train(weighted, keeper, chosen, verbose, watch)
    noise = {name: np.asarray(array) for name, array in trained.noise._asdict().items()}
    plain = {field.name: getattr(settings, field.name) for field in fields(settings)}
    plain["objective"] = {name: getattr(objective, name) for name in ("spherical", "scale", "l2")}
    return Embedding(
        columns, weights, trained.ngrams, trained.start, noise, plain, losses, objective.similarity
    )


def embed(weighted: sparse.csr_array, model: Embedding, backend: str) -> np.ndarray:
    objective = Objective(**model.settings["objective"], similarity=model.similarity)
    settings = replace(SolverSettings(**model.settings), objective=objective)
    noise = Sample(**model.noise) if settings.sampled_noise else Moments(**model.noise)
    trained = Trained(model.ngrams, noise, model.start)
    chosen = choose_backend(backend, model.similarity is not None, alone=True)
    return SOLVERS[settings.solver].embed(weighted, trained, settings, chosen)


def _train(
    counts: sparse.csr_array, keeper: Keeper, backend: Backend, verbose: bool, watch: Watcher
) -> tuple[Trained, list[float]]:
    """Runs the epochs that are left, and returns the loss of every epoch too."""
    settings, resumed = keeper.settings, keeper.restore()
    losses = resumed.losses[-resumed.epochs :] if resumed else []
    say(f"Resuming after epoch {len(losses)} of {settings.epochs}", verbose and bool(losses))
    known = np.diff(counts.indptr)[:, None] > 0
    with epoch_bar(len(losses), settings.epochs, verbose) as advance:

        def on_epoch(reached: Reached, vectors: Callable[[], np.ndarray]) -> None:
            losses.append(reached.losses[-1])
            keeper.save_if_due(reached)
            advance(losses[-1])
            watch(reached.epochs, losses[-1], lambda: known * vectors())

        trained, _ = SOLVERS[settings.solver].train(counts, settings, backend, on_epoch, resumed)
    return trained, losses


def _require_room(counts: sparse.csr_array, settings: SolverSettings, backend: Backend) -> None:
    """Beyond the counts themselves. docs/scale.md explains the sums."""
    (texts, ngrams), width = counts.shape, settings.dimensions
    purpose = f"Training {texts + ngrams:,} vectors of {width:,} dimensions"
    remedy = "Lower `dimensions`, `max_ngram` or `max_vocabulary`."
    if settings.solver == "sgd":
        pairs = counts.data.sum(dtype=np.float64)
        on_device = 6 * width * (texts + ngrams) + 12 * counts.nnz + 12 * pairs
        on_host = 4 * width * ngrams
    elif backend.name == "cpu":
        on_device, on_host = width * (14 * texts + 6 * ngrams) + 8 * counts.nnz, 0
    else:
        shared = width * (8 * texts + 4 * ngrams) + 2 * 12 * counts.nnz
        on_device = shared / len(backend.devices) + 2 * width * max(texts, ngrams)
        on_host = 8 * counts.nnz + 8 * width * max(texts, ngrams)
    if backend.device.platform == "cpu":
        on_host += on_device * sum(
            d.process_index == backend.device.process_index for d in backend.devices
        )
    require_memory(on_host, purpose, remedy)
    devices.require_device_memory(backend.device, on_device, purpose, remedy)
