"""One table of the alternating solver, whose rows improve independently. A back end holds it."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from dvcos_jax.docvec.noise import AnyArray, HostMoments, HostNoise
from dvcos_jax.docvec.objective_spec import Terms

# FROM docvec.backends.row_stream: Tables laid end to end and passed in pieces, so that a
# checkpoint needs no copy of them all.


class RowStream:
    """Reads any number of rows at a time from pieces of other sizes."""

    def __init__(self, pieces: Iterable[np.ndarray]) -> None:
        self._pieces = iter(pieces)
        self._rest = np.empty((0, 0), np.float32)

    def take(self, rows: int) -> np.ndarray:
        """Returns the next so many rows, or fewer at the end."""
        parts = []
        while rows:
            if not len(self._rest):
                if (piece := next(self._pieces, None)) is None:
                    break
                self._rest = piece
            parts.append(self._rest[:rows])
            self._rest = self._rest[rows:]
            rows -= len(parts[-1])
        return np.concatenate(parts) if parts else self._rest[:0]


# FROM docvec.backends.side:

# Gives the first values of a span of rows. It is asked for each row once, in order.
Start = Callable[[slice], np.ndarray]


class Problem(NamedTuple):
    """All that defines the loss of each row of `counts` (see `core.rows`), and how it moves."""

    counts: sparse.csr_array
    objective: Terms
    sampled_noise: bool
    noise_weights: np.ndarray
    penalty_weights: np.ndarray
    momentum: float
    block_rows: int
    step_shares: np.ndarray | None = None  # of a step's length, where rows take less than all

    @property
    def shares(self) -> np.ndarray:
        """Each row's chance of being drawn as noise, which is in proportion to its noise weight."""
        return self.noise_weights / (self.noise_weights.sum() or 1)


class Fixed(NamedTuple):
    """A table as the other side sees it."""

    table: AnyArray  # the bits of bfloat16 rows, perhaps with padding after the last
    noise: HostNoise | list[np.ndarray]  # one term for all blocks, or the rows that each has drawn
    whitener: AnyArray | None = None


class Side(Protocol):
    """The document vectors or the n-gram vectors."""

    noise_weights: np.ndarray
    spans: list[slice]
    """The blocks. Each has one noise term."""

    def improve(self, fixed: Fixed, *lengths: float) -> tuple[float, float]:
        """Takes one step of each length. Returns the fit and the penalty before the last one."""

    def table(self) -> AnyArray:
        """Returns the rows as a bfloat16 table, for `Fixed`."""

    def moments(self) -> HostMoments:
        """Returns the moments of the rows, weighted by their shares."""

    def rows(self) -> np.ndarray: ...

    def state(self) -> list[np.ndarray]:
        """Returns the rows and then any velocities, in pieces of any size, for a checkpoint."""

    def restore(self, state: RowStream) -> None:
        """Reads back from the stream what `state` gave."""
