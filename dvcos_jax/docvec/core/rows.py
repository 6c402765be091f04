"""One step for a block of rows against a fixed table: the maths that every back end shares.

Documents and n-grams have the same loss, with `z = objective.score(row, a row of the table)`:

    sum over the row's non-zeros of count * softplus(-z)     the attraction
    + noise weight * E softplus(z)                           see `noise`
    + penalty weight * objective.penalty(row)
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dvcos_jax.docvec.core.noise import Noise, Sample
from dvcos_jax.docvec.host.tables import AnyArray
from dvcos_jax.docvec.objectives import Objective, dot, unit


class Weights(NamedTuple):
    """How much the noise term and the penalty count, each `[B]`.

    For a document with `n` n-grams and `k` negatives for each, they are `k * n` and `n`.
    """

    noise: Array
    penalty: Array


class State(NamedTuple):
    """The moving rows `[B, D]`. For momentum, start their `velocity` at zeros of that shape."""

    rows: Array
    velocity: Array | None = None


class Loss(NamedTuple):
    """A loss in two parts: the `fit`, which is the attraction and the noise, and the `penalty`.

    Summed over all rows, `fit` is the same from either table's side, and the two penalties add up.
    """

    fit: Array
    penalty: Array


def attraction(
    objective: Objective, rows: Array, others: Array, counts: Array
) -> tuple[Array, Array]:
    """Measures how far each row is from the vectors that it occurs with.

        loss_b = sum_k counts_bk * softplus(-score(rows_b, others_bk))

    Args:
      objective: the score.
      rows: `[B, D]`. For a cosine, these and the `others` must have length 1.
      others: `[B, K, D]`, the vectors that each row occurs with.
      counts: `[B, K]`, how often it does. Padding has a count of 0.

    Returns:
      The losses `[B]`, and their gradients in the rows, `[B, D]`.

    Example:
      >>> dot = Objective.named("dot", alpha=1, l2=0)
      >>> _, gradients = attraction(dot, jnp.zeros((1, 2)), jnp.eye(2)[None], jnp.array([[2.0, 4]]))
      >>> gradients.tolist()
      [[-1.0, -2.0]]
    """
    return jax.vmap(jax.value_and_grad(partial(_attraction_of_row, objective)))(
        rows, others, counts
    )


def _attraction_of_row(objective: Objective, row: Array, others: Array, counts: Array) -> Array:
    if objective.similarity:
        scores = jax.vmap(partial(objective.score, row))(others)
    else:  # On a CPU, a product and a sum would take three times as long as this matrix product.
        scores = objective.scale * dot(others, row)
    return jnp.sum(counts * jax.nn.softplus(-scores))


def row_loss_and_gradient(
    objective: Objective,
    noise: Noise,
    row: Array,
    weights: Weights,
    attraction: tuple[Array, Array],
) -> tuple[Loss, Array]:
    """Adds the noise and the penalty to one row's attraction, and returns the whole gradient.

    The attraction's loss and gradient were taken at `objective.project(row)`.
    """
    projected, through_projection = jax.vjp(objective.project, row)
    if objective.similarity:
        assert isinstance(noise, Sample), "A score of your own has no closed form. Give a Sample."
        repulsion, push = (weights.noise * part for part in noise.under(objective, projected))
    else:
        repulsion, push = jax.value_and_grad(
            lambda point: weights.noise * noise.expected_softplus(objective.scale * point)
        )(projected)
    penalty, shrink = jax.value_and_grad(lambda r: weights.penalty * objective.penalty(r))(row)
    loss, pull = attraction
    return Loss(loss + repulsion, penalty), through_projection(pull + push)[0] + shrink


@jax.jit
def step(
    objective: Objective,
    noise: Noise,
    state: State,
    weights: Weights,
    attraction: tuple[Array, Array],
    length: float | AnyArray,
    momentum: float = 0.0,
    whitener: Array | None = None,
) -> tuple[State, Loss]:
    """Moves each row down its own gradient, by a step of one length for all.

        velocity <- gradient / |gradient| + momentum * velocity
        row <- objective.project(row - length * velocity)

    Counts span five orders of magnitude, and so do the gradients. Scaled to length 1, they let
    one step length serve every row.

    Args:
      objective: the score and the penalty.
      noise: the fixed table's `Moments`, or a `Sample` of its rows.
      state: the rows `[B, D]`, and their velocities if there is momentum.
      weights: how much the noise and the penalty count for each row.
      attraction: what the function of that name gives for these rows.
      length: the length of the step, or one for each row as `[B, 1]`.
      momentum: the share of the last velocity that is kept. It needs a `state.velocity`.
      whitener: `[D, D]`, as from `Moments.whitener`, which turns a cosine's gradients first.

    Returns:
      The new state, and the sum of the rows' losses before the move.

    Example:
      >>> from dvcos_jax.docvec.core import Moments
      >>> cosine, table = Objective.named("cosine", alpha=4, l2=0), jnp.eye(3)
      >>> state, ones = State(table[:1]), jnp.ones(1)
      >>> pull = attraction(cosine, state.rows, table[None, 1:2], ones[None])
      >>> noise = Moments.of(table, jnp.ones(3))
      >>> state, loss = step(cosine, noise, state, Weights(ones, ones), pull, length=0.5)
      >>> bool(state.rows[0, 1] > 0)  # The row has turned towards the one that it occurs with.
      True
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
    velocity = None if state.velocity is None else move
    return State(rows, velocity), jax.tree.map(jnp.sum, losses)
