"""DWA: the dynamic weight average (Liu, Johns and Davison 2019)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from dvcos_jax.surgery.gram import reciprocal
from dvcos_jax.surgery.masks import Mask
from dvcos_jax.surgery.rules import Surgery, from_rule_by_task, require_positive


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
    paper a period is an epoch (Liu, Johns and Davison 2019). `update` needs `losses`. `from_rule`
    describes the other arguments.

    >>> tx = dwa()
    >>> update, _ = tx.update(jnp.eye(2), tx.init(jnp.zeros(2)), losses=[1.0, 3.0])
    >>> [round(x, 3) for x in update.tolist()]
    [1.0, 1.0]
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
