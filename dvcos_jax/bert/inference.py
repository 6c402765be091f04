"""Runs a jitted function over many sequences, and gives its rows back in their order."""

from collections.abc import Callable

import jax
import numpy as np
from tqdm import tqdm

from dvcos_jax.bert.batching import Sequences, Tokens, batches
from dvcos_jax.common.forks import refuse_forked_jax


def map_sequences(
    function: Callable[[Tokens], jax.Array],
    sequences: Sequences,
    tokens: int | None = None,
    verbose: bool = False,
) -> np.ndarray:
    """Returns a function's float32 results for all the sequences, as `[sequences, width]`.

    `function` takes a batch to `[rows, width]`. A batch has room for about `tokens` tokens.
    """
    refuse_forked_jax()
    if tokens is None:  # a CPU is fastest while a layer's activations fit in its cache
        tokens = 1024 if jax.default_backend() == "cpu" else 16384
    if not len(sequences):
        width = jax.eval_shape(function, sequences.pad(shape=(1, 1))).shape[1]
        return np.zeros((0, width), np.float32)
    results = None
    with tqdm(
        total=len(sequences), unit=" texts", disable=not verbose, delay=2, leave=False
    ) as bar:
        # JAX runs ahead, so start the next batch before waiting for this one's values.
        started = ((rows, function(batch)) for rows, batch in batches(sequences, tokens))
        following = next(started, None)
        while following is not None:
            rows, values = following
            following = next(started, None)
            if results is None:
                results = np.empty((len(sequences), values.shape[1]), np.float32)
            results[rows] = np.asarray(values)[: len(rows)]
            bar.update(len(rows))
    assert results is not None
    return results
