"""Checkpoints of a solver, from which a run that was cut off goes on to the same vectors."""

import zlib
from functools import cached_property
from itertools import repeat, takewhile
from pathlib import Path
from time import monotonic
from typing import Any

from scipy import sparse

from dvcos_jax.common import processes, storage
from dvcos_jax.docvec.row_stream import RowStream
from dvcos_jax.docvec.solver import Reached, Settings

_KEEP = 2


class Keeper:
    """A run's checkpoints have a folder named by its counts and settings, so no other finds them.

    Hashing the counts and importing Orbax take a second each, which a short run is spared.
    """

    def __init__(
        self,
        folder: storage.Folder | None,
        minutes: float,
        counts: sparse.csr_array,
        settings: Settings,
    ) -> None:
        self._parent = None if folder is None else Path(folder, storage.UNFINISHED)
        self._seconds, self._saved = 60 * minutes, monotonic()
        self._counts, self._settings = counts, settings
        if processes.several():
            processes.require_same(self._identity)

    def restore(self) -> Reached | None:
        parent = self._parent
        if parent is None or not processes.from_first(any(parent.glob(f"{storage.VECTORS}*"))):
            return None
        from dvcos_jax.common import checkpoints

        with processes.mirrored(self._folder) as folder:
            if (found := checkpoints.latest(folder)) is None:
                return None
            arrays = iter(list(found.arrays)) if processes.several() else found.arrays
        return Reached(found.history, found.step, lambda: arrays)

    def save_if_due(self, reached: Reached) -> None:
        """Every process must ask, since all of them hold parts of the state."""
        due = self._parent is not None and monotonic() - self._saved >= self._seconds
        if not processes.from_first(due):
            return
        from dvcos_jax.common import checkpoints

        rows, size = (
            RowStream(reached.state()),
            checkpoints.PART_BYTES // 4 // self._settings.dimensions + 1,
        )
        parts = takewhile(len, map(rows.take, repeat(size)))
        snapshot = checkpoints.Snapshot(reached.epochs, parts, reached.losses)
        if processes.is_first():
            checkpoints.save(self._folder, snapshot, _KEEP)
        self._saved = monotonic()

    @cached_property
    def _identity(self) -> dict[str, Any]:
        counts, objective = self._counts, self._settings.objective
        sums = [zlib.crc32(array) for array in (counts.data, counts.indices, counts.indptr)]
        own = objective.similarity and [f"{score:.4g}" for score in objective.similarity.scores]
        return vars(self._settings) | {
            "objective": [objective.spherical, objective.scale, objective.l2, own],
            "texts or labels": [*map(int, counts.shape), *sums],
        }

    @property
    def _folder(self) -> Path:
        assert self._parent is not None
        return self._parent / f"{storage.VECTORS}{zlib.crc32(repr(self._identity).encode()):08x}"
