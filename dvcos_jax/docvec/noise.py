"""Measures and samples a table of vectors for the noise term, without JAX.

`core.steps` has the maths of that term. It takes the table's moments, or a sample of its rows.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np

from dvcos_jax.predictor.features import BYTE_STEP
from dvcos_jax.runtime.jit import aligned, compiled
from dvcos_jax.runtime.resources import thread_map

if TYPE_CHECKING:
    import jax

AnyArray: TypeAlias = Union["jax.Array", np.ndarray]
# The fields of `core.Moments`, or those of `core.Sample`, by name.
NoiseArrays: TypeAlias = dict[str, Any]

# Each size is one compilation.
SAMPLE_SIZES = (32, 128, 512, 2048, 8192)
_STORED_SAMPLE, _MOMENT_ROWS = 2048, 8192
_DAMPING = 0.3  # as a share of the second moment's mean eigenvalue


def widen(bits: AnyArray) -> AnyArray:
    """Returns rows of a fixed table as float32, of which bfloat16 is the upper half.

    Such a table holds the bits of bfloat16 numbers as uint16. numba has no such float, and XLA on a
    CPU would convert a whole table of real bfloat16 to float32 on every call.
    """
    return (bits.astype(np.uint32) << 16).view(np.float32)


def round_to_bytes(table: np.ndarray) -> np.ndarray:
    """Rounds a table of long unit rows to whole multiples of `BYTE_STEP`, in half the space.

    At 64 dimensions that moves a row by a hundredth of its length.
    """
    numbers = np.nan_to_num(widen(np.arange(1 << 16, dtype=np.uint16))).clip(-1, 1)
    return _look_up(np.rint(numbers / BYTE_STEP).clip(-127, 127).astype(np.int8), table)


def expand_bytes(table: np.ndarray) -> np.ndarray:
    """Returns what `round_to_bytes` gave as the bits of bfloat16 numbers, which hold it exactly."""
    numbers = np.arange(1 << 8, dtype=np.uint8).view(np.int8) * np.float32(BYTE_STEP)
    return _look_up((numbers.view(np.uint32) >> 16).astype(np.uint16), table.view(np.uint8))


def _look_up(values: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Returns `values[table]`, on every core and with its rows on cache lines."""
    found = aligned(table.shape, values.dtype)
    spans = (slice(start, start + _MOMENT_ROWS) for start in range(0, len(table), _MOMENT_ROWS))
    thread_map(lambda span: values.take(table[span], out=found[span], mode="clip"), spans)
    return found


def table_moments(table: np.ndarray, weights: np.ndarray) -> NoiseArrays:
    """Measures a bfloat16 table a block at a time, so that it is never widened whole."""
    shares = np.asarray(weights / weights.sum(), np.float32)
    spans = (slice(start, start + _MOMENT_ROWS) for start in range(0, len(table), _MOMENT_ROWS))
    return add_moments([weighted_sums(widen(table[span]), shares[span]) for span in spans])


def weighted_sums(rows: AnyArray, shares: AnyArray) -> tuple[np.ndarray, np.ndarray]:
    """Returns one block's part of a table's first and second moments.

    XLA would share this long sum among its threads, so that the rounding, and with it the model,
    would depend on the number of cores.
    """
    roots = np.asarray(np.sqrt(np.asarray(shares)), np.float32)
    weighted = roots[:, None] * np.asarray(rows)
    return roots @ weighted, weighted.T @ weighted  # BLAS works out only half of this square.


def add_moments(sums: Sequence[tuple[AnyArray, AnyArray]]) -> NoiseArrays:
    """Adds up the `weighted_sums` of blocks whose shares total 1."""
    mean, second = (np.sum(parts, axis=0, dtype=np.float64) for parts in zip(*sums, strict=True))
    covariance = second - np.outer(mean, mean)
    return {"mean": np.asarray(mean, np.float32), "covariance": np.asarray(covariance, np.float32)}


def invert_second_moment(mean: AnyArray, covariance: AnyArray) -> np.ndarray:
    """Returns the damped inverse of the second moment. `core.Moments.whitener` says why."""
    mean = np.asarray(mean, np.float64)
    second = len(mean) * (np.asarray(covariance) + np.outer(mean, mean))
    return np.linalg.inv(second + _DAMPING * np.eye(len(mean))).astype(np.float32)


def stored_sample(table: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> NoiseArrays:
    """Draws the one sample that a model keeps for new texts."""
    return {"rows": widen(table[stratified_rows(np.cumsum(weights), _STORED_SAMPLE, rng)])}


def sample_size(weight: float) -> int:
    """Returns at least twice the weight of a block's heaviest row. Fewer draws would drown it."""
    return next((size for size in SAMPLE_SIZES if size >= 2 * weight), SAMPLE_SIZES[-1])


def stratified_rows(cumulative: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Draws one row from each of `size` equal slices of the rows' cumulative weights."""
    points = (np.arange(size) + rng.random(size)) / size * cumulative[-1]
    return np.searchsorted(cumulative[:-1], points, side="right")


def alias_table(chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Builds Walker's alias table, which turns one uniform draw into a draw by these chances.

    Returns the chance that each slot's draw stands, and the slot that takes its place if not. This
    is Vose's method.
    """
    stays = chances * len(chances)
    aliases = np.arange(len(chances), dtype=np.int32)
    _fill_up(stays, aliases, np.flatnonzero(stays < 1), np.flatnonzero(stays >= 1))
    return stays.astype(np.float32), aliases


@compiled
def _fill_up(stays: np.ndarray, aliases: np.ndarray, poor: np.ndarray, rich: np.ndarray) -> None:
    """A rich slot fills poor ones until it is poor itself, and then the next rich one fills it."""
    giver = 0
    for taker in poor:
        while giver < len(rich):
            aliases[taker] = rich[giver]
            stays[rich[giver]] -= 1 - stays[taker]
            if stays[rich[giver]] >= 1:
                break
            taker, giver = rich[giver], giver + 1
