"""How a table of vectors is stored while it is held fixed.

A table holds the bits of bfloat16 numbers as uint16. numba has no such float, and XLA on a CPU
would convert a whole table of real bfloat16 to float32 on every call.
"""

from typing import TYPE_CHECKING, TypeAlias, Union

import numpy as np

if TYPE_CHECKING:
    import jax

AnyArray: TypeAlias = Union["jax.Array", np.ndarray]


def widen(bits: AnyArray) -> AnyArray:
    """Returns rows of a table as float32, of which bfloat16 is the upper half."""
    return (bits.astype(np.uint32) << 16).view(np.float32)
