"""One table of the alternating solver, held as blocks of rows that improve independently."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import sparse

from dvcos_jax.docvec import noise
from dvcos_jax.docvec.backends import AnyArray, Backend
from dvcos_jax.docvec.objectives import Objective
from dvcos_jax.docvec.step import Loss, State, Weights, step


@dataclass
class Block:
    number: int
    span: slice
    nonzeros: Any
    weights: Weights
    shares: jax.Array
    state: State

    @property
    def size(self) -> int:
        return self.span.stop - self.span.start


class Fixed(NamedTuple):
    """A table as the other side sees it: bfloat16 rows, and the noise term for each block."""

    table: AnyArray
    noise: Callable[[Block], noise.Noise]
    whitener: AnyArray | None = None


class Side:
    """The document vectors or the n-gram vectors, one for each row of `counts`."""

    def __init__(
        self,
        counts: sparse.csr_array,
        *,
        objective: Objective,
        backend: Backend,
        block_rows: int,
        noise_weights: np.ndarray,
        penalty_weights: np.ndarray,
        start: Callable[[slice], np.ndarray],
        momentum: float,
    ) -> None:
        self.objective, self.backend, self.momentum = objective, backend, momentum
        self.noise_weights = noise_weights
        # A row's noise weight is in proportion to its chance of being drawn by the other side.
        shares = noise_weights / (noise_weights.sum() or 1)

        def padded(values: np.ndarray) -> jax.Array:
            block = np.zeros((block_rows, *values.shape[1:]), np.float32)
            block[: len(values)] = values
            return jax.device_put(block, backend.device)

        spans = _spans(counts.indptr, block_rows, backend.block_nonzeros)
        self.blocks: list[Block] = []
        for span, nonzeros in zip(spans, backend.prepare(counts, spans), strict=True):
            rows = start(span)
            state = State(padded(rows), padded(rows[:0]) if momentum else None)
            weights = Weights(padded(noise_weights[span]), padded(penalty_weights[span]))
            number = len(self.blocks)
            self.blocks.append(Block(number, span, nonzeros, weights, padded(shares[span]), state))

    def improve(self, fixed: Fixed, *lengths: float) -> tuple[float, float]:
        """Takes one step of each length. Returns the fit and the penalty before the last one."""

        def improve_block(block: Block) -> Loss:
            term, objective = fixed.noise(block), self.objective
            for length in lengths:
                rows = block.state.rows
                pull = self.backend.attraction(block.nonzeros, rows, fixed.table, objective)
                block.state, loss = step(
                    objective,
                    term,
                    block.state,
                    block.weights,
                    pull,
                    length,
                    self.momentum,
                    fixed.whitener,
                )
            return loss

        fit, penalty = np.array(self.backend.map(improve_block, self.blocks), np.float64).sum(0)
        return float(fit), float(penalty)

    def rows(self) -> np.ndarray:
        return np.concatenate([np.asarray(b.state.rows)[: b.size] for b in self.blocks])

    def table(self) -> AnyArray:
        return self.backend.table([(block.state.rows, block.size) for block in self.blocks])

    def moments(self) -> noise.Moments:
        return noise.moments(
            self.backend.map(lambda b: noise.weighted_sums(b.state.rows, b.shares), self.blocks)
        )


def _spans(offsets: np.ndarray, block_rows: int, block_nonzeros: int) -> list[slice]:
    """Heavy rows get shorter spans, or one thread would be left with half of the work."""
    offsets = offsets.astype(np.int64)
    spans, start, rows = [], 0, len(offsets) - 1
    while start < rows:
        full = np.searchsorted(offsets, offsets[start] + block_nonzeros)
        stop = min(start + block_rows, int(full), rows)
        spans.append(slice(start, stop))
        start = stop
    return spans
