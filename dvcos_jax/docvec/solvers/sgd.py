"""The paper's solver: stochastic gradient descent on (document, n-gram) pairs.

A step adds up the updates of a mini-batch, so the learning rate is the paper's at any batch size.
"""

import math
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from dvcos_jax.docvec.backends import Backend
from dvcos_jax.docvec.backends.row_stream import RowStream
from dvcos_jax.docvec.core.pairs import Pairs, chunk_pairs
from dvcos_jax.docvec.core.sgd import PairBatch, Tables, take_steps
from dvcos_jax.docvec.host import noise
from dvcos_jax.docvec.objectives import Objective
from dvcos_jax.docvec.solvers import alternating
from dvcos_jax.docvec.solvers.protocol import (
    OnEpoch,
    Reached,
    SolverSettings,
    Trained,
    diverged,
    typical,
    warn_of_no_fit,
)

_NEGATIVES, _PAIRS_IN_A_RUN = 5.0, 10_000_000
_FEWEST_STEPS, _CACHED_NUMBERS = 64, 1 << 17  # in an epoch, and in a batch

# A new text's vector minimises the same loss, with the negatives in expectation and not drawn.
embed = alternating.embed


_take_steps_in_place = jax.jit(take_steps, donate_argnames="tables")


def defaults(counts: sparse.csr_array, given: Mapping[str, Any]) -> dict[str, Any]:
    """Chooses the settings left at "auto". The constants were chosen on validation splits."""
    pairs = float(counts.data.sum(dtype=np.float64))
    dimensions = given["dimensions"]
    # A CPU wants a batch's rows in its cache, and an accelerator wants few launches.
    largest = 1024
    if jax.default_backend() == "cpu":
        largest = min(128, _CACHED_NUMBERS / dimensions / (2 + given.get("negatives", _NEGATIVES)))
    at_start, at_one = _rate_limits(Objective._of(given["objective"]), dimensions)
    return {
        "epochs": int(np.clip(round(_PAIRS_IN_A_RUN / pairs), 6, 50)),
        "learning_rate": float(f"{min(at_start, at_one):.2g}"),
        "annealing": at_one < at_start,  # a cosine's steps shrink by themselves
        "negatives": _NEGATIVES,
        "batch_size": 1 << int(math.log2(max(min(largest, pairs / _FEWEST_STEPS), 1))),
    }


def train(
    counts: sparse.csr_array,
    settings: SolverSettings,
    backend: Backend,
    on_epoch: OnEpoch,
    resumed: Reached | None = None,
) -> tuple[Trained, np.ndarray]:
    """Trains both tables on shuffled pairs, as `Solver.train` describes."""
    rng = np.random.default_rng(settings.seed)
    objective = Objective._of(settings.objective)
    totals = np.bincount(counts.indices, counts.data, counts.shape[1])
    sizes = int(settings.negatives), settings.batch_size
    place = backend.device, chunk_pairs(backend.device)
    pairs = Pairs(counts, totals**settings.noise_exponent, *sizes, settings.seed, *place)
    if resumed:
        starts = map(RowStream(resumed.state()).take, counts.shape)
    else:
        starts = map(partial(random_rows, dimensions=settings.dimensions, rng=rng), counts.shape)
    tables = Tables(*(jax.device_put(rows, backend.device) for rows in starts))
    damping = Tables(*(jax.device_put(_damping(s, settings), backend.device) for s in pairs.shares))

    losses = resumed.losses.copy() if resumed else []
    for done in range(len(losses), settings.epochs):
        rate = settings.learning_rate * (1 - settings.annealing * done / settings.epochs)
        tables, loss = run_epoch(
            objective, tables, pairs.epoch(done), Tables(*(rate * d for d in damping))
        )
        if not math.isfinite(loss):
            raise diverged(f"the loss is {loss} in epoch {done + 1}", settings)
        losses.append(loss)
        reached = Reached(losses, done + 1, partial(jax.device_get, tables))
        on_epoch(reached, partial(np.array, tables.documents))
    warn_of_no_fit(losses[-1], settings, "Change `learning_rate`, or raise `epochs`")

    table = np.asarray(_stored(objective, tables.ngrams))
    vectors = np.array(tables.documents)
    start = typical(np.asarray(jax.vmap(objective.project)(tables.documents)))
    del tables
    if settings.sampled_noise:
        term: noise.HostNoise = noise.stored_sample(
            table, pairs.chances, np.random.default_rng([settings.seed, 1])
        )
    else:
        term = noise.table_moments(table, pairs.chances)
    return Trained(table, term, start), vectors


def random_rows(rows: int, dimensions: int, rng: np.random.Generator) -> np.ndarray:
    """Draws uniformly within 0.5 / dimensions of zero: the paper's 0.001, at its 500 dimensions."""
    table = rng.random((rows, dimensions), np.float32)
    table -= 0.5
    table /= dimensions
    return table


def run_epoch(
    objective: Objective, tables: Tables, chunks: Iterable[tuple[PairBatch, int]], rates: Tables
) -> tuple[Tables, float]:
    """Returns the new tables, and the pairs' mean loss, each taken just before its step."""
    losses: list[Array] = []
    total = 0
    for chunk, size in chunks:
        jax.block_until_ready(losses[-2:-1])  # the host stays only a little ahead of the device
        steps = math.ceil(size / chunk.real.shape[1])
        tables, loss = _take_steps_in_place(objective, tables, chunk, steps, rates)
        losses.append(loss)
        total += size
    return tables, sum(map(float, losses)) / max(total, 1)


def _damping(shares: np.ndarray, settings: SolverSettings) -> np.ndarray:
    """Returns a factor on each row's rate, by the row's share of the pairs.

    A row that most batches name several times takes the mean of its updates, on average.
    They are all worked out from one old value, so their sum would overshoot.
    """
    return np.asarray(1 / np.maximum(1, (settings.batch_size - 1) * shares), np.float32)


@jax.jit
def _stored(objective: Objective, ngrams: Array) -> Array:
    return jax.vmap(objective.project)(ngrams).astype(jnp.bfloat16).view(jnp.uint16)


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
