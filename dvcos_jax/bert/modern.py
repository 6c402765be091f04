"""ModernBERT's layer (Warner et al. 2024), and the rotary positions that its attention reads.

LayerNorm comes before each block, no weight has a bias, and the feed-forward network is gated.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from dvcos_jax.bert.config import ACTIVATIONS, BertConfig
from dvcos_jax.bert.layers import MASKED, LayerSeeds, attend, dense, dropout, layer_norm, linear


class Rotary(NamedTuple):
    """What a layer's attention knows of positions."""

    angles: jax.Array  # `[L, half a head]`
    bias: jax.Array | None  # `[1, queries, keys]`, which hides distant keys from a local layer


def rotary(config: BertConfig, number: int, positions: jax.Array, width: int) -> Rotary:
    """Returns the angles for layer `number`, and its reach within a row of `width` tokens."""
    is_global = number % config.global_attn_every_n_layers == 0
    theta = config.global_rope_theta if is_global else config.local_rope_theta
    size = config.hidden_size // config.num_attention_heads
    speeds = 1 / np.float32(theta) ** (np.arange(0, size, 2, dtype=np.float32) / size)
    angles = positions.astype(jnp.float32)[:, None] * speeds[None]
    reach = config.local_attention // 2
    if is_global or width <= reach + 1:
        return Rotary(angles, None)
    places = jnp.arange(width)
    return Rotary(angles, jnp.where(abs(places[:, None] - places[None]) > reach, MASKED, 0)[None])


class RotaryAttention(nnx.Module):
    """Self-attention whose queries and keys are turned by their positions (Su et al. 2021)."""

    def __init__(self, config: BertConfig, dtype: Any, rngs: nnx.Rngs) -> None:
        self.qkv = linear(config, config.hidden_size, 3 * config.hidden_size, dtype, rngs)
        self.output = linear(config, config.hidden_size, config.hidden_size, dtype, rngs)
        self.heads = config.num_attention_heads
        self.rate = config.attention_probs_dropout_prob

    def __call__(
        self, x: jax.Array, mask: jax.Array, place: Rotary, seed: jax.Array | None
    ) -> jax.Array:
        cos, sin = jnp.cos(place.angles)[:, None], jnp.sin(place.angles)[:, None]

        def turned(vectors: jax.Array) -> jax.Array:
            a, b = jnp.split(vectors, 2, axis=-1)
            return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)

        packed = mask.ndim > 1
        q, k, v = jnp.unstack(dense(self.qkv, x, packed).reshape(len(x), 3, self.heads, -1), axis=1)
        mixed = attend(turned(q), turned(k), v, mask, place.bias, self.qkv.dtype, self.rate, seed)
        return dense(self.output, mixed, packed)


class ModernLayer(nnx.Module):
    """`x += attention(norm(x))`, and then `x += ffn(norm(x))`. The first layer skips one norm."""

    def __init__(self, config: BertConfig, dtype: Any, rngs: nnx.Rngs, is_first: bool) -> None:
        size, wide = config.hidden_size, config.intermediate_size
        self.attention_norm = None if is_first else layer_norm(config, rngs)
        self.attention = RotaryAttention(config, dtype, rngs)
        self.feed_norm = layer_norm(config, rngs)
        self.expand = linear(config, size, 2 * wide, dtype, rngs)
        self.contract = linear(config, wide, size, dtype, rngs)
        self.activation = config.hidden_act
        self.rate = config.hidden_dropout_prob

    def __call__(
        self, x: jax.Array, mask: jax.Array, place: Rotary, seeds: LayerSeeds
    ) -> jax.Array:
        """Takes hidden states `[L, H]` to the next layer's."""
        normed = x if self.attention_norm is None else self.attention_norm(x)
        attended = self.attention(normed, mask, place, seeds.weights)
        x += dropout(attended, self.attention.rate, seeds.attended)
        project = partial(dense, packed=mask.ndim > 1)
        inputs, gate = jnp.split(project(self.expand, self.feed_norm(x)), 2, axis=1)
        gated = ACTIVATIONS[self.activation](inputs) * gate
        return x + project(self.contract, dropout(gated, self.rate, seeds.fed))
