"""The second half of a training step: the surgery, the clipping and AdamW."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from dvcos_jax.bert import Bert
from dvcos_jax.settings.multitask import Settings

_FROZEN_RATE = 1e-3  # the heads' peak rate on a frozen encoder, unless one is set


class Params(NamedTuple):
    """The weights that are trained."""

    encoder: Bert | None  # It is None if the encoder is frozen.
    heads: tuple[Any, ...]


class TrainingState(NamedTuple):
    """What one step hands to the next. A checkpoint holds its leaves in order, with no names."""

    params: Params
    adam: Any
    surgery: Any


def update(
    settings: Settings, adam: Any, surgery: Any, state: TrainingState, stack: Params, rate: float
) -> tuple[TrainingState, Params, jax.Array, Any]:
    """Moves the weights by `p -= peak * rate * (adam(clip(g)) + weight_decay * p)`.

    Args:
      settings: the peak rates, `clip` and `weight_decay`.
      adam: optax's `scale_by_adam`.
      surgery: the transformation that makes one `g` of the tasks' gradients, or None.
      state: the state before the step.
      stack: the gradients, on a first axis that has a slot for each task, or one for their sum.
      rate: this step's share of the peak rates.

    Returns:
      The new state; the stack, zeroed for the next step; the norm of `g` before clipping; and the
      norms and cosines of the tasks' gradients, or None if they came summed.
    """
    slots = count_slots(stack)
    if slots == 1:
        grads = jax.tree.map(lambda g: g[0], stack)
        surgery_state = state.surgery
        conflict = None
    else:
        grads, surgery_state = surgery.update(stack, state.surgery)
        conflict = surgery_state.norms[:slots], surgery_state.cosines[:slots, :slots]

    norm = jnp.sqrt(sum(jnp.vdot(g, g) for g in jax.tree.leaves(grads)))
    if settings.clip:
        # optax's `clip_by_global_norm` divides by the norm and then multiplies, which rounds
        # differently. With it, a released checkpoint would resume to other weights.
        shrink = settings.clip / jnp.maximum(norm, settings.clip)
        grads = jax.tree.map(lambda g: g * shrink, grads)

    with jax.numpy_dtype_promotion("standard"):  # Adam raises floats to integer powers.
        directions, adam_state = adam.update(grads, state.adam)
    # The decay keeps no arrays, so its state is made here and stays out of the checkpoints.
    decay = optax.add_decayed_weights(settings.weight_decay, mask=_which_decay)
    directions, _ = decay.update(directions, decay.init(state.params), state.params)

    def moved(peak: float, weights: jax.Array, direction: jax.Array) -> jax.Array:
        return weights - peak * rate * direction

    move_encoder = partial(moved, settings.learning_rate)
    move_heads = partial(moved, _peak_rate_of_heads(settings))
    params = Params(
        jax.tree.map(move_encoder, state.params.encoder, directions.encoder),
        jax.tree.map(move_heads, state.params.heads, directions.heads),
    )
    state = TrainingState(params, adam_state, surgery_state)
    return state, jax.tree.map(jnp.zeros_like, stack), norm, conflict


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
