"""The steps of both solvers, in JAX. `backends/cpu_sgd.py` and `cpu_kernels.py` are their twins.

`take_steps` is the paper's update: stochastic gradient descent on (document, n-gram) pairs.

`step` is the alternating solver's. It moves a block of rows against a fixed table. Documents and
n-grams have the same loss, with `z = objective.score(row, a row of the table)`:

    sum over the row's non-zeros of count * softplus(-z)     the `attraction`
    + noise weight * E softplus(z)                           the noise term
    + penalty weight * objective.penalty(row)

Negative sampling estimates the noise term from a few draws for each pair. `step` needs it once for
each row, and takes it from the table's `Moments` or from one shared `Sample`.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dvcos_jax.docvec.noise import SAMPLE_SIZES, AnyArray, NoiseArrays, invert_second_moment
from dvcos_jax.docvec.objectives import Objective, dot, pair_loss, unit


class Tables(NamedTuple):
    """One array for the documents and one for the n-grams, with a row for each."""

    documents: Array
    ngrams: Array


class PairBatch(NamedTuple):
    """`S` batches of `B` pairs, each pair with `K` negatives.

    Attributes:
      documents: `[S, B]`, the row of each pair's document.
      ngrams: `[S, B, 1 + K]`, the row of its true n-gram and then those of its negatives.
      real: `[S, B]` in float32, which is 1 for a pair and 0 for padding.
    """

    documents: AnyArray
    ngrams: AnyArray
    real: AnyArray


@jax.jit
def take_steps(
    objective: Objective, tables: Tables, batches: PairBatch, steps: int | None, rates: Tables
) -> tuple[Tables, Array]:
    """Takes one step of gradient descent for each of the first `steps` batches.

        row <- row - rate * (the gradient in that row of the sum of the batch's `pair_losses`)

    A step adds up its pairs' updates, so a rate means the same at any batch size. Only the rows
    that a batch names are written. For the paper's objectives, these are its equations 11 to 21.

    Args:
      objective: the score and the penalty.
      tables: vectors `[documents, D]` and `[n-grams, D]`.
      batches: the pairs.
      steps: how many of the batches to take. Changing it compiles nothing. `None` takes them all,
        in a loop of known length, which a GPU runs without waiting for the host at each step.
      rates: a learning rate for each row, `[documents]` and `[n-grams]`.

    Returns:
      The new tables, and the sum of the pairs' losses, each taken just before its step.

    Example:
      >>> tables = Tables(jnp.eye(2, 4), jnp.full((3, 4), 0.1))
      >>> pair = PairBatch(jnp.array([[0]]), jnp.array([[[1, 2]]]), jnp.ones((1, 1)))
      >>> dot, rates = Objective.named("dot", alpha=1, l2=0), Tables(jnp.ones(2), jnp.ones(3))
      >>> tables, before = take_steps(dot, tables, pair, 1, rates)
      >>> bool(take_steps(dot, tables, pair, 1, rates)[1] < before)
      True
    """

    def places(number: Array | int) -> Tables:
        return Tables(jnp.asarray(batches.documents[number]), jnp.asarray(batches.ngrams[number]))

    def read(tables: Tables, number: Array | int) -> Tables:
        return jax.tree.map(lambda table, at: table.at[at].get(mode="clip"), tables, places(number))

    def descend(table: Array, at: Array, rates: Array, gradients: Array) -> Array:
        return table.at[at].add(-rates[at][..., None] * gradients)

    def batch_loss(rows: Tables, real: Array) -> Array:
        losses = jax.vmap(partial(pair_loss, objective))(*rows)
        return jnp.sum(real * losses)

    # Each turn of the loop ends by reading the next batch's rows. If it began by reading its own,
    # XLA could fuse the read into the write, and would then copy the whole table at every step.
    def step(number: Array, state: tuple[Tables, Tables, Array]) -> tuple[Tables, Tables, Array]:
        tables, rows, total = state
        loss, gradients = jax.value_and_grad(batch_loss)(rows, batches.real[number])
        tables = jax.tree.map(descend, tables, places(number), rates, gradients)
        return tables, read(tables, number + 1), total + loss

    start = tables, read(tables, 0), jnp.zeros((), jnp.float32)
    count = len(batches.real) if steps is None else steps
    tables, _, total = jax.lax.fori_loop(0, count, step, start)
    return tables, total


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


@jax.jit
def step(
    objective: Objective,
    noise: "Moments | Sample",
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
    losses, gradients = jax.vmap(partial(_loss_and_gradient_of_row, objective, noise))(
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
    else:  # On a CPU, a product and a sum would be slower than this matrix product.
        scores = objective.scale * dot(others, row)
    return jnp.sum(counts * jax.nn.softplus(-scores))


def _loss_and_gradient_of_row(
    objective: Objective,
    noise: "Moments | Sample",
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


class Moments(NamedTuple):
    """The weighted mean `[D]` and covariance `[D, D]` of a table, which stand for its noise."""

    mean: AnyArray
    covariance: AnyArray

    @classmethod
    def of(cls, rows: Array, weights: Array) -> "Moments":
        """Measures `rows` `[N, D]`, each drawn in proportion to its one of the `weights` `[N]`.

        >>> Moments.of(jnp.array([[0.0], [4.0]]), jnp.array([3.0, 1.0])).covariance.tolist()
        [[3.0]]
        """
        shares = weights / jnp.sum(weights)
        mean = dot(shares, rows)
        centred = rows - mean[None, :]
        return cls(mean, dot((shares[:, None] * centred).T, centred))

    def expected_softplus(self, query: Array) -> Array:
        """Approximates `E softplus(query . row)`, by a normal score of mean `m` and variance `v`:

            E softplus(z) ~ softplus(kappa m) / kappa,    kappa = 1 / sqrt(1 + pi v / 8)

        It is close for cosines, which are bounded, and can be far off for dot products.
        """
        variance = jnp.maximum(_quadratic_form(self.covariance, query), 0)
        spread = jnp.sqrt(1 + jnp.pi / 8 * variance)
        return spread * jax.nn.softplus(dot(query, self.mean) / spread)

    def whitener(self) -> np.ndarray:
        """Returns the damped inverse of the second moment of unit rows, `[D, D]`, outside `jit`.

        A row's Hessian is nearly in proportion to that moment. Its few large directions would
        otherwise take up the whole of each step, and the row would swing to and fro along them.
        """
        return invert_second_moment(self.mean, self.covariance)


class Sample(NamedTuple):
    """Rows `[S, D]` drawn from a table by their weights, which stand for its noise.

    With a score of your own, `S` must be a multiple of 32.
    """

    rows: AnyArray

    def expected_softplus(self, query: Array) -> Array:
        """Returns the mean of `softplus(query . row)` over the sample."""
        return jnp.mean(jax.nn.softplus(dot(query, self.rows.T)))

    def under(self, objective: Objective, row: Array) -> tuple[Array, Array]:
        """Returns the expectation for any score, and its gradient in `row`.

        It goes piece by piece: a distance, say, holds a whole vector for each pair of rows.
        """

        def piece_loss(row: Array, piece: Array) -> Array:
            scores = jax.vmap(partial(objective.score, row))(piece)
            return jnp.sum(jax.nn.softplus(scores)) / len(self.rows)

        def add(totals: tuple[Array, Array], piece: Array) -> tuple[tuple[Array, Array], None]:
            return jax.tree.map(jnp.add, totals, jax.value_and_grad(piece_loss)(row, piece)), None

        pieces = jnp.reshape(self.rows, (-1, SAMPLE_SIZES[0], len(row)))
        return jax.lax.scan(add, (jnp.zeros((), row.dtype), jnp.zeros_like(row)), pieces)[0]


def noise_term(arrays: NoiseArrays) -> Moments | Sample:
    return Sample(**arrays) if "rows" in arrays else Moments(**arrays)


@jax.custom_jvp
def _quadratic_form(symmetric: Array, vector: Array) -> Array:
    return jnp.sum(dot(vector, symmetric) * vector)


@_quadratic_form.defjvp
def _quadratic_form_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    """Symmetry lets the value and the gradient share their matrix product."""
    (symmetric, vector), (d_symmetric, d_vector) = primals, tangents
    product = dot(vector, symmetric)
    change = 2 * product * d_vector + dot(vector, d_symmetric) * vector
    return jnp.sum(product * vector), jnp.sum(change)
