"""The solvers by name, and what running any of them takes."""

from typing import Any

import numpy as np
from scipy import sparse

from dvcos_jax.docvec.backends import Backend, choose_backend
from dvcos_jax.docvec.solvers import alternating
from dvcos_jax.docvec.solvers.base import NO_BATCHES, Solver, SolverSettings, Trained
from dvcos_jax.runtime.resources import require_memory


def solver_named(name: str) -> Solver:
    if name == "alternating":
        return alternating
    from dvcos_jax.docvec.solvers import sgd  # This imports JAX.

    return sgd


def embed(
    counts: sparse.csr_array,
    trained: Trained,
    settings: SolverSettings,
    backend_name: str,
    placed: dict[Any, Any],
) -> np.ndarray:
    """Finds the vectors of new texts from their weighted counts, on this process's devices.

    `placed` keeps the devices' copies of the n-grams' table from one call to the next.
    """
    own_score = settings.objective.similarity is not None
    backend = choose_backend(backend_name, own_score, alone=True)
    where = backend.name, *backend.devices
    if where not in placed:
        placed[where] = backend.place(trained.ngrams)
    trained = trained._replace(ngrams=placed[where])
    return solver_named(settings.solver).embed(counts, trained, settings, backend)


def require_room(counts: sparse.csr_array, settings: SolverSettings, backend: Backend) -> None:
    """Refuses a run that will not fit beside its counts. docs/scale.md explains the sums."""
    texts, ngrams = counts.shape
    width = settings.dimensions
    purpose = f"Training {texts + ngrams:,} vectors of {width:,} dimensions"
    remedy = "Lower `dimensions`, `max_ngram` or `max_vocabulary`."
    if settings.solver != "sgd" and backend.name == "cpu":
        require_memory(width * (14 * texts + 6 * ngrams) + 8 * counts.nnz, purpose, remedy)
        return
    if settings.solver == "sgd" and settings.batch_size == NO_BATCHES:
        require_memory(width * (12 * texts + 6 * ngrams) + 8 * counts.nnz, purpose, remedy)
        return
    from dvcos_jax.runtime import devices  # This imports JAX.

    if settings.solver == "sgd":
        pairs = counts.data.sum(dtype=np.float64)
        on_device = 6 * width * (texts + ngrams) + 12 * counts.nnz + 12 * pairs
        on_host = 4 * width * ngrams
    else:
        shared = width * (8 * texts + 4 * ngrams) + 2 * 12 * counts.nnz
        on_device = shared / len(backend.devices) + 2 * width * max(texts, ngrams)
        on_host = 8 * counts.nnz + 8 * width * max(texts, ngrams)
    if backend.device.platform == "cpu":  # Such a device's memory is the host's.
        own_process = backend.device.process_index
        on_host += on_device * sum(d.process_index == own_process for d in backend.devices)
    require_memory(on_host, purpose, remedy)
    devices.require_device_memory(backend.device, on_device, purpose, remedy)
