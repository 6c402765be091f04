"""FAMO: fast adaptive multitask optimisation (Liu et al. 2023)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from dvcos_jax.surgery.masks import Mask
from dvcos_jax.surgery.rules import (
    Surgery,
    from_rule_by_task,
    require_positive,
)
from dvcos_jax.surgery.state import surgery_states

_LEAST_LOSS = 1e-8


class FamoState(NamedTuple):
    logits: jax.Array
    adam: Any
    last_losses: jax.Array  # zeros before the first step


def famo(
    learning_rate: float = 0.025,
    weight_decay: float = 1e-3,
    *,
    shared: Mask = None,
    num_tasks: int | None = None,
) -> Surgery:
    """Weights the losses so that they all fall at about the same relative rate.

    The weights are in proportion to `softmax(logits) / loss`, and sum to 1. An Adam of their own
    raises the logits of the tasks whose log loss fell least in the last step (Liu et al. 2023).

    `update` needs `losses`, which must be positive. Give it `revisited_losses` too: those of the
    previous batches, under the parameters as they are now. Without them it compares one batch with
    the next, which spares a forward pass and is noisier. `from_rule` describes the other arguments.

    >>> tx = famo()
    >>> update, _ = tx.update(jnp.eye(2), tx.init(jnp.zeros(2)), losses=[1.0, 3.0])
    >>> [round(x, 3) for x in update.tolist()]
    [0.75, 0.25]
    """
    require_positive(learning_rate=learning_rate)
    adam = optax.chain(optax.add_decayed_weights(weight_decay), optax.adam(learning_rate))

    def start(tasks: int) -> FamoState:
        zeros = jnp.zeros(tasks, jnp.float32)
        return FamoState(zeros, adam.init(zeros), zeros)

    def rule(
        gram: jax.Array,
        key: None,
        state: FamoState,
        losses: jax.Array,
        revisited_losses: jax.Array | None = None,
    ) -> tuple[jax.Array, FamoState]:
        after = losses if revisited_losses is None else revisited_losses
        falls = jnp.log(state.last_losses) - jnp.log(jnp.maximum(after, _LEAST_LOSS))
        slope = jax.grad(lambda logits: jax.nn.softmax(logits) @ falls)(state.logits)
        change, adam_state = adam.update(slope, state.adam, state.logits)
        moved = FamoState(state.logits + change, adam_state, state.last_losses)
        has_begun = state.last_losses.all()
        state = jax.tree.map(lambda new, old: jnp.where(has_begun, new, old), moved, state)

        losses = jnp.maximum(losses, _LEAST_LOSS)
        weights = jax.nn.softmax(state.logits) / losses
        return weights / weights.sum(), state._replace(last_losses=losses)

    return from_rule_by_task(rule, start, shared=shared, num_tasks=num_tasks, weights_losses=True)


def reads_revisited_losses(opt_state: Any) -> bool:
    """Tells a trainer whether an optimiser's state is one that repays the second forward pass."""
    return any(isinstance(state.rule_state, FamoState) for state in surgery_states(opt_state))
