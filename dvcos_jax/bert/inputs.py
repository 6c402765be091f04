"""The encoder's inputs: token sequences of any lengths, in batches of a few fixed shapes.

A padded batch, `Tokens`, has one sequence in each row. A `Packed` one has several, so that it has
almost no padding. The library trains and predicts on packed batches.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dvcos_jax.bert.config import BertConfig
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.settings.fields import whole


class Tokens(NamedTuple):
    """A padded batch: the arguments of `Bert`, in order. Each is int32 `[rows, length]`."""

    input_ids: np.ndarray
    attention_mask: np.ndarray
    token_type_ids: np.ndarray


@dataclass(frozen=True, eq=False)
class Sequences:
    """Holds unpadded sequences end to end: number `i` is `ids[offsets[i]:offsets[i + 1]]`.

    `BertTokenizer.encode` makes them, and `pad` or `batches` turns them into `Tokens`.
    """

    ids: np.ndarray
    type_ids: np.ndarray
    offsets: np.ndarray
    truncated: np.ndarray  # whether each was cut to `max_length`
    max_length: int
    pad_id: int
    # Where some are windows of one text, the number of each text's first, and then of them all.
    first_windows: np.ndarray | None = field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.truncated)

    @property
    def lengths(self) -> np.ndarray:
        """The number of tokens in each sequence, special tokens included."""
        return np.diff(self.offsets)

    def pad(
        self, rows: Sequence[int] | np.ndarray | None = None, shape: tuple[int, int] | None = None
    ) -> Tokens:
        """Returns the sequences numbered `rows`, by default all, padded to `shape`.

        The default shape has their number, and the least of a few fixed lengths that holds them.
        Rows beyond theirs are all padding.
        """
        rows = np.arange(len(self)) if rows is None else np.asarray(rows, np.int64)
        starts = self.offsets[:-1][rows]
        ends = self.offsets[1:][rows]
        longest = int((ends - starts).max(initial=0))
        shape = shape or (len(rows), fixed_length(longest, self.max_length))
        if shape[0] < len(rows) or shape[1] < longest:
            raise DvcosError(f"`shape` is {shape}, and must be at least {(len(rows), longest)}.")

        places = starts[:, None] + np.arange(shape[1])
        mask = np.zeros(shape, bool)
        mask[: len(rows)] = places < ends[:, None]
        real_places = places[mask[: len(rows)]]
        ids = np.full(shape, self.pad_id, np.int32)
        ids[mask] = self.ids[real_places]
        types = np.zeros(shape, np.int32)
        types[mask] = self.type_ids[real_places]
        return Tokens(ids, mask.astype(np.int32), types)

    def take(self, rows: np.ndarray) -> "Sequences":
        places, offsets = spans(self.offsets, rows)
        ids, types = self.ids[places], self.type_ids[places]
        return Sequences(ids, types, offsets, self.truncated[rows], self.max_length, self.pad_id)

    @property
    def text_offsets(self) -> np.ndarray:
        """Text `i` has the sequences from `text_offsets[i]` up to `text_offsets[i + 1]`."""
        return np.arange(len(self) + 1) if self.first_windows is None else self.first_windows

    def take_texts(self, texts: np.ndarray) -> "Sequences":
        """Returns all the windows of the texts with these numbers."""
        if self.first_windows is None:
            return self.take(texts)
        rows, offsets = spans(self.first_windows, texts)
        return replace(self.take(rows), first_windows=offsets)

    def window_shares(self) -> np.ndarray:
        """Returns each sequence's share of its text's vector, which is its share of the tokens."""
        offsets = self.text_offsets
        totals = np.repeat(np.diff(self.offsets[offsets]), np.diff(offsets))
        return (self.lengths / np.maximum(totals, 1)).astype(np.float32)

    def mean_of_windows(self, vectors: np.ndarray) -> np.ndarray:
        """Takes a vector for each sequence to one for each text."""
        if self.first_windows is None:
            return vectors
        return np.add.reduceat(vectors * self.window_shares()[:, None], self.first_windows[:-1])


def spans(offsets: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Joins the ranges from `offsets[row]` to `offsets[row + 1]`, and returns their new offsets."""
    lengths = offsets[1:][rows] - offsets[:-1][rows]
    new = np.append(0, np.cumsum(lengths))
    return np.arange(new[-1]) + np.repeat(offsets[:-1][rows] - new[:-1], lengths), new


def batches(sequences: Sequences, tokens: int = 1024) -> Iterator[tuple[np.ndarray, Tokens]]:
    """Yields every sequence once, longest first, in batches of a few fixed shapes.

    Each item is `(rows, batch)`: the sequences' numbers, and their `Tokens`. A batch has room for
    about `tokens` tokens, and there is one shape for each fixed length, so a jitted function
    compiles a few times at most. Only the last batch can have rows of padding, which follow the
    `len(rows)` real ones. If that batch is small, its number of rows in all is a power of two.

    >>> from dvcos_jax.bert import BertTokenizer
    >>> sequences = BertTokenizer.from_pretrained(checkpoint).encode(["cats", "cats and dogs"])
    >>> [(rows.tolist(), batch.input_ids.shape) for rows, batch in batches(sequences)]
    [([1, 0], (2, 8))]
    """
    whole(1).check("tokens", tokens)
    lengths = sequences.lengths
    order = np.argsort(-lengths, kind="stable")
    used = set()
    while len(order):
        length = fixed_length(int(lengths[order[0]]), sequences.max_length)
        room = max(tokens // length, 1)
        rows, order = order[:room], order[room:]
        if length not in used:  # Its shape is yet to be compiled, so it may as well be small.
            room = min(room, 1 << (len(rows) - 1).bit_length())
        used.add(length)
        yield rows, sequences.pad(rows, (room, length))


def fixed_length(length: int, limit: int) -> int:
    """Rounds a length up to 8, 12, 16, 24, 32, 48 and so on, or to `limit`."""
    power_of_two = 1 << (max(length, 8) - 1).bit_length()
    halfway = power_of_two * 3 // 4  # between that power and the one before
    rounded = halfway if 8 < length <= halfway else power_of_two
    return min(rounded, limit)


def whole_tiles(width: int) -> int:
    """Rounds a row's width up to what the device's matrix units take: 8, or 128 on a TPU."""
    tile = 128 if jax.default_backend() == "tpu" else 8
    return -(-width // tile) * tile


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
        row, most = 0, width - length
        while row < len(used) and used[row] > most:
            row += 1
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
    firsts = sequences.offsets[numbers]
    lengths = sequences.offsets[numbers + 1] - firsts
    within = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    sources, own_starts = np.repeat(firsts, lengths) + within, np.repeat(starts, lengths)
    places = own_starts + within
    ids[places], types[places] = sequences.ids[sources], sequences.type_ids[sources]
    positions[places], owners[places] = within, own_starts
    ids, types, positions, owners = arrays.reshape(4, *shape)
    return Packed(ids, types, positions, owners, starts.astype(np.int32))


def pool_packed(states: jax.Array, packed: Packed, pooling: str) -> jax.Array:
    """Pools hidden states `[rows, width, hidden]` into one vector for each of the starts."""
    flat = states.reshape(-1, states.shape[-1])
    if pooling == "cls":
        return flat[packed.starts]
    if pooling == "max":
        return jax.ops.segment_max(flat, packed.owners.ravel(), len(flat))[packed.starts]
    # Each token gets its sequence's sum, as in attention. A scatter is slow on an accelerator.
    weights = (packed.owners[:, :, None] == packed.owners[:, None, :]).astype(states.dtype)
    counts = weights.sum(axis=2, keepdims=True)
    weights /= counts if pooling == "mean" else jnp.sqrt(counts)
    return jnp.matmul(weights, states, precision="highest").reshape(flat.shape)[packed.starts]


def check_ids(ids: Any, name: str, size: int) -> jax.Array:
    """Returns the ids as an array, after checking that they are integers from 0 to `size - 1`.

    Values cannot be checked under `jit`, where an id that is too large gives NaN.
    """
    traced = isinstance(ids, jax.core.Tracer)
    ids = ids if traced else np.asarray(ids)
    if not jnp.issubdtype(ids.dtype, jnp.integer):
        raise DvcosError(f"`{name}` holds {ids.dtype}, not integers. Use a BertTokenizer on texts.")
    if traced:
        return ids
    outside = ids[(ids < 0) | (ids >= size)]
    if len(outside):
        raise DvcosError(
            f"`{name}` holds {outside[0]}, and this model's run from 0 to {size - 1}. Use the "
            f"checkpoint's own tokenizer."
        )
    return jnp.asarray(ids)


def mask_and_types(
    config: BertConfig, ids: jax.Array, mask: Any, types: Any
) -> tuple[jax.Array, jax.Array]:
    """Checks the shapes of a padded batch, and fills in a mask or segments that it lacks."""
    limit = config.longest_sequence
    if ids.ndim not in (1, 2) or not 0 < ids.shape[-1] <= limit:
        raise DvcosError(
            f"`input_ids` has the shape {ids.shape}, and must be [batch, length] or [length] "
            f"with a length from 1 to {limit}. BertTokenizer cuts texts to fit."
        )
    mask = jnp.ones(ids.shape, bool) if mask is None else jnp.asarray(mask).astype(bool)
    types = jnp.zeros_like(ids) if types is None else types
    types = check_ids(types, "token_type_ids", config.type_vocab_size)
    for name, array in (("attention_mask", mask), ("token_type_ids", types)):
        if array.shape != ids.shape:
            raise DvcosError(
                f"`{name}` has the shape {array.shape}, and must have that of `input_ids`, "
                f"{ids.shape}."
            )
    return mask, types
