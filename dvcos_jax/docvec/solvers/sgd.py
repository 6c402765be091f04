"""The paper's solver: stochastic gradient descent on (document, n-gram) pairs.

A step adds up the updates of a mini-batch, so the learning rate is the paper's at any batch size.
"""

import math
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from dvcos_jax.docvec.backends import Backend
from dvcos_jax.docvec.backends.row_stream import RowStream
from dvcos_jax.docvec.core import noise
from dvcos_jax.docvec.objectives import Objective, stacked_loss
from dvcos_jax.docvec.solvers import alternating
from dvcos_jax.docvec.solvers.pairs import PairBatch, Pairs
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


class Tables(NamedTuple):
    documents: Array
    ngrams: Array


def defaults(counts: sparse.csr_array, given: Mapping[str, Any]) -> dict[str, Any]:
    """See `Solver.defaults`. The constants were chosen on validation splits."""
    pairs, dimensions = float(counts.data.sum(dtype=np.float64)), given["dimensions"]
    # A CPU wants a batch's rows in its cache, and an accelerator wants few launches.
    largest = 1024
    if jax.default_backend() == "cpu":
        largest = min(128, _CACHED_NUMBERS / dimensions / (2 + given.get("negatives", _NEGATIVES)))
    at_start, at_one = _rate_limits(given["objective"], dimensions)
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
    """See `Solver.train`."""
    rng, objective = np.random.default_rng(settings.seed), settings.objective
    pairs = Pairs(
        counts, int(settings.negatives), settings.batch_size, settings.seed, backend.device
    )
    drawn = partial(random_rows, dimensions=settings.dimensions, rng=rng)
    starts = map(RowStream(resumed.state()).take if resumed else drawn, counts.shape)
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

    table, vectors = np.asarray(_stored(objective, tables.ngrams)), np.array(tables.documents)
    start = typical(np.asarray(jax.vmap(objective.project)(tables.documents)))
    del tables
    if settings.sampled_noise:
        term: noise.Noise = noise.stored_sample(
            table, pairs.chances, np.random.default_rng([settings.seed, 1])
        )
    else:
        term = noise.table_moments(table, pairs.chances)
    return Trained(table, term, start), vectors


def random_rows(rows: int, dimensions: int, rng: np.random.Generator) -> np.ndarray:
    """Uniform within 0.5 / dimensions of zero: the paper's 0.001, at its 500 dimensions."""
    table = rng.random((rows, dimensions), np.float32)
    table -= 0.5
    table /= dimensions
    return table


def run_epoch(
    objective: Objective, tables: Tables, chunks: Iterable[tuple[PairBatch, int]], rates: Tables
) -> tuple[Tables, float]:
    """Returns the mean loss of a pair too, each taken just before its step."""
    losses: list[Array] = []
    total = 0
    for chunk, size in chunks:
        jax.block_until_ready(losses[-2:-1])  # the host stays only a little ahead of the device
        tables, loss = take_steps(objective, tables, chunk, -(-size // chunk.real.shape[1]), rates)
        losses.append(loss)
        total += size
    return tables, sum(map(float, losses)) / max(total, 1)


@partial(jax.jit, donate_argnames="tables")
def take_steps(
    objective: Objective, tables: Tables, chunk: PairBatch, steps: int, rates: Tables
) -> tuple[Tables, Array]:
    """A step for each of the chunk's first batches. Only the rows that a batch names are written.

    `rates` has a learning rate for each row.

    Each turn of the loop ends by reading the next batch's rows. If it began by reading its own,
    XLA could fuse the read into the write, and would then copy the whole table at every step.
    """

    def places(number: Array | int) -> Tables:
        return Tables(jnp.asarray(chunk.documents[number]), jnp.asarray(chunk.ngrams[number]))

    def read(tables: Tables, number: Array | int) -> Tables:
        return jax.tree.map(lambda table, at: table.at[at].get(mode="clip"), tables, places(number))

    def descend(table: Array, at: Array, rates: Array, gradients: Array) -> Array:
        return table.at[at].add(-rates[at][..., None] * gradients)

    def batch_loss(rows: Tables, real: Array) -> Array:
        losses = jax.vmap(partial(stacked_loss, objective))(*rows)
        return jnp.sum(real * losses)

    def step(number: Array, state: tuple[Tables, Tables, Array]) -> tuple[Tables, Tables, Array]:
        tables, rows, total = state
        loss, gradients = jax.value_and_grad(batch_loss)(rows, chunk.real[number])
        tables = jax.tree.map(descend, tables, places(number), rates, gradients)
        return tables, read(tables, number + 1), total + loss

    start = tables, read(tables, 0), jnp.zeros((), jnp.float32)
    tables, _, total = jax.lax.fori_loop(0, steps, step, start)
    return tables, total


def _damping(shares: np.ndarray, settings: SolverSettings) -> np.ndarray:
    """A row that most batches name several times takes the mean of its updates, on average.

    They are all worked out from one old value, so their sum would overshoot.
    """
    return np.asarray(1 / np.maximum(1, (settings.batch_size - 1) * shares), np.float32)


@jax.jit
def _stored(objective: Objective, ngrams: Array) -> Array:
    return jax.vmap(objective.project)(ngrams).astype(jnp.bfloat16).view(jnp.uint16)


def _rate_limits(objective: Objective, dimensions: int) -> tuple[float, float]:
    """From how steep the score is at the starting vectors, and at vectors of length 1.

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
