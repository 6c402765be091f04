"""minBERT's layers (Devlin et al. 2019), each for one sequence of length `L` and hidden size `H`.

They come in the order of the forward pass, which `model.py` runs: the embeddings, self-attention,
the encoder layer and the poolings. Dropout and the other architectures' positions follow.

Only the factors of the matrix products are rounded to `dtype`. The weights and all the arithmetic
are in float32.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from dvcos_jax.bert.config import ACTIVATIONS, BertConfig
from dvcos_jax.bert.precision import product

MASKED = -1e30  # finite, so that a sequence of nothing but padding gives no NaN
DISTANCE_BUCKETS = 32  # 16 for the keys up to the query, and 16 for those after it
# The least distance in each bucket but the first. From 8 on, they are `ceil(8 * sqrt(2) ** k)`.
_BUCKET_STARTS = (1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91)


class Embeddings(nnx.Module):
    """Adds up the vectors of each token's word, segment and position, and normalises the sum."""

    def __init__(self, config: BertConfig, rngs: nnx.Rngs) -> None:
        def table(rows: int) -> nnx.Embed:
            return nnx.Embed(rows, config.hidden_size, embedding_init=_normal(config), rngs=rngs)

        self.words = table(config.vocab_size)
        is_modern = config.architecture.is_modern
        self.positions = None if is_modern else table(config.max_position_embeddings)
        has_segments = config.architecture.has_segments
        self.segments = table(config.type_vocab_size) if has_segments else None
        self.norm = layer_norm(config, rngs)
        self.rate = config.hidden_dropout_prob

    def __call__(
        self, words: jax.Array, segments: jax.Array, positions: jax.Array, seed: jax.Array | None
    ) -> jax.Array:
        """Takes rows of `self.words`, and two arrays of row numbers, to hidden states `[L, H]`."""
        summed = words
        if self.segments is not None:
            summed += self.segments(segments)
        if self.positions is not None:
            summed += self.positions(positions)
        return dropout(self.norm(summed), self.rate, seed)


class SelfAttention(nnx.Module):
    """Attention with several heads, in which each token may look at every unmasked token."""

    def __init__(self, config: BertConfig, dtype: Any, rngs: nnx.Rngs) -> None:
        self.query, self.key, self.value, self.output = (
            linear(config, config.hidden_size, config.hidden_size, dtype, rngs) for _ in range(4)
        )
        self.heads = config.num_attention_heads
        self.rate = config.attention_probs_dropout_prob

    def __call__(
        self, x: jax.Array, mask: jax.Array, bias: jax.Array | None, seed: jax.Array | None
    ) -> jax.Array:
        """Takes hidden states `[L, H]` to what their heads find. See `attend`."""
        project = partial(dense, packed=mask.ndim > 1)
        shape = len(x), self.heads, -1
        q, k, v = (project(f, x).reshape(shape) for f in (self.query, self.key, self.value))
        return project(self.output, attend(q, k, v, mask, bias, self.query.dtype, self.rate, seed))


def attend(
    q: jax.Array,
    k: jax.Array,
    v: jax.Array,
    mask: jax.Array,
    bias: jax.Array | None,
    dtype: Any,
    rate: float,
    seed: jax.Array | None,
) -> jax.Array:
    """Computes `softmax(q k' / sqrt(d) + bias) v` for each head, over the unmasked keys.

    It takes three arrays `[L, heads, d]` to `[L, H]`. For one sequence, `mask` is `[L]`. For packed
    rows, it is `[blocks, queries, keys]`: the tokens are cut into equal blocks, and each attends
    only within its own. `bias` is `[heads, queries, keys]`, the same for each block.
    """
    length = len(q)
    mask = mask.reshape(1, 1, 1, -1) if mask.ndim == 1 else mask[:, None]
    q, k, v = (x.reshape(len(mask), mask.shape[-1], *x.shape[1:]) for x in (q, k, v))
    if jax.default_backend() == "cpu":  # It is slower in 16 bits for products as small as these.
        dtype = q.dtype
    scores = product("bqhd,bkhd->bhqk", q, k, dtype) * q.shape[-1] ** -0.5
    if bias is not None:
        scores += bias[None]
    weights = dropout(jax.nn.softmax(jnp.where(mask, scores, MASKED)), rate, seed)
    return product("bhqk,bkhd->bqhd", weights, v, dtype).reshape(length, -1)


class LayerSeeds(NamedTuple):
    """The seeds of a layer's three dropouts. A dropout that has no seed is off."""

    weights: jax.Array | None = None  # for the attention's weights
    attended: jax.Array | None = None  # for the attention's output
    fed: jax.Array | None = None  # for the feed-forward network's output


class EncoderLayer(nnx.Module):
    """One transformer layer: `x = norm(x + attention(x))`, and then `norm(x + ffn(x))`."""

    def __init__(self, config: BertConfig, dtype: Any, rngs: nnx.Rngs) -> None:
        self.attention = SelfAttention(config, dtype, rngs)
        self.attention_norm = layer_norm(config, rngs)
        self.expand = linear(config, config.hidden_size, config.intermediate_size, dtype, rngs)
        self.contract = linear(config, config.intermediate_size, config.hidden_size, dtype, rngs)
        self.output_norm = layer_norm(config, rngs)
        self.activation = config.hidden_act
        self.rate = config.hidden_dropout_prob

    def __call__(
        self, x: jax.Array, mask: jax.Array, bias: jax.Array | None, seeds: LayerSeeds
    ) -> jax.Array:
        """Takes hidden states `[L, H]` to the next layer's."""
        attended = self.attention(x, mask, bias, seeds.weights)
        x = self.attention_norm(x + dropout(attended, self.rate, seeds.attended))
        project = partial(dense, packed=mask.ndim > 1)
        fed = project(self.contract, ACTIVATIONS[self.activation](project(self.expand, x)))
        return self.output_norm(x + dropout(fed, self.rate, seeds.fed))


def _max(states: jax.Array, mask: jax.Array) -> jax.Array:
    return jnp.where(mask.any(), jnp.where(mask[:, None], states, -jnp.inf).max(axis=0), 0)


def _sum(states: jax.Array, mask: jax.Array) -> jax.Array:
    return jnp.where(mask[:, None], states, 0).sum(axis=0)


def _count(states: jax.Array, mask: jax.Array) -> jax.Array:
    return jnp.maximum(mask.sum(dtype=states.dtype), 1)


# Each takes hidden states `[L, H]` and a mask `[L]` to a vector. The names are those of
# sentence-transformers.
POOLINGS = {
    "cls": lambda states, mask: states[0],
    "mean": lambda states, mask: _sum(states, mask) / _count(states, mask),
    "max": _max,
    "mean_sqrt_len_tokens": lambda states, mask: _sum(states, mask) / _count(states, mask) ** 0.5,
}


def unit_length(vectors: jax.Array) -> jax.Array:
    """Scales vectors to length 1 along the last axis. Zero stays zero, with a finite gradient."""
    squares = jnp.sum(vectors * vectors, axis=-1, keepdims=True)
    return vectors * jax.lax.rsqrt(jnp.maximum(squares, 1e-24))


def dropout(x: jax.Array, rate: float, seed: jax.Array | None) -> jax.Array:
    """Zeroes a share `rate` of `x`, and scales the rest to keep the mean.

    Without a seed, it returns `x` as it is. The mask is a hash of each element's place, which fuses
    into the arithmetic around it and is the same on every device. `jax.random.bernoulli` runs
    twenty rounds of a cipher for each element, and on a CPU writes them all to memory.
    """
    if seed is None or rate == 0:
        return x
    # Two rounds of MurmurHash3's finaliser, with one word of the seed going into each.
    bits = jax.lax.iota(jnp.uint32, x.size).reshape(x.shape) * np.uint32(0x9E3779B1) + seed[0]
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B) + seed[1]
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return jnp.where(bits >= np.uint32(rate * 2**32), x * (1 / (1 - rate)), 0)


def draw_seeds(key: jax.Array, *shape: int) -> jax.Array:
    """Returns uint32 seeds `[*shape, 2]`, each of which serves one call of `dropout`."""
    return jax.random.bits(key, (*shape, 2), jnp.uint32)


class RelativeBias(nnx.Module):
    """MPNet's learned score for the distance between two tokens, which every layer shares."""

    def __init__(self, config: BertConfig, rngs: nnx.Rngs) -> None:
        heads = config.num_attention_heads
        self.table = nnx.Embed(DISTANCE_BUCKETS, heads, embedding_init=_normal(config), rngs=rngs)

    def __call__(self, length: int) -> jax.Array:
        """Returns the scores `[heads, queries, keys]` for a row of `length` tokens.

        They serve a packed row too, since packing keeps the distances within each sequence.
        """
        return self.table(jnp.asarray(distance_buckets(length))).transpose(2, 0, 1)


def distance_buckets(length: int) -> np.ndarray:
    """Returns the bucket of the distance from each query to each key, as `[queries, keys]`.

    The buckets are T5's (Raffel et al. 2020), which MPNet uses: one for each distance under 8, and
    then two for each doubling.

    >>> distance_buckets(3).tolist()
    [[0, 17, 18], [1, 0, 17], [2, 1, 0]]
    """
    ahead = np.arange(length)[None, :] - np.arange(length)[:, None]
    buckets = np.searchsorted(_BUCKET_STARTS, np.abs(ahead), side="right")
    return (buckets + (ahead > 0) * (DISTANCE_BUCKETS // 2)).astype(np.int32)


def positions_past_padding(ids: jax.Array, places: jax.Array, pad_id: int) -> jax.Array:
    """Returns each token's row in the table of positions, as RoBERTa and MPNet count them.

    The padding token takes row `pad_id` wherever it stands, and a sequence's other tokens take the
    rows after that in turn. `ids` is `[L]`, and may hold several sequences end to end. `places`
    has each token's place in its own sequence, from 0.

    >>> positions_past_padding(jnp.array([0, 1, 7, 0, 7]), jnp.array([0, 1, 2, 0, 1]), 1).tolist()
    [2, 1, 3, 2, 3]
    """
    is_padding = ids == pad_id
    padding_so_far = jnp.cumsum(is_padding, dtype=places.dtype)
    padding_before = padding_so_far - is_padding.astype(places.dtype)
    starts = jnp.arange(len(ids), dtype=places.dtype) - places
    skipped = padding_before - padding_before[starts]
    return jnp.where(is_padding, pad_id, pad_id + 1 + places - skipped)


@dataclass(frozen=True)
class Initializer:
    """Stands for `nnx.initializers.NAME(*arguments)`. Released pickles may name this class.

    Flax's own are closures, which cannot be pickled and equal no other.
    """

    name: str
    arguments: tuple[float, ...] = ()

    def __call__(self, *call: Any, **options: Any) -> jax.Array:
        return getattr(nnx.initializers, self.name)(*self.arguments)(*call, **options)


def linear(config: BertConfig, inputs: int, outputs: int, dtype: Any, rngs: nnx.Rngs) -> nnx.Linear:
    """Returns a dense layer with BERT's initial weights."""
    options: Any = {"use_bias": not config.architecture.is_modern, "dtype": dtype}
    return nnx.Linear(inputs, outputs, kernel_init=_normal(config), rngs=rngs, **options)


def dense(layer: nnx.Linear, x: jax.Array, packed: bool) -> jax.Array:
    """Computes `x W + b` in float32, from factors in the layer's `dtype`."""
    y = product("ti,io->to", x, layer.kernel[...], layer.dtype, packed)
    return y if layer.bias is None else y + layer.bias[...][None]


def _normal(config: BertConfig) -> Initializer:
    return Initializer("normal", (config.initializer_range,))


def layer_norm(config: BertConfig, rngs: nnx.Rngs) -> nnx.LayerNorm:
    options: Any = {"use_bias": not config.architecture.is_modern, "use_fast_variance": False}
    return nnx.LayerNorm(config.hidden_size, epsilon=config.layer_norm_eps, rngs=rngs, **options)
