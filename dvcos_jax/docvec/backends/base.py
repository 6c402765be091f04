"""What the alternating solver asks of a back end.

As in alternating least squares, the documents are one `Side` and the n-grams the other. With one
side fixed, each row of the other has a loss of its own, which `core.steps` gives. A back end holds
the sides in blocks of rows, and takes the step of `core.step` for each block.

Rows and sums are float32, and a fixed table is bfloat16 (see `noise.widen`).
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from dvcos_jax.docvec.noise import AnyArray, NoiseArrays
from dvcos_jax.docvec.objective_spec import ObjectiveSpec

# Gives the first values of a span of rows. It is asked for each row once, in order.
Start = Callable[[slice], np.ndarray]


class Backend(Protocol):
    name: str
    block_rows: int
    """The rows in a block of n-grams. Documents, which are longer, get an eighth as many."""

    @property
    def devices(self) -> list[Any]:
        """Those that share a side's rows."""

    @property
    def device(self) -> Any:
        """One of this process's, for work that is not shared."""

    def side(self, problem: "Problem", start: Start) -> "Side":
        """Puts one table's rows and their counts into this back end's memory."""

    def place(self, table: AnyArray) -> AnyArray:
        """Puts a stored table into this back end's memory, unless it is there."""


class Side(Protocol):
    """The document vectors or the n-gram vectors."""

    noise_weights: np.ndarray
    spans: list[slice]
    """The blocks. Each has one noise term."""

    def improve(self, fixed: "Fixed", *lengths: float) -> tuple[float, float]:
        """Takes one step of each length. Returns the fit and the penalty before the last one."""

    def table(self) -> AnyArray:
        """Returns the rows as a bfloat16 table, for `Fixed`."""

    def moments(self) -> NoiseArrays:
        """Returns the moments of the rows, weighted by their shares."""

    def rows(self) -> np.ndarray: ...

    def state(self) -> list[np.ndarray]:
        """Returns the rows and then any velocities, in pieces of any size, for a checkpoint."""

    def restore(self, state: "RowStream") -> None:
        """Reads back from the stream what `state` gave."""


class Problem(NamedTuple):
    """All that defines the loss of each row of `counts`, and how it moves."""

    counts: sparse.csr_array
    objective: ObjectiveSpec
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
    """A side that is held fixed, as the moving one sees it."""

    table: AnyArray  # the bits of bfloat16 rows, perhaps with padding after the last
    noise: NoiseArrays | list[np.ndarray]  # one term for all blocks, or the rows that each drew
    whitener: AnyArray | None = None


class RowStream:
    """Reads any number of rows at a time from pieces of other sizes.

    A run's tables are laid end to end and passed so, and a checkpoint needs no copy of them all.
    """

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
