"""One step for a block of rows against a fixed table: the maths that every back end shares.

Documents and n-grams have the same loss, with `z = objective.score(row, a row of the table)`:

    sum over the row's non-zeros of count * softplus(-z)     the attraction, from a back end
    + noise weight * E softplus(z)                           see `noise`
    + penalty weight * objective.penalty(row)
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dvcos_jax.docvec.core.noise import Noise, Sample
from dvcos_jax.docvec.objectives import Objective, dot, unit


class Weights(NamedTuple):
    """How much the noise term and the penalty count, for each row."""

    noise: Array
    penalty: Array


class State(NamedTuple):
    rows: Array
    velocity: Array | None = None  # where there is no momentum


class Loss(NamedTuple):
    """Summed over all rows, `fit` is the same from either table's side; the penalties add up."""

    fit: Array
    penalty: Array


def row_loss_and_gradient(
    objective: Objective,
    noise: Noise,
    row: Array,
    weights: Weights,
    attraction: tuple[Array, Array],
) -> tuple[Loss, Array]:
    """Completes a back end's loss and gradient, which it took at `objective.project(row)`."""
    projected, through_projection = jax.vjp(objective.project, row)
    if objective.similarity:
        assert isinstance(noise, Sample)
        repulsion, push = (weights.noise * part for part in noise.under(objective, projected))
    else:
        repulsion, push = jax.value_and_grad(
            lambda point: weights.noise * noise.expected_softplus(objective.scale * point)
        )(projected)
    penalty, shrink = jax.value_and_grad(lambda r: weights.penalty * objective.penalty(r))(row)
    loss, pull = attraction
    return Loss(loss + repulsion, penalty), through_projection(pull + push)[0] + shrink


@partial(jax.jit, donate_argnames="state")
def step(
    objective: Objective,
    noise: Noise,
    state: State,
    weights: Weights,
    attraction: tuple[Array, Array],
    length: float,
    momentum: float,
    whitener: Array | None = None,
) -> tuple[State, Loss]:
    """Moves each row along its unit gradient, and returns the block's loss before the move.

    Counts span five orders of magnitude, and so do the gradients. Scaled to length 1, they let
    one step length serve every row. A `whitener` (see `Moments`) turns the gradients first.
    """
    losses, gradients = jax.vmap(partial(row_loss_and_gradient, objective, noise))(
        state.rows, weights, attraction
    )
    if whitener is not None:
        gradients = dot(gradients, whitener)
        gradients -= state.rows * jnp.sum(gradients * state.rows, axis=1, keepdims=True)
    move = jax.vmap(unit)(gradients)
    if state.velocity is not None:
        move += momentum * state.velocity
    rows = jax.vmap(objective.project)(state.rows - length * move)
    return State(rows, None if state.velocity is None else move), jax.tree.map(jnp.sum, losses)
