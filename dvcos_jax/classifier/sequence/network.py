"""The sequence network, which reads a text's n-gram vectors in order.

It has a layer on each token, a GRU each way over windows of tokens, and two poolings.
"""

from collections.abc import Mapping
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx, traverse_util
from jax import Array

from dvcos_jax.classifier.sequence.batches import WINDOW, TokenBatch

Parameters = Mapping[str, Array | np.ndarray]
_HIDDEN, _STATE = 128, 64
_NEAR_AN_END = 6  # windows; the attention is told how near each is to the start and to the end


class Network(nnx.Module):
    """A parameter is saved under its path, as `token_kernel`, so these names must not change."""

    def __init__(self, dimensions: int, scores: int, rngs: nnx.Rngs) -> None:
        self.token = nnx.Linear(dimensions, _HIDDEN, rngs=rngs)
        self.gates = nnx.Linear(_HIDDEN, 6 * _STATE, rngs=rngs)
        draw = jax.random.normal(rngs.params(), (2, _STATE, 3 * _STATE))
        self.recurrent = nnx.Param(draw * 0.5 * _STATE**-0.5)
        self.attention = nnx.Linear(2 * _STATE + 2, 1, use_bias=False, rngs=rngs)
        self.output = nnx.Linear(4 * _STATE, scores, rngs=rngs)

    def __call__(self, inputs: Array, lengths: Array) -> Array:
        """Takes `inputs` `[texts, tokens, D]` to `[texts, scores]`. Padding changes nothing."""
        texts, tokens, _ = inputs.shape
        real = (jnp.arange(tokens)[None] < lengths[:, None])[..., None]
        hidden = jnp.where(real, jax.nn.relu(self.token(inputs)), 0)
        windows = hidden.reshape(texts, -1, WINDOW, _HIDDEN).mean(axis=2)
        real = real[:, ::WINDOW]
        states = self._read_both_ways(windows, real)

        place = jnp.cumsum(real, axis=1, dtype=jnp.float32)
        ends = 3 * jnp.exp(jnp.concatenate([-place, place - place[:, -1:]], 2) / _NEAR_AN_END)
        interest = self.attention(jnp.concatenate([states, ends], axis=2))
        attended = (jax.nn.softmax(jnp.where(real, interest, -1e4), axis=1) * states).sum(axis=1)
        highest = jnp.where(real, states, -1).max(axis=1)
        return self.output(jnp.concatenate([attended, highest], axis=1))

    def _read_both_ways(self, windows: Array, real: Array) -> Array:
        """Runs a GRU each way, both in one scan. Their input gates are one product before it."""
        recurrent = self.recurrent[...]

        def advance(state: Array, window: tuple[Array, Array]) -> tuple[Array, Array]:
            gates, present = window
            update, reset, new = jnp.split(gates, 3, 2)
            own = jnp.split(state @ recurrent, 3, 2)
            share = jnp.where(present, jax.nn.sigmoid(update + own[0] - 1), 0)
            state += share * (jnp.tanh(new + jax.nn.sigmoid(reset + own[1]) * own[2]) - state)
            return state, state

        def paired(forward: Array, backward: Array) -> Array:
            return jnp.stack([forward, backward[:, ::-1]]).transpose(2, 0, 1, 3)

        steps = paired(*jnp.split(self.gates(windows), 2, axis=2)), paired(real, real)
        _, states = jax.lax.scan(advance, jnp.zeros((2, len(windows), _STATE)), steps)
        return jnp.concatenate([states[:, 0], states[::-1, 1]], axis=2).swapaxes(0, 1)


def initial(dimensions: int, scores: int, seed: int) -> Parameters:
    """Returns random parameters, under their saved names."""
    state = nnx.state(Network(dimensions, scores, nnx.Rngs(seed % 2**32)))
    return traverse_util.flatten_dict(nnx.to_pure_dict(state), sep="_")


def inputs_of(batch: TokenBatch, mean: np.ndarray, whitener: np.ndarray) -> Array:
    """Sums and whitens the weighted n-grams that start at each token: `[texts, tokens, D]`."""
    rows = jax.lax.bitcast_convert_type(batch.ngrams, jnp.bfloat16).astype(jnp.float32)
    parts = batch.weights[..., None] * (rows - mean.reshape(1, 1, 1, -1))
    return sum(jnp.unstack(parts, axis=2)) @ whitener


def apply(parameters: Parameters, inputs: Array, lengths: Array) -> Array:
    definition = _definition(inputs.shape[2], len(parameters["output_bias"]))
    network = nnx.merge(definition, traverse_util.unflatten_dict(dict(parameters), sep="_"))
    return network(inputs, lengths)


@jax.jit
def score(
    parameters: Parameters, batch: TokenBatch, mean: np.ndarray, whitener: np.ndarray
) -> Array:
    return apply(parameters, inputs_of(batch, mean, whitener), jnp.asarray(batch.lengths))


@cache
def _definition(dimensions: int, scores: int) -> nnx.GraphDef[Network]:
    return nnx.graphdef(nnx.eval_shape(lambda: Network(dimensions, scores, nnx.Rngs(0))))
