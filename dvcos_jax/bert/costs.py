"""Estimates the memory and the time that an encoder will take, before the work starts."""

from functools import cache
from time import perf_counter

import jax
import jax.numpy as jnp
import numpy as np

from dvcos_jax.bert.config import BertConfig
from dvcos_jax.common.devices import require_device_memory
from dvcos_jax.common.memory import require_memory

# Loading holds the file and the model. Tuning adds the weights in training, Adam's two moments and
# two gradients, for the layers and for only a few rows of the table of words.
_COPIES_TO_LOAD, _COPIES_TO_TUNE = 3, 5
_TUNING_TOKENS = 2048  # in a micro-batch
_SHARE_OF_PEAK = 0.5  # of one large product's rate, which a whole encoder reaches
_PROBE_SIDE = {"cpu": 768}


def require_room(config: BertConfig, name: str, for_tuning: bool) -> None:
    """Refuses an encoder that will not fit in the host's memory, or in the accelerator's."""
    layers = _weights_in_layers(config)
    weights = layers + config.vocab_size * config.hidden_size
    tuning = 0
    if for_tuning:
        widths = 10 * config.hidden_size + 3 * config.intermediate_size
        tuning = _COPIES_TO_TUNE * layers + _TUNING_TOKENS * widths * config.num_hidden_layers
    purpose = f"Fine-tuning {name}" if for_tuning else f"The encoder {name}"
    remedy = f"Choose a smaller `encoder`{', or leave out `fine_tune`' if for_tuning else ''}."
    on_cpu = jax.default_backend() == "cpu"
    require_memory(4 * (_COPIES_TO_LOAD * weights + on_cpu * tuning), purpose, remedy)
    if not on_cpu:
        require_device_memory(jax.local_devices()[0], 4 * (2 * weights + tuning), purpose, remedy)


def seconds_to_read(config: BertConfig, lengths: np.ndarray) -> float:
    """Estimates the time of a forward pass over sequences of these lengths, on this machine."""
    return multiplications(config, lengths) / (_SHARE_OF_PEAK * _multiplications_a_second())


def multiplications(config: BertConfig, lengths: np.ndarray) -> float:
    """Counts those in the matrix products of a forward pass, with no padding."""
    lengths = lengths.astype(float)
    attention = 2 * config.hidden_size * config.num_hidden_layers * (lengths**2).sum()
    return float(_weights_in_layers(config) * lengths.sum() + attention)


def _weights_in_layers(config: BertConfig) -> int:
    in_a_layer = config.hidden_size * (4 * config.hidden_size + 2 * config.intermediate_size)
    return config.num_hidden_layers * in_a_layer


@cache
def _multiplications_a_second() -> float:
    """Times a product of two square matrices on JAX's default device."""
    side = _PROBE_SIDE.get(jax.default_backend(), 4096)
    matrix = jnp.ones((side, side), jnp.float32)
    seconds = []
    for _ in range(4):  # The first also compiles.
        started = perf_counter()
        (matrix @ matrix).block_until_ready()
        seconds.append(perf_counter() - started)
    return side**3 / min(seconds)
