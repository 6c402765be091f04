"""Runs an encoder over many sequences in packed batches, and estimates how long that will take."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import islice
from time import perf_counter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dvcos_jax.bert.config import BertConfig
from dvcos_jax.bert.inputs import Packed, Sequences, fixed_length, pack
from dvcos_jax.bert.model import Bert
from dvcos_jax.common.progress import text_bar
from dvcos_jax.runtime.devices import exclude_compile_time
from dvcos_jax.runtime.process import refuse_forked_jax
from dvcos_jax.runtime.resources import cores, thread_map

_NARROWEST = 32  # Narrower rows would be harder to fill, and each width is one compilation.
_MOST_IN_A_ROW = 8
_BATCHES_FOR_A_CORE = 16  # between two looks at the results
_SHARE_OF_PEAK = 0.5  # of one large product's rate, which a whole encoder reaches


def map_sequences(
    function: Callable[[Packed], jax.Array],
    sequences: Sequences,
    tokens: int | None = None,
    verbose: bool = False,
) -> np.ndarray:
    """Returns a function's float32 results for all the sequences, as `[sequences, width]`.

    `function` takes a batch to `[starts, width]`. A batch has room for about `tokens` tokens.
    """
    if not len(sequences):
        nothing = np.zeros(0, int)
        width = jax.eval_shape(function, pack(sequences, nothing, nothing, (1, 1))).shape[1]
        return np.zeros((0, width), np.float32)
    results = None
    for numbers, _, values in _run(function, sequences, tokens, verbose):
        if results is None:
            results = np.empty((len(sequences), values.shape[1]), np.float32)
        results[numbers] = values[: len(numbers)]
    assert results is not None
    return results


def token_states(bert: Bert, sequences: Sequences, verbose: bool) -> np.ndarray:
    """Returns the last hidden state of each of the sequences' tokens, as `[tokens, hidden]`."""
    results = np.empty((len(sequences.ids), bert.config.hidden_size), np.float32)
    for numbers, batch, states in _run(partial(_states, bert), sequences, None, verbose):
        for number, start in zip(numbers, batch.starts, strict=False):
            first, end = sequences.offsets[number : number + 2]
            results[first:end] = states[start : start + end - first]
    return results


@jax.jit
def _states(bert: Bert, batch: Packed) -> jax.Array:
    return bert.packed_states(batch, None).reshape(batch.ids.size, -1)


def _run(
    function: Callable[[Packed], jax.Array], sequences: Sequences, tokens: int | None, verbose: bool
) -> Iterator[tuple[np.ndarray, Packed, np.ndarray]]:
    """Yields what `packed_batches` does, with the function's values for each batch."""
    refuse_forked_jax()
    on_cpu = jax.default_backend() == "cpu"
    if tokens is None:  # a CPU is fastest while a layer's activations fit in its cache
        tokens = 512 if on_cpu else 16384

    def start(item: tuple[np.ndarray, Packed]) -> tuple[np.ndarray, Packed, jax.Array]:
        values = function(item[1])
        return *item, values.block_until_ready() if on_cpu else values

    # One batch leaves a CPU's cores idle between its products, so several run at once there. An
    # accelerator runs ahead of the host by itself.
    start_all: Any = thread_map if on_cpu else map
    at_once = _BATCHES_FOR_A_CORE * (cores() if on_cpu else 1)
    batches = packed_batches(sequences, tokens)
    with exclude_compile_time(text_bar(len(sequences), verbose)) as bar:
        while started := list(start_all(start, list(islice(batches, at_once)))):
            for numbers, batch, values in started:
                yield numbers, batch, np.asarray(values)
            bar.update(sum(len(numbers) for numbers, _, _ in started))  # They ran together.


def packed_batches(sequences: Sequences, tokens: int) -> Iterator[tuple[np.ndarray, Packed]]:
    """Yields every sequence once, as `(numbers, batch)`, with one shape for each width.

    A row starts with the longest sequence that is left, and is filled with the longest that fit.
    The batch's first `len(numbers)` starts are theirs, and copies follow.
    """
    waiting = _LengthQueue(sequences.lengths)
    narrowest = min(_NARROWEST, tokens, int(sequences.lengths.sum()))
    used = set()
    while waiting.lengths:
        width = fixed_length(max(waiting.lengths[-1], narrowest), sequences.max_length)
        height = max(tokens // width, 1)
        numbers, starts = waiting.take(height, width)
        if width not in used:  # Its shape is yet to be compiled, so it may as well be small.
            height = min(height, 1 << (starts[-1] // width).bit_length())
        used.add(width)
        batch = pack(sequences, np.array(numbers), np.array(starts), (height, width))
        filled = np.resize(batch.starts, height * _MOST_IN_A_ROW)
        yield np.array(numbers), batch._replace(starts=filled)


class _LengthQueue:
    """The sequences that are in no batch yet, by their lengths."""

    def __init__(self, lengths: np.ndarray) -> None:
        self._numbers: dict[int, list[int]] = {}
        for number, length in enumerate(lengths.tolist()):
            self._numbers.setdefault(length, []).append(number)
        self.lengths = sorted(self._numbers)

    def take(self, height: int, width: int) -> tuple[list[int], list[int]]:
        """Fills at most `height` rows, and returns the numbers and starts of their sequences."""
        numbers, starts = [], []
        for row in range(height):
            used = 0
            for _ in range(_MOST_IN_A_ROW):
                length = self._best_fit(width - used) if used else self._longest()
                if not length:
                    break
                numbers.append(self._numbers[length].pop())
                starts.append(row * width + used)
                used += length
                if not self._numbers[length]:
                    self.lengths.remove(length)
        return numbers, starts

    def _longest(self) -> int:
        return self.lengths[-1] if self.lengths else 0

    def _best_fit(self, room: int) -> int:
        """Returns the longest length that fills the room, alone or with one more, if there is one.

        Otherwise it returns the longest that fits, or 0.
        """
        fitting = self.lengths[: bisect_right(self.lengths, room)]
        for length in reversed(fitting):
            if length == room or self._numbers.get(room - length):
                return length
        return fitting[-1] if fitting else 0


def seconds_to_read(config: BertConfig, lengths: np.ndarray) -> float:
    """Estimates the time of a forward pass over sequences of these lengths, on this machine."""
    return multiplications(config, lengths) / (_SHARE_OF_PEAK * _multiplications_a_second())


def multiplications(config: BertConfig, lengths: np.ndarray) -> float:
    """Counts those in the matrix products of a forward pass, with no padding."""
    lengths = lengths.astype(float)
    attention = 2 * config.hidden_size * config.num_hidden_layers * (lengths**2).sum()
    return float(weights_in_layers(config) * lengths.sum() + attention)


def weights_in_layers(config: BertConfig) -> int:
    in_a_layer = config.hidden_size * (4 * config.hidden_size + 2 * config.intermediate_size)
    return config.num_hidden_layers * in_a_layer


@cache
def _multiplications_a_second() -> float:
    """Times a product of two square matrices on JAX's default device."""
    side = 768 if jax.default_backend() == "cpu" else 4096
    matrix = jnp.ones((side, side), jnp.float32)
    seconds = []
    for _ in range(4):  # The first also compiles.
        started = perf_counter()
        (matrix @ matrix).block_until_ready()
        seconds.append(perf_counter() - started)
    return side**3 / min(seconds)
