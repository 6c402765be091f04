"""Compresses a small model's arrays, and loses nothing.

It does best on what shrinking leaves: numbers of a few distinct values, and rising whole numbers.
"""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

_PALETTE = ".palette"  # ends the name of the array that lists another's values
_MOST_VALUES = 256


def pack(arrays: Mapping[str, np.ndarray]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Returns each array's description, and the arrays to save in their place."""
    described, packed = {}, {}
    for name, array in arrays.items():
        bits = np.ascontiguousarray(array).reshape(-1).view(f"<u{array.itemsize}")
        palette, rising = np.unique(bits), False
        strategy = zlib.Z_DEFAULT_STRATEGY
        if array.itemsize > 1 and 0 < len(palette) <= min(_MOST_VALUES, len(bits) // 4):
            packed[name + _PALETTE] = palette
            bits, strategy = _places_in(palette, bits), zlib.Z_RLE
        elif array.dtype.kind in "iu" and (bits[1:] >= bits[:-1]).all():
            bits, rising = np.diff(bits, prepend=bits.dtype.type(0)), True
        # Like bytes go together, since the high ones hardly vary.
        planes = bits.view(np.uint8).reshape(-1, bits.itemsize).T.tobytes()
        compressor = zlib.compressobj(strategy=strategy)
        packed[name] = np.frombuffer(compressor.compress(planes) + compressor.flush(), np.uint8)
        described[name] = [array.dtype.str, list(array.shape), rising]
    return described, packed


def unpack(described: Mapping[str, Any], packed: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Returns the arrays that `pack` was given."""
    arrays = {}
    for name, (dtype, shape, rising) in described.items():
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


def _places_in(palette: np.ndarray, bits: np.ndarray) -> np.ndarray:
    if bits.itemsize > 2:
        return np.searchsorted(palette, bits).astype(np.uint8)
    places = np.zeros(1 << 16, np.uint8)  # A table is far quicker, and the vectors are large.
    places[palette] = np.arange(len(palette))
    return places[bits]
