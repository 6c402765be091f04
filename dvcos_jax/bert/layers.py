"""BERT's layers (Devlin et al. 2019), each for one sequence of length `L` and hidden size `H`.

Only the matrix products and the activation run in `dtype`. The weights, the residual sums, the
softmax and the normalisations stay in float32.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from dvcos_jax.bert.config import ACTIVATIONS, BertConfig
from dvcos_jax.bert.dropout import dropout
from dvcos_jax.bert.initializers import Initializer
from dvcos_jax.bert.positions import DISTANCE_BUCKETS, distance_buckets

_MASKED = -1e30  # finite, so that a sequence of nothing but padding gives no NaN


def _normal(config: BertConfig) -> Initializer:
    return Initializer("normal", (config.initializer_range,))


def linear(config: BertConfig, inputs: int, outputs: int, dtype: Any, rngs: nnx.Rngs) -> nnx.Linear:
    """Returns a dense layer with BERT's initial weights."""
    return nnx.Linear(inputs, outputs, kernel_init=_normal(config), dtype=dtype, rngs=rngs)


def _norm(config: BertConfig, rngs: nnx.Rngs) -> nnx.LayerNorm:
    return nnx.LayerNorm(
        config.hidden_size, epsilon=config.layer_norm_eps, use_fast_variance=False, rngs=rngs
    )


class Embeddings(nnx.Module):
    """Adds up the vectors of each token's word, segment and position, and normalises the sum."""

    def __init__(self, config: BertConfig, rngs: nnx.Rngs) -> None:
        def table(rows: int) -> nnx.Embed:
            return nnx.Embed(rows, config.hidden_size, embedding_init=_normal(config), rngs=rngs)

        self.words = table(config.vocab_size)
        self.positions = table(config.max_position_embeddings)
        has_segments = config._architecture.has_segments
        self.segments = table(config.type_vocab_size) if has_segments else None
        self.norm = _norm(config, rngs)
        self.rate = config.hidden_dropout_prob

    def __call__(
        self, ids: jax.Array, segments: jax.Array, positions: jax.Array, seed: jax.Array | None
    ) -> jax.Array:
        """Takes three arrays of row numbers, each `[L]`, to the first hidden states `[L, H]`."""
        summed = self.words(ids)
        if self.segments is not None:
            summed += self.segments(segments)
        summed += self.positions(positions)
        return dropout(self.norm(summed), self.rate, seed)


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
        """Computes `softmax(q k' / sqrt(d) + bias) v` for each head, over the unmasked keys.

        `x` is `[L, H]`. For one sequence, `mask` is `[L]`. For packed rows, it is `[blocks,
        queries, keys]`: `x` is cut into equal blocks, and a token attends only within its own.
        `bias` is `[heads, queries, keys]`, the same for each block.
        """
        mask = mask.reshape(1, 1, 1, -1) if mask.ndim == 1 else mask[:, None]
        shape = len(mask), mask.shape[-1], self.heads, -1
        q, k, v = (f(x).reshape(shape) for f in (self.query, self.key, self.value))
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k, preferred_element_type=x.dtype)
        scores *= q.shape[-1] ** -0.5
        if bias is not None:
            scores += bias[None]
        scores = jnp.where(mask, scores, _MASKED)
        weights = dropout(jax.nn.softmax(scores), self.rate, seed).astype(v.dtype)
        return self.output(jnp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape))


class LayerSeeds(NamedTuple):
    """The seeds of a layer's three dropouts. A dropout that has no seed is off."""

    weights: jax.Array | None = None  # for the attention's weights
    attended: jax.Array | None = None  # for the attention's output
    fed: jax.Array | None = None  # for the feed-forward network's output


class EncoderLayer(nnx.Module):
    """One transformer layer: attention, then a feed-forward network, each with a residual sum."""

    def __init__(self, config: BertConfig, dtype: Any, rngs: nnx.Rngs) -> None:
        self.attention = SelfAttention(config, dtype, rngs)
        self.attention_norm = _norm(config, rngs)
        self.expand = linear(config, config.hidden_size, config.intermediate_size, dtype, rngs)
        self.contract = linear(config, config.intermediate_size, config.hidden_size, dtype, rngs)
        self.output_norm = _norm(config, rngs)
        self.activation = config.hidden_act
        self.rate = config.hidden_dropout_prob

    def __call__(
        self, x: jax.Array, mask: jax.Array, bias: jax.Array | None, seeds: LayerSeeds
    ) -> jax.Array:
        """Takes hidden states `[L, H]` to the next layer's."""
        attended = self.attention(x, mask, bias, seeds.weights).astype(x.dtype)
        x = self.attention_norm(x + dropout(attended, self.rate, seeds.attended))
        fed = self.contract(ACTIVATIONS[self.activation](self.expand(x))).astype(x.dtype)
        return self.output_norm(x + dropout(fed, self.rate, seeds.fed))
