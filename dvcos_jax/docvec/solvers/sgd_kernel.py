"""A run of `sgd` in the CPU's kernel: one pair at a time, and document by document."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy import sparse

from dvcos_jax.common.threads import thread_map
from dvcos_jax.docvec.host.dealing import Dealer, Lot
from dvcos_jax.docvec.kernels.descent import descend, new_table
from dvcos_jax.docvec.objectives import Objective
from dvcos_jax.docvec.solvers.protocol import SolverSettings
from dvcos_jax.docvec.solvers.sgd_batches import stored

_ROWS_AT_ONCE = 1 << 14  # A table may fill half the memory, so it is never copied whole.


class KernelRun:
    """An `sgd.Run` for the built-in objectives, on every core."""

    def __init__(
        self,
        counts: sparse.csr_array,
        noise: np.ndarray,
        settings: SolverSettings,
        start: Callable[[int], np.ndarray],
    ) -> None:
        self._settings = settings
        self._dealer = Dealer(counts, noise / noise.sum(), settings.negatives, settings.seed)
        self._tables = [new_table(rows, settings.dimensions) for rows in counts.shape]
        self._places = np.arange(counts.shape[0]), self._dealer.places()
        for table, places in zip(self._tables, self._places, strict=True):
            for rows in _in_pieces(places):
                table[rows, : settings.dimensions] = start(len(rows))

    def epoch(self, number: int, rate: float) -> float:
        take = partial(self._take, rate)
        sums = [found for lots in self._dealer.rounds(number) for found in thread_map(take, lots)]
        loss, pairs = map(sum, zip(*sums, strict=True))
        # The kernel is compiled on the promise of finite numbers, so its loss may hide a NaN.
        return loss / max(pairs, 1) if np.isfinite(self._tables[0]).all() else math.nan

    def state(self) -> Iterator[np.ndarray]:
        for table, places in zip(self._tables, self._places, strict=True):
            yield from self._rows(table, places)

    def documents(self) -> np.ndarray:
        return self._tables[0][:, : self._settings.dimensions].copy()

    def stored_ngrams(self) -> np.ndarray:
        objective = Objective._of(self._settings.objective)
        bits = np.empty((len(self._tables[1]), self._settings.dimensions), np.uint16)
        pieces = self._rows(self._tables[1], self._places[1])
        for rows, place in zip(pieces, _in_pieces(bits), strict=True):
            place[:] = stored(objective, rows)
        return bits

    def _take(self, rate: float, lot: Lot) -> tuple[float, int]:
        """Takes a lot's steps, and returns their summed loss and their number of pairs."""
        steps = self._dealer.steps(lot)
        steps = steps._replace(ngrams=self._places[1][steps.ngrams])
        documents, ngrams = self._tables
        loss = descend(self._settings.objective, documents, ngrams, steps, rate)
        return loss, int(steps.has_pair.sum())

    def _rows(self, table: np.ndarray, places: np.ndarray) -> Iterator[np.ndarray]:
        """Yields copies of a table's rows in their own order, without their padding."""
        for rows in _in_pieces(places):
            yield table[rows, : self._settings.dimensions]


def _in_pieces(array: np.ndarray) -> list[np.ndarray]:
    return np.split(array, range(_ROWS_AT_ONCE, len(array), _ROWS_AT_ONCE))
