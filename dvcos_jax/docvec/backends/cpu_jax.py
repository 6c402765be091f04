"""The CPU back end's side for any built-in objective: numba's attraction, then JAX's step."""

from dataclasses import dataclass

import jax
import numpy as np
from ml_dtypes import bfloat16

from dvcos_jax.docvec import noise
from dvcos_jax.docvec.backends import cpu_kernels
from dvcos_jax.docvec.backends.base import Fixed, Problem, RowStream, Start
from dvcos_jax.docvec.core.steps import Loss, State, Weights, noise_term, step
from dvcos_jax.docvec.objectives import as_objective
from dvcos_jax.runtime import jit
from dvcos_jax.runtime.resources import thread_map

_step_in_place = jax.jit(step, donate_argnames="state")


@dataclass
class _Block:
    """The rows that one thread improves at a time, padded so that all blocks have one shape."""

    span: slice
    nonzeros: cpu_kernels.Nonzeros
    weights: Weights
    shares: jax.Array
    step_shares: np.ndarray | float
    state: State

    def unpadded(self, array: jax.Array) -> np.ndarray:
        return np.asarray(array)[: self.span.stop - self.span.start]


class JaxStepSide:
    """A `Side` whose blocks of rows are JAX arrays on the CPU."""

    def __init__(self, problem: Problem, start: Start, spans: list[slice], device: object) -> None:
        self._problem = problem
        self._device = device
        self._held = ("rows", "velocity") if problem.momentum else ("rows",)  # of each `State`
        self._blocks: list[_Block] = []
        self.noise_weights = problem.noise_weights
        self.spans = spans
        shares, padded = problem.shares, self._padded
        for span, nonzeros in zip(spans, cpu_kernels.split(problem.counts, spans), strict=True):
            rows = start(span)
            state = State(padded(rows), padded(rows[:0]) if problem.momentum else None)
            weights = Weights(
                padded(problem.noise_weights[span]), padded(problem.penalty_weights[span])
            )
            steps = problem.step_shares
            own_steps = 1.0 if steps is None else np.asarray(padded(steps[span, None]))
            block = _Block(span, nonzeros, weights, padded(shares[span]), own_steps, state)
            self._blocks.append(block)

    def improve(self, fixed: Fixed, *lengths: float) -> tuple[float, float]:
        objective, momentum = as_objective(self._problem.objective), self._problem.momentum
        table = np.asarray(fixed.table)

        def improve_block(number: int) -> Loss:
            block = self._blocks[number]
            if isinstance(fixed.noise, list):
                term = noise_term({"rows": noise.widen(table[fixed.noise[number]])})
            else:
                term = noise_term(fixed.noise)
            for length in lengths:
                rows = np.asarray(block.state.rows)
                pull = cpu_kernels.attraction(block.nonzeros, rows, table, objective.scale)
                del rows  # a view would keep the step from reusing their memory
                block.state, loss = _step_in_place(
                    objective,
                    term,
                    block.state,
                    block.weights,
                    pull,
                    length * block.step_shares,
                    momentum,
                    fixed.whitener,
                )
            return loss

        losses = thread_map(improve_block, range(len(self._blocks)))
        fit, penalty = np.array(losses, np.float64).sum(0)
        return float(fit), float(penalty)

    def table(self) -> np.ndarray:
        shape = len(self.noise_weights), self._blocks[0].state.rows.shape[1]
        table = jit.aligned(shape, bfloat16)

        def write(block: _Block) -> None:
            table[block.span] = block.unpadded(block.state.rows)

        thread_map(write, self._blocks)
        return table.view(np.uint16)

    def moments(self) -> noise.NoiseArrays:
        return noise.add_moments(
            thread_map(lambda b: noise.weighted_sums(b.state.rows, b.shares), self._blocks)
        )

    def rows(self) -> np.ndarray:
        return np.concatenate([block.unpadded(block.state.rows) for block in self._blocks])

    def state(self) -> list[np.ndarray]:
        return [b.unpadded(getattr(b.state, name)) for name in self._held for b in self._blocks]

    def restore(self, state: RowStream) -> None:
        for name in self._held:
            for block in self._blocks:
                values = self._padded(state.take(block.span.stop - block.span.start))
                block.state = block.state._replace(**{name: values})

    def _padded(self, values: np.ndarray) -> jax.Array:
        block = np.zeros((self._problem.block_rows, *values.shape[1:]), np.float32)
        block[: len(values)] = values
        return jax.device_put(block, self._device)
