"""A run of `sgd` in JAX, on any device and for any objective.

A step adds up the updates of a mini-batch, so the learning rate is the paper's at any batch size.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from dvcos_jax.docvec.core.pairs import Pairs, chunk_pairs
from dvcos_jax.docvec.core.sgd import Tables, take_steps
from dvcos_jax.docvec.objectives import Objective
from dvcos_jax.docvec.solvers.protocol import SolverSettings

_take_steps_in_place = jax.jit(take_steps, donate_argnames="tables")


class BatchRun:
    """An `sgd.Run` whose epochs shuffle all the pairs together."""

    def __init__(
        self,
        counts: sparse.csr_array,
        noise: np.ndarray,
        settings: SolverSettings,
        start: Callable[[int], np.ndarray],
        device: Any,
    ) -> None:
        self._objective = Objective._of(settings.objective)
        sizes = int(settings.negatives), settings.batch_size
        self._pairs = Pairs(counts, noise, *sizes, settings.seed, device, chunk_pairs(device))
        self._tables = Tables(*(jax.device_put(start(rows), device) for rows in counts.shape))
        damping = [_damping(shares, settings.batch_size) for shares in self._pairs.shares]
        self._damping = jax.device_put(damping, device)

    def epoch(self, number: int, rate: float) -> float:
        rates = Tables(*(rate * damping for damping in self._damping))
        losses: list[Array] = []
        total = 0
        for chunk, size in self._pairs.epoch(number):
            jax.block_until_ready(losses[-2:-1])  # The host stays only a little ahead.
            steps = math.ceil(size / chunk.real.shape[1])
            self._tables, loss = _take_steps_in_place(
                self._objective, self._tables, chunk, steps, rates
            )
            losses.append(loss)
            total += size
        return sum(map(float, losses)) / max(total, 1)

    def state(self) -> Iterable[np.ndarray]:
        return jax.device_get(self._tables)

    def documents(self) -> np.ndarray:
        return np.array(self._tables.documents)

    def stored_ngrams(self) -> np.ndarray:
        return np.asarray(stored(self._objective, self._tables.ngrams))


@jax.jit
def stored(objective: Objective, ngrams: Array) -> Array:
    """Returns n-grams' rows as `Trained` holds them."""
    return jax.vmap(objective.project)(ngrams).astype(jnp.bfloat16).view(jnp.uint16)


def _damping(shares: np.ndarray, batch_size: int) -> np.ndarray:
    """Returns a factor on each row's rate, by the row's share of the pairs.

    A row that most batches name several times takes the mean of its updates, on average.
    They are all worked out from one old value, so their sum would overshoot.
    """
    return np.asarray(1 / np.maximum(1, (batch_size - 1) * shares), np.float32)
