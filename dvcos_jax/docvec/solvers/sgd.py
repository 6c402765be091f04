"""The paper's solver: stochastic gradient descent on (document, n-gram) pairs.

`BatchRun` takes its steps in JAX, and `KernelRun` in numba. The two have the same methods.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from dvcos_jax.docvec import noise
from dvcos_jax.docvec.backends.base import Backend, RowStream
from dvcos_jax.docvec.backends.cpu_sgd import PairBlock, Partition, descend, new_table
from dvcos_jax.docvec.core.pairs import Pairs, chunk_pairs
from dvcos_jax.docvec.core.steps import Tables, take_steps
from dvcos_jax.docvec.objectives import Objective, as_objective
from dvcos_jax.docvec.solvers.base import (
    NO_BATCHES,
    EpochEnd,
    SolverSettings,
    Trained,
    diverged_error,
    typical_vector,
    warn_of_no_fit,
)
from dvcos_jax.runtime.checkpoints import Snapshot
from dvcos_jax.runtime.resources import thread_map

_NEGATIVES, _PAIRS_IN_A_RUN = 5.0, 10_000_000
_FEWEST_STEPS, _CACHED_NUMBERS = 64, 1 << 17  # in an epoch, and in a batch
_ROWS_AT_ONCE = 1 << 14  # A table may fill half the memory, so it is never copied whole.
_take_steps_in_place = jax.jit(take_steps, donate_argnames="tables")


def train(
    counts: sparse.csr_array,
    settings: SolverSettings,
    backend: Backend,
    on_epoch: Callable[[EpochEnd], None],
    resumed: Snapshot | None = None,
) -> tuple[Trained, np.ndarray]:
    """Trains both tables on shuffled pairs, as `Solver.train` describes."""
    weights = np.bincount(counts.indices, counts.data, counts.shape[1]) ** settings.noise_exponent
    start_rows: Callable[[int], np.ndarray]
    if resumed:  # It keeps its `batch_size`, and with it its order of pairs.
        start_rows = RowStream(resumed.arrays).take
    else:
        rng = np.random.default_rng(settings.seed)
        start_rows = partial(random_rows, dimensions=settings.dimensions, rng=rng)
    run = (
        KernelRun(counts, weights, settings, start_rows)
        if settings.batch_size == NO_BATCHES
        else BatchRun(counts, weights, settings, start_rows, backend.device)
    )
    del start_rows  # which may hold a part of a checkpoint

    losses = resumed.history.copy() if resumed else []
    for done in range(len(losses), settings.epochs):
        rate = settings.learning_rate * (1 - settings.annealing * done / settings.epochs)
        loss = run.epoch(done, rate)
        if not math.isfinite(loss):
            raise diverged_error(f"the loss is {loss} in epoch {done + 1}", settings)
        losses.append(loss)
        on_epoch(EpochEnd(done + 1, losses, run.state, run.documents))
    warn_of_no_fit(losses[-1], settings, "Change `learning_rate`, or raise `epochs`")

    table, vectors = run.stored_ngrams(), run.documents()
    del run
    project = jax.vmap(as_objective(settings.objective).project)
    start = typical_vector(np.asarray(project(jnp.asarray(vectors))))
    chances = weights / weights.sum()
    if settings.sampled_noise:
        rng = np.random.default_rng([settings.seed, 1])
        return Trained(table, noise.stored_sample(table, chances, rng), start), vectors
    return Trained(table, noise.table_moments(table, chances), start), vectors


def choose_defaults(
    counts: sparse.csr_array, chosen: Mapping[str, Any], backend: Backend
) -> dict[str, Any]:
    """Chooses the settings left at "auto". The constants were chosen on validation splits."""
    pairs = float(counts.data.sum(dtype=np.float64))
    at_start, at_one = _rate_limits(as_objective(chosen["objective"]), chosen["dimensions"])
    return {
        "epochs": int(np.clip(round(_PAIRS_IN_A_RUN / pairs), 6, 50)),
        "learning_rate": float(f"{min(at_start, at_one):.2g}"),
        "annealing": at_one < at_start,  # a cosine's steps shrink by themselves
        "negatives": _NEGATIVES,
        "batch_size": NO_BATCHES if backend.name == "cpu" else _batch_size(pairs, chosen),
    }


def estimate_memory(
    counts: sparse.csr_array, settings: SolverSettings, backend: Backend
) -> tuple[float, float]:
    (texts, ngrams), width = counts.shape, settings.dimensions
    if settings.batch_size == NO_BATCHES:
        return width * (12 * texts + 6 * ngrams) + 8 * counts.nnz, 0
    pairs = counts.data.sum(dtype=np.float64)
    return 4 * width * ngrams, 6 * width * (texts + ngrams) + 12 * counts.nnz + 12 * pairs


def describe(settings: SolverSettings, backend: Backend) -> str:
    how = "pair by pair on the cpu"
    if settings.batch_size != NO_BATCHES:
        how = f"in batches of {settings.batch_size:,} on {backend.device.device_kind}"
    return f"sgd at rate {settings.learning_rate:.3g}, {how}"


def random_rows(rows: int, dimensions: int, rng: np.random.Generator) -> np.ndarray:
    """Draws uniformly within 0.5 / dimensions of zero: the paper's 0.001, at its 500 dimensions."""
    table = rng.random((rows, dimensions), np.float32)
    table -= 0.5
    table /= dimensions
    return table


class BatchRun:
    """The two tables on any device, for any objective. An epoch shuffles all the pairs together.

    A step adds up a mini-batch's updates, so the learning rate is the paper's at any batch size.
    """

    def __init__(
        self,
        counts: sparse.csr_array,
        noise: np.ndarray,
        settings: SolverSettings,
        start: Callable[[int], np.ndarray],
        device: Any,
    ) -> None:
        self._objective = as_objective(settings.objective)
        sizes = int(settings.negatives), settings.batch_size
        self._pairs = Pairs(counts, noise, *sizes, settings.seed, device, chunk_pairs(device))
        self._tables = Tables(*(jax.device_put(start(rows), device) for rows in counts.shape))
        damping = [_damping(shares, settings.batch_size) for shares in self._pairs.shares]
        self._damping = jax.device_put(damping, device)

    def epoch(self, number: int, rate: float) -> float:
        """Trains for an epoch, and returns the pairs' mean loss, each taken before its step."""
        rates = Tables(*(rate * damping for damping in self._damping))
        losses: list[Array] = []
        total = 0
        for chunk, size in self._pairs.epoch(number):
            jax.block_until_ready(losses[-2:-1])  # Python stays only a little ahead.
            self._tables, loss = _take_steps_in_place(
                self._objective, self._tables, chunk, None, rates
            )
            losses.append(loss)
            total += size
        return sum(map(float, losses)) / max(total, 1)

    def state(self) -> Iterable[np.ndarray]:
        """Returns the documents' rows and then the n-grams', in pieces."""
        return jax.device_get(self._tables)

    def documents(self) -> np.ndarray:
        return np.array(self._tables.documents)

    def stored_ngrams(self) -> np.ndarray:
        return np.asarray(_as_stored(self._objective, self._tables.ngrams))


class KernelRun:
    """The two tables in the CPU's kernel, which takes one pair at a time on every core."""

    def __init__(
        self,
        counts: sparse.csr_array,
        noise: np.ndarray,
        settings: SolverSettings,
        start: Callable[[int], np.ndarray],
    ) -> None:
        self._settings = settings
        chances = noise / noise.sum()
        self._partition = Partition(counts, chances, settings.negatives, settings.seed)
        self._tables = [new_table(rows, settings.dimensions) for rows in counts.shape]
        self._places = np.arange(counts.shape[0]), self._partition.places()
        for table, places in zip(self._tables, self._places, strict=True):
            for rows in _in_pieces(places):
                table[rows, : settings.dimensions] = start(len(rows))

    def epoch(self, number: int, rate: float) -> float:
        take = partial(self._take, rate)
        rounds = self._partition.rounds(number)
        sums = [found for blocks in rounds for found in thread_map(take, blocks)]
        loss, pairs = map(sum, zip(*sums, strict=True))
        # The kernel is compiled on the promise of finite numbers, so its loss may hide a NaN.
        return loss / max(pairs, 1) if np.isfinite(self._tables[0]).all() else math.nan

    def state(self) -> Iterator[np.ndarray]:
        for table, places in zip(self._tables, self._places, strict=True):
            yield from self._rows(table, places)

    def documents(self) -> np.ndarray:
        return self._tables[0][:, : self._settings.dimensions].copy()

    def stored_ngrams(self) -> np.ndarray:
        objective = as_objective(self._settings.objective)
        bits = np.empty((len(self._tables[1]), self._settings.dimensions), np.uint16)
        pieces = self._rows(self._tables[1], self._places[1])
        for rows, place in zip(pieces, _in_pieces(bits), strict=True):
            place[:] = _as_stored(objective, rows)
        return bits

    def _take(self, rate: float, block: PairBlock) -> tuple[float, int]:
        """Takes a block's steps, and returns their summed loss and their number of pairs."""
        steps = self._partition.steps(block)
        steps = steps._replace(ngrams=self._places[1][steps.ngrams])
        documents, ngrams = self._tables
        loss = descend(self._settings.objective, documents, ngrams, steps, rate)
        return loss, int(steps.has_pair.sum())

    def _rows(self, table: np.ndarray, places: np.ndarray) -> Iterator[np.ndarray]:
        """Yields copies of a table's rows in their own order, without their padding."""
        for rows in _in_pieces(places):
            yield table[rows, : self._settings.dimensions]


@jax.jit
def _as_stored(objective: Objective, ngrams: Array) -> Array:
    """Returns n-grams' rows as `Trained` holds them."""
    return jax.vmap(objective.project)(ngrams).astype(jnp.bfloat16).view(jnp.uint16)


def _damping(shares: np.ndarray, batch_size: int) -> np.ndarray:
    """Returns a factor on each row's rate, by the row's share of the pairs.

    A row that most batches name several times takes the mean of its updates, on average.
    They are all worked out from one old value, so their sum would overshoot.
    """
    return np.asarray(1 / np.maximum(1, (batch_size - 1) * shares), np.float32)


def _batch_size(pairs: float, chosen: Mapping[str, Any]) -> int:
    """A CPU wants a batch's rows in its cache, and an accelerator wants few launches."""
    largest = 1024
    if jax.default_backend() == "cpu":
        rows = 2 + chosen.get("negatives", _NEGATIVES)
        largest = min(128, _CACHED_NUMBERS / chosen["dimensions"] / rows)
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


def _in_pieces(array: np.ndarray) -> list[np.ndarray]:
    return np.split(array, range(_ROWS_AT_ONCE, len(array), _ROWS_AT_ONCE))
