"""Arrays as a model stores them: many strings in two arrays, and lossless compression."""

import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

_PALETTE = ".palette"  # ends the name of the array that lists another's values
_MOST_VALUES = 256


@dataclass(frozen=True, eq=False)
class Strings:
    """A list of strings. String `i` is the UTF-8 of `data[offsets[i]:offsets[i + 1]]`.

    A saved model maps the two arrays, and decodes only the strings that it needs.
    """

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


def pack(arrays: Mapping[str, np.ndarray]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Compresses a small model's arrays. Returns their descriptions, and the arrays to save.

    It does best on what shrinking leaves: few distinct values, and rising whole numbers.
    """
    descriptions, packed = {}, {}
    for name, array in arrays.items():
        bits = np.ascontiguousarray(array).reshape(-1).view(f"<u{array.itemsize}")
        palette, rising = np.unique(bits), False
        strategy = zlib.Z_DEFAULT_STRATEGY
        if array.itemsize > 1 and 0 < len(palette) <= min(_MOST_VALUES, len(bits) // 4):
            packed[name + _PALETTE] = palette
            bits, strategy = _palette_indices(palette, bits), zlib.Z_RLE
        elif array.dtype.kind in "iu" and (bits[1:] >= bits[:-1]).all():
            bits, rising = np.diff(bits, prepend=bits.dtype.type(0)), True
        # Like bytes go together, since the high ones hardly vary.
        planes = bits.view(np.uint8).reshape(-1, bits.itemsize).T.tobytes()
        compressor = zlib.compressobj(strategy=strategy)
        packed[name] = np.frombuffer(compressor.compress(planes) + compressor.flush(), np.uint8)
        descriptions[name] = [array.dtype.str, list(array.shape), rising]
    return descriptions, packed


def unpack(
    descriptions: Mapping[str, Any], packed: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Returns the arrays that `pack` was given."""
    arrays = {}
    for name, (dtype, shape, rising) in descriptions.items():
        planes = np.frombuffer(zlib.decompress(packed[name].tobytes()), np.uint8)
        width = np.dtype(dtype).itemsize
        if name + _PALETTE in packed:
            bits = packed[name + _PALETTE][planes]
        else:
            bits = planes.reshape(width, -1).T.copy().view(f"<u{width}").reshape(-1)
        if rising:
            bits = np.cumsum(bits, dtype=bits.dtype)
        arrays[name] = bits.view(dtype).reshape(shape)
    return arrays


def _palette_indices(palette: np.ndarray, bits: np.ndarray) -> np.ndarray:
    if bits.itemsize > 2:
        return np.searchsorted(palette, bits).astype(np.uint8)
    indices = np.zeros(1 << 16, np.uint8)  # A table is far quicker, and the vectors are large.
    indices[palette] = np.arange(len(palette))
    return indices[bits]


def under(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Returns the arrays whose names start with `prefix`, by the rest of their names."""
    return {key.removeprefix(prefix): x for key, x in arrays.items() if key.startswith(prefix)}
