"""The training step: a jitted gradient for each task, then one jitted surgery and update.

One jit around it all would compile for every combination of the tasks' batch shapes. Here each
micro-batch adds to a donated stack of gradients, so accumulation comes before the surgery. The
stack is shaped like the weights, with a first axis of slots: one for each task under a surgery, and
otherwise one for their sum.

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
from dvcos_jax.multitask.heads import outputs_of, usual_loss
from dvcos_jax.multitask.optimizer import ADAM, Params, TrainingState, count_slots, joined, update
from dvcos_jax.multitask.tasks import TaskSpec
from dvcos_jax.runtime import devices
from dvcos_jax.settings.multitask import Settings
from dvcos_jax.surgery.linalg import gram_matrix, norms_and_cosines
from dvcos_jax.surgery.methods.loss_weights import reads_revisited_losses
from dvcos_jax.surgery.transformation import TaskStatistics, surgery_states

# FROM multitask.losses: The first half of a training step: a micro-batch's loss, and its gradient.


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


# FROM multitask.steps:

_SHARED = {"encoder": True, "heads": False}


class Info(NamedTuple):
    """One step's figures, for the log."""

    losses: dict[int, jax.Array]  # by task, before its weight
    norm: jax.Array  # of the whole gradient, before clipping
    statistics: TaskStatistics | None  # of the surgery


class Trainer:
    """Holds the compiled functions, and the stack of gradients that they pass around.

    `optimizer` is the user's own. `base` is the fixed encoder, where only a part of it trains.
    """

    def __init__(
        self,
        objectives: Sequence[TaskLoss],
        settings: Settings,
        optimizer: optax.GradientTransformation | None = None,
        base: Bert | None = None,
    ) -> None:
        self._weights = [objective.weight for objective in objectives]
        self.mesh = devices.mesh_of(training_devices(settings))
        self._base = None if base is None or settings.frozen else devices.repeat(self.mesh, base)
        self._optimizer = optimizer and optax.with_extra_args_support(optimizer)
        dropout_key, surgery_key = jax.random.split(jax.random.key(settings.seed))
        # Whether the tasks share weights, and yet no step compares their gradients.
        self.needs_probe = len(objectives) > 1 and not settings.frozen
        self._surgery = None
        # A plain sum needs no gradient for each task, which spares it a seventh of its time.
        if settings.surgery != "sum" and self.needs_probe:
            self._surgery = _make_surgery(settings.surgery, surgery_key)

        jit = partial(jax.jit, out_shardings=NamedSharding(self.mesh, devices.REPEATED))
        of_tasks = [
            (*numbered, settings.pooling, dropout_key) for numbered in enumerate(objectives)
        ]
        self._add = [jit(partial(add_gradient, *own), donate_argnums=1) for own in of_tasks]
        self._loss = [jit(partial(loss_of_task, *own)) for own in of_tasks]
        self._update = jit(
            partial(update, settings, self._optimizer, self._surgery), donate_argnums=(0, 1)
        )
        self._zeros = jit(_zeros, static_argnums=1)
        self._joined = jit(joined)
        self._stack: Any = None

    def start(self, params: Params) -> TrainingState:
        """Returns the state before the first step. It owns `params`, which that step donates."""
        surgery_state = None if self._surgery is None else self._surgery.init(params)
        self.needs_probe &= not surgery_states(surgery_state)
        revisited = jnp.ones(len(self._weights)) if reads_revisited_losses(surgery_state) else None
        optimizer_state = (self._optimizer or ADAM).init(params)
        if self._optimizer:
            # Its state may hold the weights themselves, and no array can be donated twice.
            optimizer_state = jax.tree.map(jnp.array, optimizer_state)
        state = TrainingState(params, optimizer_state, surgery_state, revisited)
        return devices.repeat(self.mesh, state)

    def step(
        self,
        state: TrainingState,
        batches: Mapping[int, Iterable[TaskBatch]],
        number: int,
        rate: float,
    ) -> tuple[TrainingState, Info]:
        """Takes step `number`, at a share `rate` of the peak learning rates.

        `batches` has the micro-batches of each task in this step, by the task's number.
        """
        needs_surgery = self._surgery is not None and len(batches) > 1
        revisits = needs_surgery and state.revisited_losses is not None
        if revisits:
            batches = {task: list(parts) for task, parts in batches.items()}
        losses = self._accumulate(
            state.params, batches, number, len(batches) if needs_surgery else 1
        )
        weighted = None
        if needs_surgery or self._optimizer:
            weighted = [self._weights[task] * loss for task, loss in losses.items()]
        state, self._stack, norm, statistics = self._update(state, self._stack, rate, weighted)
        if revisits:
            state = state._replace(revisited_losses=self._revisit(state.params, batches, number))
        return state, Info(losses, norm, statistics)

    def whole(self, params: Params) -> Params:
        """Returns this process's copy of the weights, with a whole `Bert` unless it is frozen."""
        if self._base is not None:
            params = params._replace(encoder=self._joined(params.encoder, self._base))
        return devices.own_copy(params)

    def probe(
        self, params: Params, batches: Mapping[int, Iterable[TaskBatch]], number: int
    ) -> tuple[jax.Array, jax.Array]:
        """Measures the norms and cosines of the tasks' gradients, and changes no weight."""
        encoders = []
        for task, parts in batches.items():
            self._accumulate(params, {task: parts}, number, 1)
            encoders.append(self._stack.encoder)
            self._stack = None
        return _conflict(encoders)

    def share_out(self, batch: TaskBatch) -> TaskBatch:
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

    def _accumulate(
        self, params: Params, batches: Mapping[int, Iterable[TaskBatch]], number: int, slots: int
    ) -> dict[int, jax.Array]:
        """Adds every micro-batch's gradient to the stack, and returns each task's loss."""
        if self._stack is None or count_slots(self._stack) != slots:
            self._stack = self._zeros(params, slots)
        losses: dict[int, jax.Array] = {}
        for task, parts in batches.items():
            for part, batch in enumerate(parts):
                shared = self.share_out(batch)
                self._stack, loss = self._add[task](
                    params, self._stack, shared, number, part, self._base
                )
                losses[task] = losses[task] + loss if part else loss
        return losses

    def _revisit(
        self, params: Params, batches: Mapping[int, Iterable[TaskBatch]], number: int
    ) -> jax.Array:
        """Returns the weighted losses of step `number` under newer weights, with its dropout."""
        losses = []
        for task, parts in batches.items():
            shared = enumerate(map(self.share_out, parts))
            total = sum(self._loss[task](params, b, number, part, self._base) for part, b in shared)
            losses.append(self._weights[task] * total)
        return jnp.stack(losses)


def training_devices(settings: Settings) -> list[Any]:
    """Returns all the devices, or one if only heads train, which are too small to share out."""
    return jax.local_devices()[:1] if settings.frozen else jax.devices()


def _zeros(params: Params, slots: int) -> Params:
    return jax.tree.map(lambda p: jnp.zeros((slots, *p.shape), p.dtype), params)


@jax.jit
def _conflict(encoders: list[Any]) -> tuple[jax.Array, jax.Array]:
    stacks = jax.tree.map(lambda *grads: jnp.concatenate(grads), *encoders)
    return norms_and_cosines(gram_matrix(jax.tree.leaves(stacks), jnp.ones(len(encoders))))


def _make_surgery(method: Any, key: jax.Array) -> optax.GradientTransformation:
    """Builds the surgery from the user's own factory, or from the name of one of ours."""
    if callable(method):
        made = method(shared=_SHARED)
        if not isinstance(made, optax.GradientTransformation):
            raise DvcosError(f"`surgery` gave {made!r:.40}, and must give an optax transformation.")
        return optax.with_extra_args_support(made)
    return named_surgery(method, key, shared=_SHARED)


def named_surgery(name: str, key: jax.Array, **options: Any) -> optax.GradientTransformation:
    """Calls the factory of that name, with the `key` if it has an argument of that name."""
    factory = getattr(surgery, name)
    if "key" in inspect.signature(factory).parameters:
        return factory(key=key, **options)
    return factory(**options)
