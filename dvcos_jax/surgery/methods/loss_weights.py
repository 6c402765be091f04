"""The methods that weight the tasks' losses by how they fall, and leave each gradient's direction.

Their `update` needs `losses`, and their weights apply to the unshared parameters too. The first
weights of each, for the losses 1 and 3:

>>> for tx in uncertainty(), dwa(), grad_norm(), famo():
...     update, _ = tx.update(jnp.eye(2), tx.init(jnp.zeros(2)), losses=[1.0, 3.0])
...     print([round(x, 3) for x in update.tolist()])
[0.5, 0.5]
[1.0, 1.0]
[1.0, 1.0]
[0.75, 0.25]
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from dvcos_jax.surgery.linalg import reciprocal
from dvcos_jax.surgery.rules import (
    Surgery,
    from_rule_by_task,
    require_nonnegative,
    require_positive,
)
from dvcos_jax.surgery.transformation import Mask, surgery_states

_LEAST_LOSS, _LEAST_WEIGHT = 1e-8, 1e-3


def uncertainty(
    learning_rate: float = 0.025, *, shared: Mask = None, num_tasks: int | None = None
) -> Surgery:
    """Weights each loss by `exp(-s) / 2`, and learns the log-variances `s`.

    They start at 0, and an Adam of their own lowers `sum(exp(-s) loss + s) / 2` (Kendall, Gal and
    Cipolla 2018). So each weight tends to `1 / (2 loss)`. `update` needs `losses`.
    """
    require_positive(learning_rate=learning_rate)
    adam = optax.adam(learning_rate)

    def start(tasks: int) -> tuple[jax.Array, Any]:
        log_variances = jnp.zeros(tasks, jnp.float32)
        return log_variances, adam.init(log_variances)

    def rule(gram: jax.Array, key: None, state: Any, losses: jax.Array) -> tuple[jax.Array, Any]:
        log_variances, adam_state = state
        weights = jnp.exp(-log_variances) / 2
        change, adam_state = adam.update(0.5 - weights * losses, adam_state)
        return weights, (log_variances + change, adam_state)

    return from_rule_by_task(rule, start, shared=shared, num_tasks=num_tasks, weights_losses=True)


class LossWindows(NamedTuple):
    steps: jax.Array
    # The sums of the losses in the period under way, in the last one, and in the one before it.
    current: jax.Array
    last: jax.Array
    before: jax.Array


def dwa(
    temperature: float = 2.0, period: int = 50, *, shared: Mask = None, num_tasks: int | None = None
) -> Surgery:
    """Gives more weight to the losses that have fallen least.

    The weights are `tasks * softmax(r / temperature)`, where `r` is a loss's mean in the last
    `period` steps over its mean in the period before. They are 1 for the first two periods. In the
    paper a period is an epoch (Liu, Johns and Davison 2019). `update` needs `losses`.
    """
    require_positive(temperature=temperature, period=period)

    def start(tasks: int) -> LossWindows:
        return LossWindows(jnp.zeros((), jnp.int32), *jnp.zeros((3, tasks), jnp.float32))

    def rule(gram: jax.Array, key: None, state: LossWindows, losses: jax.Array) -> tuple:
        ratios = jnp.where(state.before == 0, 1, state.last * reciprocal(state.before))
        weights = len(gram) * jax.nn.softmax(ratios / temperature)
        steps, current = state.steps + 1, state.current + losses
        within = LossWindows(steps, current, state.last, state.before)
        ended = LossWindows(0 * steps, 0 * current, current, state.last)
        return weights, jax.tree.map(lambda a, b: jnp.where(steps >= period, a, b), ended, within)

    return from_rule_by_task(rule, start, shared=shared, num_tasks=num_tasks, weights_losses=True)


class GradNormState(NamedTuple):
    weights: jax.Array
    adam: Any
    first_losses: jax.Array  # zeros before the first step


def grad_norm(
    alpha: float = 1.5,
    learning_rate: float = 0.025,
    *,
    shared: Mask = None,
    num_tasks: int | None = None,
) -> Surgery:
    """Weights the losses so that the tasks which have learnt least get the longest gradients.

    Task `i` aims at the mean weighted norm times `r_i^alpha`, where `r_i` is its loss over its
    first loss, relative to the tasks' mean. An Adam of their own moves the weights towards that,
    and they are then scaled to sum to the number of tasks (Chen et al. 2018).

    The norms are over `shared`, which in the paper is the last shared layer. Adam sees them
    relative to their mean. `update` needs `losses`, which must be positive.
    """
    require_positive(learning_rate=learning_rate)
    require_nonnegative("alpha", alpha)
    adam = optax.adam(learning_rate)

    def start(tasks: int) -> GradNormState:
        ones = jnp.ones(tasks, jnp.float32)
        return GradNormState(ones, adam.init(ones), 0 * ones)

    def rule(
        gram: jax.Array, key: None, state: GradNormState, losses: jax.Array, scale: Any
    ) -> tuple[jax.Array, GradNormState]:
        losses = jnp.maximum(losses, _LEAST_LOSS)
        first_losses = jnp.where(state.first_losses == 0, losses, state.first_losses)
        unlearnt = losses / first_losses
        norms = jnp.sqrt(jnp.diag(gram))
        norms *= reciprocal(norms.mean())
        weighted = state.weights * norms
        aims = weighted.mean() * (unlearnt / unlearnt.mean()) ** alpha
        change, adam_state = adam.update(jnp.sign(weighted - aims) * norms, state.adam)
        moved = jnp.maximum(state.weights + change, _LEAST_WEIGHT)
        return state.weights, GradNormState(moved / moved.mean(), adam_state, first_losses)

    return from_rule_by_task(rule, start, shared=shared, num_tasks=num_tasks, weights_losses=True)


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
    the next, which spares a forward pass and is noisier.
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
