"""The paper's update: stochastic gradient descent on (document, n-gram) pairs."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dvcos_jax.docvec.host.tables import AnyArray
from dvcos_jax.docvec.objectives import Objective, stacked_loss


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
    objective: Objective, tables: Tables, batches: PairBatch, steps: int, rates: Tables
) -> tuple[Tables, Array]:
    """Takes one step of gradient descent for each of the first `steps` batches.

        row <- row - rate * (the gradient in that row of the sum of the batch's `pair_losses`)

    A step adds up its pairs' updates, so a rate means the same at any batch size. Only the rows
    that a batch names are written.

    Args:
      objective: the score and the penalty.
      tables: vectors `[documents, D]` and `[n-grams, D]`.
      batches: the pairs.
      steps: how many of the batches to take. Changing it compiles nothing.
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
        losses = jax.vmap(partial(stacked_loss, objective))(*rows)
        return jnp.sum(real * losses)

    # Each turn of the loop ends by reading the next batch's rows. If it began by reading its own,
    # XLA could fuse the read into the write, and would then copy the whole table at every step.
    def step(number: Array, state: tuple[Tables, Tables, Array]) -> tuple[Tables, Tables, Array]:
        tables, rows, total = state
        loss, gradients = jax.value_and_grad(batch_loss)(rows, batches.real[number])
        tables = jax.tree.map(descend, tables, places(number), rates, gradients)
        return tables, read(tables, number + 1), total + loss

    start = tables, read(tables, 0), jnp.zeros((), jnp.float32)
    tables, _, total = jax.lax.fori_loop(0, steps, step, start)
    return tables, total
