"""Which of the encoder's weights train, and how fast: all, the upper layers, or LoRA adapters.

A run that trains only a part keeps the encoder as its fixed `base`, and that part as a dict by
name, such as "layers.4.expand.kernel". The optimiser and the checkpoints hold only the dict.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dvcos_jax.bert import Bert
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.settings.multitask import Settings
from dvcos_jax.surgery.masks import dotted_name

_ADAPTED = ("attention.query.kernel", "attention.value.kernel")  # as in Hu et al. 2022
_LORA_SCALE = 2.0  # the paper's alpha over the rank


def parted(bert: Bert, settings: Settings) -> tuple[Any, Bert | None]:
    """Returns the weights to train, and the base if those are not the whole encoder."""
    if not (settings.frozen_layers or settings.lora_rank):
        return bert, None
    layers, rank = bert.config.num_hidden_layers, settings.lora_rank
    if settings.frozen_layers >= layers:
        raise DvcosError(
            f"`frozen_layers` is {settings.frozen_layers}, and the encoder has {layers} layers. "
            f"Lower it, or set `frozen` to train only the heads."
        )
    rng = np.random.default_rng([settings.seed, rank])
    trained = {}
    for path, weights in jax.tree.leaves_with_path(bert):
        name = dotted_name(path)
        if _depth(name, layers) <= settings.frozen_layers:
            continue
        if not rank:
            trained[name] = jnp.array(weights, copy=True)
        elif name.endswith(_ADAPTED):
            inputs, outputs = weights.shape
            down = rng.normal(0, inputs**-0.5, (inputs, rank))
            trained[f"{name}.down"] = jnp.array(down, jnp.float32)
            trained[f"{name}.up"] = jnp.zeros((rank, outputs), jnp.float32)
    return trained, bert


def joined(trained: Any, base: Bert | None) -> Any:
    """Returns the whole encoder. An adapter is merged into its matrix, as `W + 2 down up`."""
    if base is None:
        return trained

    def current(path: jax.tree_util.KeyPath, weights: jax.Array) -> jax.Array:
        name = dotted_name(path)
        if f"{name}.up" in trained:
            return weights + _LORA_SCALE * trained[f"{name}.down"] @ trained[f"{name}.up"]
        return trained.get(name, weights)

    return jax.tree.map_with_path(current, base)


def rate_factors(trained: Any, decay: float) -> Any:
    """Gives each weight a factor on its rate: 1 in the top layer, and `decay` times less below."""
    names = [dotted_name(path).split(".") for path, _ in jax.tree.leaves_with_path(trained)]
    layers = 1 + max((int(name[1]) for name in names if name[0] == "layers"), default=0)
    return jax.tree.map_with_path(
        lambda path, _: decay ** (layers - _depth(dotted_name(path), layers)), trained
    )


def _depth(name: str, layers: int) -> int:
    """Counts the layers from 1. The embeddings are at 0, and the pooler is with the top layer."""
    part, _, rest = name.partition(".")
    if part == "layers":
        return 1 + int(rest.partition(".")[0])
    return layers if part == "pooler" else 0
