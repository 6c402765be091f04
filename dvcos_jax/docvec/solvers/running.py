"""The table of solvers, and what running any of them takes."""

from collections.abc import Mapping

import numpy as np
from scipy import sparse

from dvcos_jax.common import devices
from dvcos_jax.common.memory import require_memory
from dvcos_jax.docvec.backends import Backend, choose_backend
from dvcos_jax.docvec.solvers import alternating, sgd
from dvcos_jax.docvec.solvers.protocol import Solver, SolverSettings, Trained

SOLVERS: Mapping[str, Solver] = {"alternating": alternating, "sgd": sgd}


def embed(
    counts: sparse.csr_array, trained: Trained, settings: SolverSettings, backend_name: str
) -> np.ndarray:
    """Finds the vectors of new texts from their weighted counts, on this process's devices."""
    own_score = settings.objective.similarity is not None
    backend = choose_backend(backend_name, own_score, alone=True)
    return SOLVERS[settings.solver].embed(counts, trained, settings, backend)


def require_room(counts: sparse.csr_array, settings: SolverSettings, backend: Backend) -> None:
    """Refuses a run that will not fit beside its counts. docs/scale.md explains the sums."""
    texts, ngrams = counts.shape
    width = settings.dimensions
    if settings.solver == "sgd":
        pairs = counts.data.sum(dtype=np.float64)
        on_device = 6 * width * (texts + ngrams) + 12 * counts.nnz + 12 * pairs
        on_host = 4 * width * ngrams
    elif backend.name == "cpu":
        on_device = width * (14 * texts + 6 * ngrams) + 8 * counts.nnz
        on_host = 0
    else:
        shared = width * (8 * texts + 4 * ngrams) + 2 * 12 * counts.nnz
        on_device = shared / len(backend.devices) + 2 * width * max(texts, ngrams)
        on_host = 8 * counts.nnz + 8 * width * max(texts, ngrams)
    if backend.device.platform == "cpu":  # Such a device's memory is the host's.
        own_process = backend.device.process_index
        on_host += on_device * sum(d.process_index == own_process for d in backend.devices)
    purpose = f"Training {texts + ngrams:,} vectors of {width:,} dimensions"
    remedy = "Lower `dimensions`, `max_ngram` or `max_vocabulary`."
    require_memory(on_host, purpose, remedy)
    devices.require_device_memory(backend.device, on_device, purpose, remedy)
