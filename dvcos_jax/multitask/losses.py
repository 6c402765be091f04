"""The first half of a training step: a micro-batch's loss, and its gradient."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from dvcos_jax.bert import Bert
from dvcos_jax.bert.packing import Packed
from dvcos_jax.bert.word_table import reserved_ids, with_words, words_of
from dvcos_jax.multitask.batching import TaskBatch
from dvcos_jax.multitask.heads import outputs_of, usual_loss
from dvcos_jax.multitask.tasks import TaskSpec
from dvcos_jax.multitask.trainable import joined
from dvcos_jax.multitask.updates import Params, count_slots


class TaskLoss(NamedTuple):
    """How a task enters the total loss: its weight, and the user's own loss if there is one."""

    spec: TaskSpec
    weight: float = 1.0
    loss: Callable[..., Any] | None = None


def batch_loss(
    objective: TaskLoss, pooling: str, encoder: Any, head: Any, batch: TaskBatch, key: jax.Array
) -> jax.Array:
    """Returns a micro-batch's part of its batch's mean loss: `sum_i shares[i] loss_i`.

    With no `encoder`, the batch's inputs are a frozen encoder's vectors.
    """
    spec = objective.spec
    rows = len(batch.targets)
    loss = objective.loss or partial(usual_loss, spec)
    encoder_key, head_key = jax.random.split(key)
    vectors: Any = batch.inputs
    if encoder is not None and spec.by_word:
        vectors = encoder._packed_states(batch.inputs, encoder_key)
    elif encoder is not None:
        vectors = encoder._embed_packed(batch.inputs, pooling, encoder_key)

    def example_loss(vectors: jax.Array, target: Any, key: jax.Array) -> jax.Array:
        return loss(outputs_of(spec, head, vectors, key), target)

    vectors = vectors.reshape(rows, spec.parts, -1)
    keys = jax.random.split(head_key, rows)
    return jnp.sum(jax.vmap(example_loss)(vectors, batch.targets, keys) * batch.shares)


def loss_of_task(
    task: int,
    objective: TaskLoss,
    pooling: str,
    key: jax.Array,
    params: Params,
    batch: TaskBatch,
    number: int,
    part: int,
    base: Bert | None,
) -> jax.Array:
    """Returns a micro-batch's loss, before the task's weight.

    The step's `number` and the micro-batch's `part` choose the dropout, so a resumed run repeats
    it. `base` is the fixed encoder, where only a part of it trains.
    """
    for word in (number, task, part):
        key = jax.random.fold_in(key, word)
    encoder = joined(params.encoder, base)
    return batch_loss(objective, pooling, encoder, params.heads[task], batch, key)


def add_gradient(
    task: int,
    objective: TaskLoss,
    pooling: str,
    key: jax.Array,
    params: Params,
    stack: Params,
    batch: TaskBatch,
    number: int,
    part: int,
    base: Bert | None = None,
) -> tuple[Params, jax.Array]:
    """Adds a micro-batch's weighted gradient to its task's slot, and returns its loss too."""
    slot = task % count_slots(stack)

    encoder = params.encoder
    rows = words_in_stack = None
    if isinstance(encoder, Bert):
        # The words' table is half of MiniLM. With the batch's rows in its place, the gradient
        # holds only those.
        assert isinstance(batch.inputs, Packed)
        rows, places = _rows_of_words(batch.inputs.ids, reserved_ids(encoder))
        words_in_stack = words_of(stack.encoder)
        encoder = with_words(encoder, words_of(encoder)[rows])
        batch = batch._replace(inputs=batch.inputs._replace(ids=places))

    def loss(encoder: Any, head: Any) -> jax.Array:
        own = Params(encoder, (head,) * len(params.heads))
        return loss_of_task(task, objective, pooling, key, own, batch, number, part, base)

    value, grads = jax.value_and_grad(loss, (0, 1))(encoder, params.heads[task])

    def add(total: jax.Array, grad: jax.Array) -> jax.Array:
        if total is words_in_stack and rows is not None:
            return total.at[slot, rows].add(objective.weight * grad)
        summed = total[slot] + objective.weight * grad
        return jax.lax.dynamic_update_index_in_dim(total, summed, slot, 0)

    encoder, head = jax.tree.map(add, (stack.encoder, stack.heads[task]), grads)
    return Params(encoder, (*stack.heads[:task], head, *stack.heads[task + 1 :])), value


def _rows_of_words(ids: jax.Array, reserved: int) -> tuple[jax.Array, jax.Array]:
    """Returns the rows of the table that a batch reads, and each token's place among them."""
    rows = jnp.concatenate([jnp.arange(reserved, dtype=ids.dtype), ids.ravel()])
    places = reserved + jnp.arange(ids.size, dtype=ids.dtype).reshape(ids.shape)
    return rows, jnp.where(ids < reserved, ids, places)
