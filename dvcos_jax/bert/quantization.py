"""Int8 weights for a saved encoder: each row of a matrix is whole numbers times its own scale.

An encoder computes with the weights that those stand for. So rounding is a change of its values,
and any matrix that has only such values is stored in int8, with no loss and no flag.
"""

from collections.abc import Mapping

import numpy as np

from dvcos_jax.bert.model import Bert
from dvcos_jax.bert.weights import as_tensors

_SCALES = "/scales"  # ends the name of a stored matrix's scales


def round_to_int8(bert: Bert) -> Bert:
    """Returns an encoder that is saved in a quarter of the size."""
    tensors = {
        name: _expand(*_quantize(array)) if array.ndim == 2 else array
        for name, array in as_tensors(bert).items()
    }
    return Bert.from_tensors(bert.config, tensors, "this encoder", dtype=bert.dtype)


def compress(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Puts int8 numbers and their scales in the place of each matrix that they give exactly."""
    stored = dict(tensors)
    for name, array in tensors.items():
        if array.ndim == 2 and _is_rounded(array[:1]) and array.any() and _is_rounded(array):
            stored[name], stored[name + _SCALES] = _quantize(array)
    return stored


def decompress(stored: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Undoes `compress`."""
    return {
        name: _expand(array, stored[name + _SCALES]) if array.dtype == np.int8 else array
        for name, array in stored.items()
        if not name.endswith(_SCALES)
    }


def _quantize(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scales = np.abs(matrix).max(axis=1) / np.float32(127)
    # A scale of 16 bits times a number of 7 is exact in float32, so rounding again changes nothing.
    scales = (scales.view(np.uint32) & np.uint32(0xFFFFFF00)).view(np.float32)
    scales[scales < np.finfo(np.float32).tiny] = 1
    return np.rint(matrix / scales[:, None]).astype(np.int8), scales


def _expand(numbers: np.ndarray, scales: np.ndarray) -> np.ndarray:
    return numbers * scales.reshape(len(numbers), 1)


def _is_rounded(matrix: np.ndarray) -> bool:
    return np.array_equal(_expand(*_quantize(matrix)), matrix)
