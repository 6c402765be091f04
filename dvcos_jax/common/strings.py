"""Many strings in two arrays, so that a saved model maps them and decodes only what it needs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np


@dataclass(frozen=True, eq=False)
class Strings:
    """A list of strings. String `i` is the UTF-8 of `data[offsets[i]:offsets[i + 1]]`."""

    data: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, strings: Iterable[str]) -> "Strings":
        encoded = [string.encode(errors="surrogatepass") for string in strings]
        offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
        return cls(np.frombuffer(b"".join(encoded), np.uint8), offsets)

    def __getitem__(self, i: int) -> str:
        piece = self.data[self.offsets[i] : self.offsets[i + 1]]
        return piece.tobytes().decode(errors="surrogatepass")

    def to_list(self) -> list[str]:
        data = self.data.tobytes()
        spans = pairwise(self.offsets.tolist())
        return [data[start:stop].decode(errors="surrogatepass") for start, stop in spans]

    def to_stored(self, name: str) -> dict[str, np.ndarray]:
        return {name: self.data, f"{name}_offsets": self.offsets}

    @classmethod
    def from_stored(cls, arrays: Mapping[str, np.ndarray], name: str) -> "Strings":
        return cls(arrays[name], arrays[f"{name}_offsets"])
