"""Tables laid end to end and passed in pieces, so that a checkpoint needs no copy of them all."""

from collections.abc import Iterable

import numpy as np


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
