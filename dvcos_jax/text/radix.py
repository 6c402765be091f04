"""Sorts integer keys. NumPy's own sort is several times slower on some processors (Zen 4)."""

import numpy as np

from dvcos_jax.common.compiling import compiled

_DIGIT_BITS = 11
_FEW = 1 << 12  # not worth loading the kernel for


def radix_sorted(values: np.ndarray, settled_bits: int = 0) -> np.ndarray:
    """Sorts non-negative int64 values, and overwrites the array that held them.

    Values that differ only in their lowest `settled_bits` must already be in order.
    """
    if len(values) < _FEW:
        return np.sort(values)
    spare, places = np.empty_like(values), np.empty(1 << _DIGIT_BITS, np.int64)
    for shift in range(settled_bits, int(values.max()).bit_length(), _DIGIT_BITS):
        places[:] = 0
        _by_digit(values, shift, places, spare)
        values, spare = spare, values
    return values


@compiled
def _by_digit(values: np.ndarray, shift: int, places: np.ndarray, ordered: np.ndarray) -> None:
    mask, total = len(places) - 1, 0
    for value in values:
        places[value >> shift & mask] += 1
    for digit in range(len(places)):
        places[digit], total = total, total + places[digit]
    for value in values:
        digit = value >> shift & mask
        ordered[places[digit]] = value
        places[digit] += 1
