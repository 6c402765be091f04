"""Runs a solver: to train an `Embedding`, or on new texts."""

from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np
from scipy import sparse

from dvcos_jax.common.memory import require_memory
from dvcos_jax.common.progress import epoch_bar, say
from dvcos_jax.docvec import alternating, sgd
from dvcos_jax.docvec.backends import choose_backend
from dvcos_jax.docvec.embedding import Embedding, weigh
from dvcos_jax.docvec.noise import Moments, Sample
from dvcos_jax.docvec.objectives import Objective
from dvcos_jax.docvec.solver import OnEpoch, Settings, Solver, Trained
from dvcos_jax.text.columns import take_columns

SOLVERS: Mapping[str, Solver] = {"alternating": alternating, "sgd": sgd}


def fit_embedding(
    counts: sparse.csr_array,
    columns: np.ndarray,
    weights: np.ndarray,
    given: Mapping[str, Any],
    backend: str,
    verbose: bool,
    watch: OnEpoch,
) -> Embedding:
    """Trains on the given columns of `counts`, whose rows are distinct texts.

    `given` has the fields of `Settings`, less those that the solver is to choose.
    """
    solver, objective = SOLVERS[given["solver"]], given["objective"]
    weighted = weigh(take_columns(counts, columns), weights, given["solver"])
    del counts
    settings = Settings(**solver.defaults(weighted, given) | dict(given))
    chosen = choose_backend(backend, objective.similarity is not None)
    # A row takes 4 bytes a dimension, 4 for momentum or a copy, and 2 in the table.
    require_memory(
        10 * settings.dimensions * sum(weighted.shape)
        + 16 * (weighted.nnz + (solver is sgd) * weighted.data.sum(dtype=np.float64)),
        f"Training {sum(weighted.shape):,} vectors of {settings.dimensions:,} dimensions",
        "Lower `dimensions` or `max_ngram`, or raise `min_documents`.",
    )
    how = (
        f"sgd at rate {settings.learning_rate:.3g}" if solver is sgd else f"{chosen.name} back end"
    )
    say(f"Vectors: {weighted.shape[0]:,} distinct texts, {len(columns):,} n-grams, {how}", verbose)
    losses: list[float] = []
    known = np.diff(weighted.indptr)[:, None] > 0
    with epoch_bar(settings.epochs, verbose) as advance:

        def on_epoch(loss: float, vectors: Callable[[], np.ndarray]) -> None:
            losses.append(loss)
            advance(loss)
            watch(loss, lambda: known * vectors())

        trained, _ = solver.train(weighted, settings, chosen, on_epoch)
    noise = {name: np.asarray(array) for name, array in trained.noise._asdict().items()}
    plain = {field.name: getattr(settings, field.name) for field in fields(settings)}
    plain["objective"] = {name: getattr(objective, name) for name in ("spherical", "scale", "l2")}
    return Embedding(
        columns, weights, trained.ngrams, trained.start, noise, plain, losses, objective.similarity
    )


def embed(weighted: sparse.csr_array, model: Embedding, backend: str) -> np.ndarray:
    objective = Objective(**model.settings["objective"], similarity=model.similarity)
    settings = replace(Settings(**model.settings), objective=objective)
    noise = Sample(**model.noise) if settings.sampled_noise else Moments(**model.noise)
    trained = Trained(model.ngrams, noise, model.start)
    chosen = choose_backend(backend, model.similarity is not None)
    return SOLVERS[settings.solver].embed(weighted, trained, settings, chosen)
