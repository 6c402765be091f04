"""Checkpoints of the sequence network, from which a run that was cut off goes on."""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import Any

import jax
import numpy as np

from dvcos_jax.common import processes, storage
from dvcos_jax.common.paths import as_path
from dvcos_jax.docvec.vectors.unfinished import Checkpointing


class NetworkKeeper:
    """Reads and writes one run's checkpoints. Without a `folder`, it does nothing."""

    def __init__(self, folder: Path | None, minutes: float) -> None:
        self._folder = folder
        self._seconds = 60 * minutes
        self._saved = monotonic()

    def restore(self, fresh: Any, rng: np.random.Generator) -> tuple[int, Any]:
        """Returns the last checkpoint's step and state, and sets `rng` as it was then.

        Without a checkpoint, it returns 0 and `fresh`.
        """
        if self._folder is None or not self._folder.is_dir():
            return 0, fresh
        from dvcos_jax.common import checkpoints  # Orbax takes a second to import.

        if (found := checkpoints.latest(self._folder)) is None:
            return 0, fresh
        (rng.bit_generator.state,) = found.history
        return found.step, jax.tree.unflatten(jax.tree.structure(fresh), found.arrays)

    def save_if_due(self, step: int, state: Any, rng: np.random.Generator) -> None:
        if self._folder is None or monotonic() - self._saved < self._seconds:
            return
        from dvcos_jax.common import checkpoints

        arrays = jax.device_get(jax.tree.leaves(state))
        snapshot = checkpoints.Snapshot(step, arrays, [rng.bit_generator.state])
        checkpoints.save(self._folder, snapshot, keep=2)
        self._saved = monotonic()


@contextmanager
def keeping(checkpointing: Checkpointing, inputs: Iterable[Any]) -> Iterator[NetworkKeeper]:
    """Gives a run its own place in the model's folder, named by all the arrays that it reads.

    Those include the n-gram vectors, so the network starts anew if they came out differently.
    """
    if checkpointing.folder is None or not processes.is_first():
        yield NetworkKeeper(None, checkpointing.minutes)
        return
    checksum = 0
    for array in inputs:
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    name = f"{storage.SEQUENCE}{checksum:08x}"
    with storage.claimed(checkpointing.folder, name):
        folder = as_path(checkpointing.folder) / storage.UNFINISHED / name
        yield NetworkKeeper(folder, checkpointing.minutes)
