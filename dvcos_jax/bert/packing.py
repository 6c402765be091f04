"""Packs several sequences into each row, so that a batch of any lengths has almost no padding."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dvcos_jax.bert.batching import Sequences
from dvcos_jax.bert.pooling import POOLINGS


class Packed(NamedTuple):
    """A batch of packed rows. The first four arrays are `[rows, width]`.

    A sequence's start is the place of its first token, in the rows laid end to end. A token's owner
    is the start of its sequence, and it attends only to tokens with the same owner.
    """

    ids: Any
    type_ids: Any
    positions: Any
    owners: Any  # -1 for padding
    starts: Any  # [sequences]


def first_fit(lengths: Sequence[int], width: int) -> list[int]:
    """Puts each sequence in the first row that has room for it, and returns their starts."""
    starts = []
    used: list[int] = []  # the tokens in each row so far
    for length in lengths:
        row = next((i for i, taken in enumerate(used) if taken + length <= width), len(used))
        if row == len(used):
            used.append(0)
        starts.append(row * width + used[row])
        used[row] += length
    return starts


def pack(
    sequences: Sequences, numbers: np.ndarray, starts: np.ndarray, shape: tuple[int, int]
) -> Packed:
    """Puts the sequences of those `numbers` at `starts`, in rows of that `shape`.

    A sequence may be named twice with the same start, which fills a fixed number of starts.
    """
    arrays = np.zeros((4, shape[0] * shape[1]), np.int32)
    ids, types, positions, owners = arrays
    ids[:] = sequences.pad_id
    owners[:] = -1
    for number, start in zip(numbers, starts, strict=True):
        source = slice(*sequences.offsets[number : number + 2])
        length = source.stop - source.start
        place = slice(start, start + length)
        ids[place] = sequences.ids[source]
        types[place] = sequences.type_ids[source]
        positions[place] = np.arange(length)
        owners[place] = start
    ids, types, positions, owners = arrays.reshape(4, *shape)
    return Packed(ids, types, positions, owners, starts.astype(np.int32))


def pool_packed(states: jax.Array, packed: Packed, pooling: str) -> jax.Array:
    """Pools hidden states `[rows, width, hidden]` into one vector for each of the starts."""
    states = states.reshape(-1, states.shape[-1])
    if pooling == "cls":
        return states[packed.starts]
    masks = packed.starts[:, None] == packed.owners.reshape(1, -1)
    if pooling != "mean":
        return jax.vmap(POOLINGS[pooling], (None, 0))(states, masks)
    weights = masks.astype(states.dtype)
    return jnp.matmul(weights / weights.sum(axis=1, keepdims=True), states, precision="highest")


def pool_by_row(states: jax.Array, packed: Packed, pooling: str) -> jax.Array:
    """Gives what `pool_packed` does, and reads only each sequence's own row.

    This is cheaper for a large batch, and dearer to differentiate.
    """
    rows, places = jnp.divmod(packed.starts, states.shape[1])
    if pooling == "cls":
        return states[rows, places]
    masks = packed.owners[rows] == packed.starts[:, None]
    return jax.vmap(POOLINGS[pooling])(states[rows], masks)
