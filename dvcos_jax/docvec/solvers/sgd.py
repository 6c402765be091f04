"""The paper's solver: stochastic gradient descent on (document, n-gram) pairs."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Protocol

import jax
import numpy as np
from scipy import sparse

from dvcos_jax.docvec.backends import Backend
from dvcos_jax.docvec.backends.row_stream import RowStream
from dvcos_jax.docvec.host import noise
from dvcos_jax.docvec.objectives import Objective
from dvcos_jax.docvec.solvers import alternating
from dvcos_jax.docvec.solvers.protocol import (
    NO_BATCHES,
    OnEpoch,
    Reached,
    SolverSettings,
    Trained,
    diverged,
    typical,
    warn_of_no_fit,
)
from dvcos_jax.docvec.solvers.sgd_batches import BatchRun
from dvcos_jax.docvec.solvers.sgd_kernel import KernelRun

_NEGATIVES, _PAIRS_IN_A_RUN = 5.0, 10_000_000
_FEWEST_STEPS, _CACHED_NUMBERS = 64, 1 << 17  # in an epoch, and in a batch

# A new text's vector minimises the same loss, with the negatives in expectation and not drawn.
embed = alternating.embed


class Run(Protocol):
    """The two tables of a run, with one way of stepping through the pairs."""

    def epoch(self, number: int, rate: float) -> float:
        """Trains for an epoch, and returns the pairs' mean loss, each taken before its step."""

    def state(self) -> Iterable[np.ndarray]:
        """Returns the documents' rows and then the n-grams', in pieces."""

    def documents(self) -> np.ndarray:
        """Returns a copy of the documents' vectors."""

    def stored_ngrams(self) -> np.ndarray:
        """Returns the n-grams' table as `Trained` holds it."""


def defaults(
    counts: sparse.csr_array, given: Mapping[str, Any], backend: Backend
) -> dict[str, Any]:
    """Chooses the settings left at "auto". The constants were chosen on validation splits."""
    pairs = float(counts.data.sum(dtype=np.float64))
    at_start, at_one = _rate_limits(Objective._of(given["objective"]), given["dimensions"])
    return {
        "epochs": int(np.clip(round(_PAIRS_IN_A_RUN / pairs), 6, 50)),
        "learning_rate": float(f"{min(at_start, at_one):.2g}"),
        "annealing": at_one < at_start,  # a cosine's steps shrink by themselves
        "negatives": _NEGATIVES,
        "batch_size": NO_BATCHES if backend.name == "cpu" else _batch_size(pairs, given),
    }


def train(
    counts: sparse.csr_array,
    settings: SolverSettings,
    backend: Backend,
    on_epoch: OnEpoch,
    resumed: Reached | None = None,
) -> tuple[Trained, np.ndarray]:
    """Trains both tables on shuffled pairs, as `Solver.train` describes."""
    weights = np.bincount(counts.indices, counts.data, counts.shape[1]) ** settings.noise_exponent
    run = _run(counts, weights, settings, backend, resumed)
    losses = resumed.losses.copy() if resumed else []
    for done in range(len(losses), settings.epochs):
        rate = settings.learning_rate * (1 - settings.annealing * done / settings.epochs)
        loss = run.epoch(done, rate)
        if not math.isfinite(loss):
            raise diverged(f"the loss is {loss} in epoch {done + 1}", settings)
        losses.append(loss)
        on_epoch(Reached(losses, done + 1, run.state), run.documents)
    warn_of_no_fit(losses[-1], settings, "Change `learning_rate`, or raise `epochs`")

    table, vectors = run.stored_ngrams(), run.documents()
    del run
    project = jax.vmap(Objective._of(settings.objective).project)
    start = typical(np.asarray(project(jax.numpy.asarray(vectors))))
    chances = weights / weights.sum()
    if settings.sampled_noise:
        rng = np.random.default_rng([settings.seed, 1])
        return Trained(table, noise.stored_sample(table, chances, rng), start), vectors
    return Trained(table, noise.table_moments(table, chances), start), vectors


def random_rows(rows: int, dimensions: int, rng: np.random.Generator) -> np.ndarray:
    """Draws uniformly within 0.5 / dimensions of zero: the paper's 0.001, at its 500 dimensions."""
    table = rng.random((rows, dimensions), np.float32)
    table -= 0.5
    table /= dimensions
    return table


def _run(
    counts: sparse.csr_array,
    weights: np.ndarray,
    settings: SolverSettings,
    backend: Backend,
    resumed: Reached | None,
) -> Run:
    """Sets up a run. A resumed one keeps its `batch_size`, and with it its order of pairs."""
    rng = np.random.default_rng(settings.seed)
    start: Callable[[int], np.ndarray]
    if resumed:
        start = RowStream(resumed.state()).take
    else:
        start = partial(random_rows, dimensions=settings.dimensions, rng=rng)
    if settings.batch_size == NO_BATCHES:
        return KernelRun(counts, weights, settings, start)
    return BatchRun(counts, weights, settings, start, backend.device)


def _batch_size(pairs: float, given: Mapping[str, Any]) -> int:
    """A CPU wants a batch's rows in its cache, and an accelerator wants few launches."""
    largest = 1024
    if jax.default_backend() == "cpu":
        rows = 2 + given.get("negatives", _NEGATIVES)
        largest = min(128, _CACHED_NUMBERS / given["dimensions"] / rows)
    return 1 << int(math.log2(max(min(largest, pairs / _FEWEST_STEPS), 1)))


def _rate_limits(objective: Objective, dimensions: int) -> tuple[float, float]:
    """Returns the highest safe rates for the starting vectors, and for vectors of length 1.

    A cosine is steepest at the short starting vectors. One long step there leaves a vector so long
    that it hardly turns again. A dot product grows steeper with its vectors, and can explode.
    """
    start = random_rows(32, dimensions, np.random.default_rng(0))
    slopes = jax.jit(jax.vmap(jax.grad(objective.score)))
    at_start, at_one = (
        max(float(np.linalg.norm(slopes(*np.split(rows, 2)), axis=1).mean()), 1e-6)
        for rows in (start, start / np.linalg.norm(start, axis=1, keepdims=True))
    )
    return 6 / at_start**2, 0.1 / at_one
