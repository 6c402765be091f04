"""The second half of a training step: the surgery, the clipping and the optimiser."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from dvcos_jax.bert import Bert
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.settings.multitask import Settings
from dvcos_jax.surgery.transformation import (
    TaskStatistics,
    dotted_name,
    surgery_states,
    task_statistics,
)

# FROM multitask.trainable: Which of the encoder's weights train, and how fast: all, the upper
# layers, or LoRA adapters.
#
# A run that trains only a part keeps the encoder as its fixed `base`, and that part as a dict by
# name, such as "layers.4.expand.kernel". The optimiser and the checkpoints hold only the dict.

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


# FROM multitask.updates:

ADAM = optax.scale_by_adam(eps=1e-6)
_FROZEN_RATE = 1e-3  # the heads' peak rate on a frozen encoder, unless one is set


class Params(NamedTuple):
    """The weights that are trained."""

    encoder: Any  # a `Bert`, a part of one as `trainable` describes, or None if it is frozen
    heads: tuple[Any, ...]


class TrainingState(NamedTuple):
    """What one step hands to the next. A checkpoint holds its leaves in order, with no names."""

    params: Params
    optimizer: Any
    surgery: Any
    revisited_losses: jax.Array | None = None  # of the last batches after their step, for FAMO


def update(
    settings: Settings,
    optimizer: Any,
    surgery: Any,
    state: TrainingState,
    stack: Params,
    rate: float,
    losses: list[jax.Array] | None = None,
) -> tuple[TrainingState, Params, jax.Array, TaskStatistics | None]:
    """Combines the tasks' gradients into `g`, clips it, and moves the weights.

    Args:
      settings: `clip`, and those of our AdamW.
      optimizer: the user's own, or None for that AdamW.
      surgery: the transformation that makes one `g` of the tasks' gradients, or None.
      state: the state before the step.
      stack: the gradients, on a first axis that has a slot for each task, or one for their sum.
      rate: this step's share of the peak rates.
      losses: the tasks' weighted losses, for a surgery or an optimiser that reads them.

    Returns:
      The new state; the stack, zeroed for the next step; the norm of `g` before clipping; and the
      surgery's statistics, if it has any.
    """
    grads = jax.tree.map(lambda g: g[0], stack)
    statistics = None
    if count_slots(stack) > 1:
        extra = {"losses": jnp.array(losses), "revisited_losses": state.revisited_losses}
        with jax.numpy_dtype_promotion("standard"):
            combined, surgery_state = surgery.update(stack, state.surgery, state.params, **extra)
        _check_combined(combined, grads)
        grads, state = combined, state._replace(surgery=surgery_state)
        if found := surgery_states(surgery_state):
            statistics = task_statistics(found[0])

    norm = jnp.sqrt(sum(jnp.vdot(g, g) for g in jax.tree.leaves(grads)))
    if settings.clip:
        # optax's `clip_by_global_norm` divides by the norm and then multiplies, which rounds
        # differently. With it, a released checkpoint would resume to other weights.
        shrink = settings.clip / jnp.maximum(norm, settings.clip)
        grads = jax.tree.map(lambda g: g * shrink, grads)

    with jax.numpy_dtype_promotion("standard"):  # Adam raises floats to integer powers.
        if optimizer is None:
            params, kept = _adamw(settings, state, grads, rate)
        else:
            value = jnp.array(losses).sum()
            changes, kept = optimizer.update(grads, state.optimizer, state.params, value=value)
            params = optax.apply_updates(state.params, changes)
    state = state._replace(params=params, optimizer=kept)
    return state, jax.tree.map(jnp.zeros_like, stack), norm, statistics


def _adamw(settings: Settings, state: TrainingState, grads: Params, rate: float) -> tuple[Any, Any]:
    """Returns the weights `p - peak * rate * (adam(g) + weight_decay * p)`, and Adam's state."""
    params = state.params
    directions, adam_state = ADAM.update(grads, state.optimizer)
    # The decay keeps no arrays, so its state is made here and stays out of the checkpoints.
    decay = optax.add_decayed_weights(settings.weight_decay, mask=_which_decay)
    directions, _ = decay.update(directions, decay.init(params), params)

    factors = rate_factors(params.encoder, settings.layer_decay)
    peaks = Params(
        jax.tree.map(lambda factor: factor * settings.learning_rate, factors),
        jax.tree.map(lambda _: _peak_rate_of_heads(settings), params.heads),
    )
    moved = jax.tree.map(lambda p, peak, d: p - peak * rate * d, params, peaks, directions)
    if settings.schedule == "sequential" or settings.edition >= 3:
        # While a head waits for its task's turn, its momentum would carry it off, and its second
        # moment would fade, so that its next steps would be several times too long.
        moved = _unless_idle(moved, params, grads)
        adam_state = adam_state._replace(
            mu=_unless_idle(adam_state.mu, state.optimizer.mu, grads),
            nu=_unless_idle(adam_state.nu, state.optimizer.nu, grads),
        )
    return moved, adam_state


def _unless_idle(new: Params, old: Params, grads: Params) -> Params:
    """Returns `new`, but with the `old` values for each head whose gradient is all zeros."""
    heads = []
    for after, before, grad in zip(new.heads, old.heads, grads.heads, strict=True):
        took_part = jnp.array([g.any() for g in jax.tree.leaves(grad)]).any()
        heads.append(jax.tree.map(partial(jnp.where, took_part), after, before))
    return new._replace(heads=tuple(heads))


def _check_combined(combined: Any, like: Params) -> None:
    if list(map(jnp.shape, jax.tree.leaves(combined))) != [g.shape for g in jax.tree.leaves(like)]:
        raise DvcosError(
            "The `surgery` must take gradients that are stacked by task to updates of the "
            "parameters' own shapes. Start its chain with a method such as pcgrad."
        )


def count_slots(stack: Params) -> int:
    """Returns the length of the first axis of a stack of gradients."""
    return len(jax.tree.leaves(stack)[0])


def _which_decay(params: Params) -> Params:
    """Marks the matrices. Biases and scales do not decay."""
    return jax.tree.map(lambda p: p.ndim > 1, params)


def _peak_rate_of_heads(settings: Settings) -> float:
    if settings.head_learning_rate:
        return settings.head_learning_rate
    return _FROZEN_RATE if settings.frozen else settings.learning_rate
