"""The training step: each task's loss, its gradient, and then the surgery and the update.

One jit around it all would compile for every combination of the tasks' batch shapes. So each task
has a jitted gradient, and the update is jitted apart. Each micro-batch adds to a donated stack of
gradients, so accumulation comes before the surgery. The stack is shaped like the weights, with a
first axis of slots: one for each task under a surgery, and otherwise one for their sum.

Every device holds all the weights and reads some of a micro-batch's rows. The stack is whole on
each device too, so XLA sums each task's gradient across the devices before it is added.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import NamedSharding

from dvcos_jax import surgery
from dvcos_jax.bert import Bert
from dvcos_jax.bert.inputs import Packed
from dvcos_jax.bert.model import reserved_ids, with_words, words_of
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.multitask.batches import TaskBatch
from dvcos_jax.multitask.heads import apply_head, default_loss
from dvcos_jax.multitask.optimizer import Optimizer, Params, default_optimizer, merge_trainable
from dvcos_jax.multitask.tasks import TaskSpec
from dvcos_jax.runtime import devices
from dvcos_jax.settings.multitask import Settings
from dvcos_jax.surgery.linalg import gram_matrix, norms_and_cosines
from dvcos_jax.surgery.methods.loss_weights import reads_revisited_losses
from dvcos_jax.surgery.transformation import TaskStatistics, surgery_states, task_statistics

Batches = Mapping[int, Iterable[TaskBatch]]  # each task's micro-batches, by the task's number

_SHARED = {"encoder": True, "heads": False}


class TaskLoss(NamedTuple):
    """How a task enters the total loss: its weight, and the user's own loss if there is one."""

    spec: TaskSpec
    weight: float = 1.0
    loss: Callable[..., Any] | None = None


class TrainingState(NamedTuple):
    """What one step hands to the next. A checkpoint holds its leaves in order, with no names."""

    params: Params
    optimizer: Any
    surgery: Any
    revisited_losses: jax.Array | None = None  # of the last batches after their step, for FAMO


class Info(NamedTuple):
    """One step's figures, for the log."""

    losses: dict[int, jax.Array]  # by task, before its weight
    norm: jax.Array  # of the whole gradient, before clipping
    statistics: TaskStatistics | None  # of the surgery


def batch_loss(
    objective: TaskLoss, pooling: str, encoder: Any, head: Any, batch: TaskBatch, key: jax.Array
) -> jax.Array:
    """Returns a micro-batch's part of its batch's mean loss: `sum_i shares[i] loss_i`.

    With no `encoder`, the batch's inputs are a frozen encoder's vectors.
    """
    spec = objective.spec
    rows = len(batch.targets)
    loss = objective.loss or partial(default_loss, spec)
    encoder_key, head_key = jax.random.split(key)
    vectors: Any = batch.inputs
    if encoder is not None and spec.by_word:
        vectors = encoder.packed_states(batch.inputs, encoder_key)
    elif encoder is not None:
        vectors = encoder.embed_packed(batch.inputs, pooling, encoder_key)

    def example_loss(vectors: jax.Array, target: Any, key: jax.Array) -> jax.Array:
        return loss(apply_head(spec, head, vectors, key), target)

    vectors = vectors.reshape(rows, spec.parts, -1)
    keys = jax.random.split(head_key, rows)
    return jnp.sum(jax.vmap(example_loss)(vectors, batch.targets, keys) * batch.shares)


def add_gradient(
    loss: Callable[..., jax.Array],
    task: int,
    weight: float,
    params: Params,
    stack: Params,
    batch: TaskBatch,
    *rest: Any,
) -> tuple[Params, jax.Array]:
    """Adds the weighted gradient of `loss(encoder, head, batch, *rest)` to the task's slot.

    Returns the stack, and the loss before its weight.
    """
    slot = task % _count_slots(stack)
    encoder = params.encoder
    rows = words_in_stack = None
    if isinstance(encoder, Bert):
        # The words' table is half of MiniLM. With the batch's rows in its place, the gradient
        # holds only those.
        assert isinstance(batch.inputs, Packed)
        rows, places = _word_rows(batch.inputs.ids, reserved_ids(encoder))
        words_in_stack = words_of(stack.encoder)
        encoder = with_words(encoder, words_of(encoder)[rows])
        batch = batch._replace(inputs=batch.inputs._replace(ids=places))

    value, grads = jax.value_and_grad(loss, (0, 1))(encoder, params.heads[task], batch, *rest)

    def add(total: jax.Array, grad: jax.Array) -> jax.Array:
        if total is words_in_stack and rows is not None:
            return total.at[slot, rows].add(weight * grad)
        return jax.lax.dynamic_update_index_in_dim(total, total[slot] + weight * grad, slot, 0)

    encoder, head = jax.tree.map(add, (stack.encoder, stack.heads[task]), grads)
    return Params(encoder, (*stack.heads[:task], head, *stack.heads[task + 1 :])), value


def apply_gradients(
    combine: Any,
    clip: float | None,
    optimizer: Optimizer,
    state: TrainingState,
    stack: Params,
    rate: float,
    losses: list[jax.Array] | None = None,
) -> tuple[TrainingState, Params, jax.Array, TaskStatistics | None]:
    """Combines the tasks' gradients into `g`, clips it, and moves the weights.

    Args:
      combine: the surgery that makes one `g` of the tasks' gradients, or None.
      clip: the largest norm of `g`.
      optimizer: what moves the weights.
      state: the state before the step.
      stack: the gradients, on a first axis that has a slot for each task, or one for their sum.
      rate: this step's share of the peak rates.
      losses: the tasks' weighted losses, for a surgery or an optimiser that reads them.

    Returns:
      The new state; the stack, zeroed for the next step; the norm of `g` before clipping; and the
      surgery's statistics, if it has any.
    """
    grads = jax.tree.map(lambda g: g[0], stack)
    statistics = None
    if _count_slots(stack) > 1:
        extra = {"losses": jnp.array(losses), "revisited_losses": state.revisited_losses}
        with jax.numpy_dtype_promotion("standard"):
            combined, surgery_state = combine.update(stack, state.surgery, state.params, **extra)
        _check_combined(combined, grads)
        grads, state = combined, state._replace(surgery=surgery_state)
        if found := surgery_states(surgery_state):
            statistics = task_statistics(found[0])

    norm = jnp.sqrt(sum(jnp.vdot(g, g) for g in jax.tree.leaves(grads)))
    if clip:
        # optax's `clip_by_global_norm` divides by the norm and then multiplies, which rounds
        # differently. With it, a released checkpoint would resume to other weights.
        shrink = clip / jnp.maximum(norm, clip)
        grads = jax.tree.map(lambda g: g * shrink, grads)

    with jax.numpy_dtype_promotion("standard"):  # Adam raises floats to integer powers.
        params, optimizer_state = optimizer.step(state.params, state.optimizer, grads, rate, losses)
    state = state._replace(params=params, optimizer=optimizer_state)
    return state, jax.tree.map(jnp.zeros_like, stack), norm, statistics


class TrainStep:
    """Compiles the three functions above, and holds the `stack` of gradients that they pass on.

    `base` is the fixed encoder, where only a part of it trains.
    """

    def __init__(
        self,
        objectives: Sequence[TaskLoss],
        settings: Settings,
        optimizer: Optimizer | None = None,
        base: Bert | None = None,
    ) -> None:
        self.names = [objective.spec.name for objective in objectives]
        self._weights = [objective.weight for objective in objectives]
        self.mesh = devices.mesh_of(training_devices(settings))
        self._base = None if base is None or settings.frozen else devices.repeat(self.mesh, base)
        self._optimizer = optimizer or default_optimizer(settings)
        dropout_key, surgery_key = jax.random.split(jax.random.key(settings.seed))
        # Whether the tasks share weights, and yet no step compares their gradients.
        self.needs_probe = len(objectives) > 1 and not settings.frozen
        self._surgery = None
        # A plain sum needs no gradient for each task, which spares it a seventh of its time.
        if settings.surgery != "sum" and self.needs_probe:
            self._surgery = make_surgery(settings.surgery, surgery_key, shared=_SHARED)

        def loss(
            task: int, trained: Any, head: Any, batch: TaskBatch, number: int, part: int, base: Any
        ) -> jax.Array:
            key = dropout_key
            for word in (number, task, part):  # So a resumed run repeats the dropout.
                key = jax.random.fold_in(key, word)
            encoder = merge_trainable(trained, base)
            return batch_loss(objectives[task], settings.pooling, encoder, head, batch, key)

        jit = partial(jax.jit, out_shardings=NamedSharding(self.mesh, devices.REPEATED))
        self._loss = jit(loss, static_argnums=0)
        self.add_gradient = [
            jit(partial(add_gradient, partial(loss, task), task, weight), donate_argnums=1)
            for task, weight in enumerate(self._weights)
        ]
        self.apply_gradients = jit(
            partial(apply_gradients, self._surgery, settings.clip, self._optimizer),
            donate_argnums=(0, 1),
        )
        self._zero_stack = jit(zero_stack, static_argnums=1)
        self._merge = jit(merge_trainable)
        self.stack: Any = None

    def init(self, params: Params) -> TrainingState:
        """Returns the state before the first step. It owns `params`, which that step donates."""
        surgery_state = None if self._surgery is None else self._surgery.init(params)
        self.needs_probe &= not surgery_states(surgery_state)
        revisited = jnp.ones(len(self._weights)) if reads_revisited_losses(surgery_state) else None
        state = TrainingState(params, self._optimizer.init(params), surgery_state, revisited)
        return devices.repeat(self.mesh, state)

    def __call__(
        self, state: TrainingState, batches: Batches, number: int, rate: float
    ) -> tuple[TrainingState, Info]:
        """Takes step `number`, at a share `rate` of the peak learning rates."""
        needs_surgery = self._surgery is not None and len(batches) > 1
        revisits = needs_surgery and state.revisited_losses is not None
        if revisits:
            batches = {task: list(parts) for task, parts in batches.items()}
        slots = len(batches) if needs_surgery else 1
        losses = self.accumulate(state.params, batches, number, slots)
        weighted = None
        if needs_surgery or self._optimizer.reads_losses:
            weighted = [self._weights[task] * loss for task, loss in losses.items()]
        state, self.stack, norm, statistics = self.apply_gradients(
            state, self.stack, rate, weighted
        )
        if revisits:
            state = state._replace(revisited_losses=self.revisit(state.params, batches, number))
        return state, Info(losses, norm, statistics)

    def accumulate(
        self, params: Params, batches: Batches, number: int, slots: int
    ) -> dict[int, jax.Array]:
        """Adds every micro-batch's gradient to the stack, and returns each task's loss."""
        if self.stack is None or _count_slots(self.stack) != slots:
            self.stack = self._zero_stack(params, slots)
        losses: dict[int, jax.Array] = {}
        for task, parts in batches.items():
            for part, batch in enumerate(map(self.shard, parts)):
                self.stack, loss = self.add_gradient[task](
                    params, self.stack, batch, number, part, self._base
                )
                losses[task] = losses[task] + loss if part else loss
        return losses

    def revisit(self, params: Params, batches: Batches, number: int) -> jax.Array:
        """Returns the weighted losses of step `number` under newer weights, with its dropout."""
        losses = []
        for task, parts in batches.items():
            loss = partial(self._loss, task, params.encoder, params.heads[task])
            sharded = enumerate(map(self.shard, parts))
            total = sum(loss(batch, number, part, self._base) for part, batch in sharded)
            losses.append(self._weights[task] * total)
        return jnp.stack(losses)

    def probe(self, params: Params, batches: Batches, number: int) -> tuple[jax.Array, jax.Array]:
        """Measures the norms and cosines of the tasks' gradients, and changes no weight."""
        encoders = []
        for task, parts in batches.items():
            self.accumulate(params, {task: parts}, number, 1)
            encoders.append(self.stack.encoder)
            self.stack = None
        return _measure_conflict(encoders)

    def local_params(self, params: Params) -> Params:
        """Returns this process's copy of the weights, with a whole `Bert` unless it is frozen."""
        if self._base is not None:
            params = params._replace(encoder=self._merge(params.encoder, self._base))
        return devices.own_copy(params)

    def shard(self, batch: TaskBatch) -> TaskBatch:
        """Gives each device its rows of the tokens."""
        packed = batch.inputs
        size = self.mesh.size
        if size == 1:
            return batch
        assert isinstance(packed, Packed)
        ids, types, positions, owners = devices.split(
            self.mesh,
            lambda place: [array.reshape(size, -1, array.shape[1])[place] for array in packed[:4]],
        )
        return batch._replace(inputs=Packed(ids, types, positions, owners, packed.starts))


def training_devices(settings: Settings) -> list[Any]:
    """Returns all the devices, or one if only heads train, which are too small to shard."""
    return jax.local_devices()[:1] if settings.frozen else jax.devices()


def make_surgery(method: Any, key: jax.Array, **options: Any) -> optax.GradientTransformation:
    """Calls the user's own factory, or ours of that name, which gets the `key` if it takes one."""
    if callable(method):
        made = method(**options)
        if not isinstance(made, optax.GradientTransformation):
            raise DvcosError(f"`surgery` gave {made!r:.40}, and must give an optax transformation.")
        return optax.with_extra_args_support(made)
    factory = getattr(surgery, method)
    if "key" in inspect.signature(factory).parameters:
        options["key"] = key
    return factory(**options)


def zero_stack(params: Params, slots: int) -> Params:
    return jax.tree.map(lambda p: jnp.zeros((slots, *p.shape), p.dtype), params)


def _count_slots(stack: Params) -> int:
    return len(jax.tree.leaves(stack)[0])


def _word_rows(ids: jax.Array, reserved: int) -> tuple[jax.Array, jax.Array]:
    """Returns the rows of the table that a batch reads, and each token's place among them."""
    rows = jnp.concatenate([jnp.arange(reserved, dtype=ids.dtype), ids.ravel()])
    places = reserved + jnp.arange(ids.size, dtype=ids.dtype).reshape(ids.shape)
    return rows, jnp.where(ids < reserved, ids, places)


def _check_combined(combined: Any, like: Params) -> None:
    if list(map(jnp.shape, jax.tree.leaves(combined))) != [g.shape for g in jax.tree.leaves(like)]:
        raise DvcosError(
            "The `surgery` must take gradients that are stacked by task to updates of the "
            "parameters' own shapes. Start its chain with a method such as pcgrad."
        )


@jax.jit
def _measure_conflict(encoders: list[Any]) -> tuple[jax.Array, jax.Array]:
    stacks = jax.tree.map(lambda *grads: jnp.concatenate(grads), *encoders)
    return norms_and_cosines(gram_matrix(jax.tree.leaves(stacks), jnp.ones(len(encoders))))
