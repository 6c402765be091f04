"""Runs an encoder over many sequences in packed batches, and estimates how long that will take."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import cache, partial
from itertools import islice
from operator import is_
from time import perf_counter
from typing import Any
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np

from dvcos_jax.bert.config import BertConfig
from dvcos_jax.bert.inputs import Packed, Sequences, fixed_length, pack, whole_tiles
from dvcos_jax.bert.model import Bert
from dvcos_jax.bert.precision import COMPILER_OPTIONS
from dvcos_jax.common.progress import text_bar
from dvcos_jax.runtime.devices import exclude_compile_time
from dvcos_jax.runtime.flat import Flat
from dvcos_jax.runtime.resources import cores, thread_map
from dvcos_jax.runtime.startup import start_jax

_NARROWEST = 32  # Narrower rows would be harder to fill, and each width is one compilation.
_WIDE = 512  # Rows are wider only for a text that needs it.
_TOKENS_FOR_A_SEQUENCE = 4  # A batch has room for one sequence to so many of its tokens.
_BATCHES_FOR_A_CORE = 16  # between two looks at the results
_SHARE_OF_PEAK = 0.5  # of one large product's rate, which a whole encoder is assumed to reach
_FEW_WEIGHTS = 10**6  # in the layers of an encoder whose batch is quick on a CPU
_WORTH_A_SHAPE = {"cpu": 5e9, "accelerator": 5e13}  # multiplications in attention
_PLACED: WeakKeyDictionary[Bert, Any] = WeakKeyDictionary()


def sentence_vectors(
    bert: Bert,
    sequences: Sequences,
    poolings: tuple[str, ...],
    steps: Any = (),
    tokens: int | None = None,
    verbose: bool = False,
) -> np.ndarray:
    """Joins each text's `poolings` end to end, and puts them through a recipe's `steps`.

    Returns float32 `[texts, width]`. A batch has room for about `tokens` tokens.
    """
    vectors = np.empty((len(sequences), len(poolings) * bert.config.hidden_size), np.float32)
    if len(sequences):
        for numbers, _, values in _run(bert, sequences, poolings, tokens, verbose):
            vectors[numbers] = values[: len(numbers)]
    vectors = sequences.mean_of_windows(vectors)
    for step in steps:
        vectors = step(vectors)
    return np.ascontiguousarray(vectors)


def token_states(bert: Bert, sequences: Sequences, verbose: bool) -> np.ndarray:
    """Returns the last hidden state of each of the sequences' tokens, as `[tokens, hidden]`."""
    results = np.empty((len(sequences.ids), bert.config.hidden_size), np.float32)
    for numbers, batch, states in _run(bert, sequences, (), None, verbose):
        for number, start in zip(numbers, batch.starts, strict=False):
            first, end = sequences.offsets[number : number + 2]
            results[first:end] = states[start : start + end - first]
    return results


@partial(jax.jit, static_argnums=0, compiler_options=COMPILER_OPTIONS)
def _forward(poolings: tuple[str, ...], weights: Flat, batch: Packed) -> jax.Array:
    """Returns a vector for each start, or with no `poolings`, for each token."""
    bert = weights.tree()
    if not poolings:
        return bert.packed_states(batch, None).reshape(batch.ids.size, -1)
    # XLA runs the encoder once, however many poolings follow it.
    return jnp.concatenate([bert.embed_packed(batch, name, None) for name in poolings], axis=1)


def _run(
    bert: Bert,
    sequences: Sequences,
    poolings: tuple[str, ...],
    tokens: int | None,
    verbose: bool,
) -> Iterator[tuple[np.ndarray, Packed, np.ndarray]]:
    """Yields what `packed_batches` does, with the values of `_forward` for each batch."""
    on_cpu = start_jax() == "cpu"
    if tokens is None:  # a CPU is fastest while a layer's activations fit in its cache
        tokens = 512 if on_cpu else 16384
    weights = _place(bert, on_cpu)
    exact = cache(lambda: Flat.of(bert.astype("float32")))  # for a batch that overflows float16

    def start(item: tuple[np.ndarray, Packed]) -> tuple[np.ndarray, Packed, jax.Array]:
        values = _forward(poolings, weights, item[1])
        return *item, values.block_until_ready() if on_cpu else values

    # One batch leaves a CPU's cores idle between its products, so several run at once there. An
    # accelerator runs ahead of the host by itself.
    start_all: Any = thread_map if on_cpu else map
    at_once = _BATCHES_FOR_A_CORE * (cores() if on_cpu else 1)
    batches = packed_batches(sequences, tokens, bert.config)
    with exclude_compile_time(text_bar(len(sequences), verbose)) as bar:
        while started := list(start_all(start, list(islice(batches, at_once)))):
            for numbers, batch, values in started:
                if bert.dtype == np.float16 and not np.isfinite(values).all():
                    yield numbers, batch, np.asarray(_forward(poolings, exact(), batch))
                else:
                    yield numbers, batch, np.asarray(values)
            bar.update(sum(len(numbers) for numbers, _, _ in started))  # They ran together.


def _place(bert: Bert, on_cpu: bool) -> Flat:
    """Returns the weights as `_forward` takes them, and keeps those until the `Bert` changes.

    On a CPU the layers' matrices are rounded here, which takes longer than reading a text. All the
    arrays are committed to a device, or JAX would compile again for an encoder that is training.
    """
    flat = Flat.of(bert)
    given, placed = _PLACED.get(bert, (None, None))
    if given and given.layout is flat.layout and all(map(is_, given.arrays, flat.arrays)):
        return placed
    rounds = on_cpu and bert.dtype != np.float32
    kernels = {id(x) for x in jax.tree.leaves(bert.layers) if rounds and x.ndim == 2}
    arrays = [np.asarray(x).astype(bert.dtype) if id(x) in kernels else x for x in flat.arrays]
    on_device = (x.devices() for x in flat.arrays if isinstance(x, jax.Array))
    device, *others = next(on_device, jax.local_devices()[:1])
    _PLACED[bert] = flat, Flat(arrays if others else jax.device_put(arrays, device), flat.layout)
    return _PLACED[bert][1]


def packed_batches(
    sequences: Sequences, tokens: int, config: BertConfig
) -> Iterator[tuple[np.ndarray, Packed]]:
    """Yields every sequence once, as `(numbers, batch)`, in as few shapes as serve well.

    A row starts with the longest sequence that is left, and is filled with the longest that fit.
    The batch's first `len(numbers)` starts are theirs, and copies follow.
    """
    waiting = _LengthQueue(sequences.lengths)
    left = int(sequences.lengths.sum())
    shape = _first_shape(sequences, tokens, config)
    while waiting.lengths:
        narrower = whole_tiles(fixed_length(max(waiting.lengths[-1], _NARROWEST), shape[1]))
        if repays_a_shape(config, left, shape[1] - narrower):
            shape = max(tokens // narrower, 1), narrower
        most = max(shape[0] * shape[1] // _TOKENS_FOR_A_SEQUENCE, 1)
        numbers, starts = map(np.array, waiting.take(*shape, most))
        left -= int((sequences.offsets[numbers + 1] - sequences.offsets[numbers]).sum())
        batch = pack(sequences, numbers, starts, shape)
        yield numbers, batch._replace(starts=np.resize(batch.starts, most))


def _first_shape(sequences: Sequences, tokens: int, config: BertConfig) -> tuple[int, int]:
    """Gives a small job one row, and any other a whole batch that is wide enough for all of it."""
    longest, total = int(sequences.lengths.max()), int(sequences.lengths.sum())

    def power_of_two(length: int) -> int:
        return 1 << (max(length, _NARROWEST) - 1).bit_length()

    widest = whole_tiles(max(min(sequences.max_length, power_of_two(max(longest, _WIDE))), longest))
    if start_jax() != "cpu" or weights_in_layers(config) < _FEW_WEIGHTS:
        return 1 if total <= widest else max(tokens // widest, 1), widest  # Any batch is quick.
    if total <= tokens // 2:
        return 1, power_of_two(total)
    width = min(power_of_two(longest), widest)
    return max(tokens // width, 1), width


def repays_a_shape(config: BertConfig, tokens: float, columns: int) -> bool:
    """Whether rows that are so many `columns` narrower save more time than compiling them takes."""
    saved = 2 * config.hidden_size * config.num_hidden_layers * columns * tokens
    return saved > _WORTH_A_SHAPE["cpu" if start_jax() == "cpu" else "accelerator"]


class _LengthQueue:
    """The sequences that are in no batch yet, by their lengths."""

    def __init__(self, lengths: np.ndarray) -> None:
        self._numbers: dict[int, list[int]] = {}
        for number, length in enumerate(lengths.tolist()):
            self._numbers.setdefault(length, []).append(number)
        self.lengths = sorted(self._numbers)

    def take(self, height: int, width: int, most: int) -> tuple[list[int], list[int]]:
        """Fills `height` rows with at `most` so many, and returns their numbers and starts."""
        numbers: list[int] = []
        starts = []
        for row in range(height):
            used = 0
            while len(numbers) < most:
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
    wide = (2 + config.architecture.is_modern) * config.intermediate_size
    in_a_layer = config.hidden_size * (4 * config.hidden_size + wide)
    return config.num_hidden_layers * in_a_layer


@cache
def _multiplications_a_second() -> float:
    """Times a product of two square matrices on JAX's default device."""
    side = 768 if start_jax() == "cpu" else 4096
    matrix = jax.device_put(np.ones((side, side), np.float32))
    seconds = []
    for _ in range(4):  # The first also compiles.
        started = perf_counter()
        (matrix @ matrix).block_until_ready()
        seconds.append(perf_counter() - started)
    return side**3 / min(seconds)
