"""The methods, as optax transformations. `from_rule` describes `shared` and `num_tasks`.

Each example is for `g_1 = (1, 0)` and `g_2 = (-1, 1)`.
"""

import math

import jax
import jax.numpy as jnp
import optax

from dvcos_jax.surgery import rules
from dvcos_jax.surgery.masks import Mask
from dvcos_jax.surgery.transformation import from_rule


def pcgrad(
    key: jax.Array, *, shared: Mask = None, num_tasks: int | None = None
) -> optax.GradientTransformation:
    """PCGrad (Yu et al. 2020). The example gives `(0.5, 1.5)`.

    Each `p_i` starts as `g_i` and meets the other tasks in a random order of its own. Wherever
    `p_i . g_j < 0`, it loses `(p_i . g_j / |g_j|^2) g_j`. The update is the sum of the `p_i`, as
    in the paper and TorchJD; Pytorch-PCGrad takes their mean.

        tx = optax.chain(pcgrad(jax.random.key(0), shared=mask), optax.adamw(1e-5))
    """
    if key is None:
        raise ValueError("PCGrad draws the order of the tasks, so give it a jax.random.key(0).")

    def rule(gram: jax.Array, key: jax.Array, state: None) -> tuple[jax.Array, None]:
        tasks = jnp.broadcast_to(jnp.arange(len(gram)), gram.shape)
        orders = jax.random.permutation(key, tasks, axis=1, independent=True)
        return rules.pcgrad_weights(gram, orders), state

    return from_rule(rule, key, shared=shared, num_tasks=num_tasks)


def plain_sum(*, shared: Mask = None, num_tasks: int | None = None) -> optax.GradientTransformation:
    """The gradient of the summed loss, with the others' statistics. The example gives `(0, 1)`."""
    return from_rule(
        lambda gram, _, state: (jnp.ones(len(gram)), state), shared=shared, num_tasks=num_tasks
    )


def mgda(*, shared: Mask = None, num_tasks: int | None = None) -> optax.GradientTransformation:
    """MGDA (Sener and Koltun 2018): the shortest convex combination of the gradients.

    The example gives `(0.2, 0.4)`. The gradients are not normalised first, so the smallest rules,
    and one of zero stops the shared parameters for that step.
    """
    return from_rule(
        lambda gram, _, state: (rules.mgda_weights(gram), state), shared=shared, num_tasks=num_tasks
    )


def cagrad(
    c: float = 0.5, *, shared: Mask = None, num_tasks: int | None = None
) -> optax.GradientTransformation:
    """CAGrad (Liu et al. 2021): the `d` that maximises `min_i g_i . d` near the mean gradient.

    `d` stays within `c |mean|` of the mean. As in TorchJD it is not rescaled, so the example
    gives `(0.25, 0.5)`.
    """
    if not isinstance(c, jax.core.Tracer) and not (jnp.shape(c) == () and 0 <= c < math.inf):
        raise ValueError(f"`c` must be a number of at least 0, not {c!r}.")
    return from_rule(
        lambda gram, _, state: (rules.cagrad_weights(gram, jnp.float32(c)), state),
        shared=shared,
        num_tasks=num_tasks,
    )


def upgrad(*, shared: Mask = None, num_tasks: int | None = None) -> optax.GradientTransformation:
    """UPGrad (Quinton and Rey 2024). The example gives `(0.25, 0.75)`.

    It projects each gradient onto the cone of directions that conflict with no task, and takes
    the mean. TorchJD's default regulariser is larger, which blurs a task with a small gradient.
    """
    return from_rule(
        lambda gram, _, state: (rules.upgrad_weights(gram), state),
        shared=shared,
        num_tasks=num_tasks,
    )
