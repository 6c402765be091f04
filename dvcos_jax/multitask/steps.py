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
from dvcos_jax.bert.packing import Packed
from dvcos_jax.common import devices
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.multitask.batching import TaskBatch
from dvcos_jax.multitask.heads import outputs_of, usual_loss
from dvcos_jax.multitask.tasks import TaskSpec
from dvcos_jax.multitask.updates import Params, TrainingState, count_slots, update
from dvcos_jax.settings.multitask import Settings
from dvcos_jax.surgery.gram import gram_matrix, norms_and_cosines

_SHARED = {"encoder": True, "heads": False}


class Info(NamedTuple):
    """One step's figures, for the log."""

    losses: dict[int, jax.Array]  # by task, before its weight
    norm: jax.Array  # of the whole gradient, before clipping
    conflict: tuple[jax.Array, jax.Array] | None  # the norms and cosines of the tasks' gradients


class TaskLoss(NamedTuple):
    """How a task enters the total loss: its weight, and the user's own loss if there is one."""

    spec: TaskSpec
    weight: float = 1.0
    loss: Callable[..., Any] | None = None


class Trainer:
    """Holds the compiled functions, and the stack of gradients that they pass around."""

    def __init__(self, objectives: Sequence[TaskLoss], settings: Settings) -> None:
        self._tasks = len(objectives)
        self._frozen = settings.frozen
        self.mesh = devices.mesh_of(training_devices(settings))
        whole = NamedSharding(self.mesh, devices.REPEATED)
        dropout_key, surgery_key = jax.random.split(jax.random.key(settings.seed))
        self._adam = optax.scale_by_adam(eps=1e-6)
        self._surgery = None
        # A plain sum needs no gradient for each task, which spares it a seventh of its time.
        if settings.surgery != "sum" and self._tasks > 1 and not settings.frozen:
            self._surgery = _make_surgery(settings.surgery, surgery_key)
        self._add = [
            jax.jit(
                partial(_add, task, objective, settings.pooling, dropout_key),
                donate_argnums=1,
                out_shardings=whole,
            )
            for task, objective in enumerate(objectives)
        ]
        self._update = jax.jit(
            partial(update, settings, self._adam, self._surgery),
            donate_argnums=(0, 1),
            out_shardings=whole,
        )
        self._zeros = jax.jit(_zeros, static_argnums=1, out_shardings=whole)
        self._stack: Any = None

    def start(self, params: Params) -> TrainingState:
        """Returns the state before the first step. It owns `params`, which that step donates."""
        surgery_state = None if self._surgery is None else self._surgery.init(params)
        state = TrainingState(params, self._adam.init(params), surgery_state)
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
        slots = self._tasks if needs_surgery else 1
        losses = self._accumulate(state.params, batches, number, slots)
        state, self._stack, norm, conflict = self._update(state, self._stack, rate)
        return state, Info(losses, norm, conflict)

    @property
    def needs_probe(self) -> bool:
        """Whether the tasks share weights, and yet no step compares their gradients."""
        return self._surgery is None and self._tasks > 1 and not self._frozen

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
                self._stack, loss = self._add[task](params, self._stack, shared, number, part)
                losses[task] = losses[task] + loss if part else loss
        return losses


def training_devices(settings: Settings) -> list[Any]:
    """Returns all the devices, or one if only heads train, which are too small to share out."""
    return jax.local_devices()[:1] if settings.frozen else jax.devices()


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
    if encoder is not None:
        vectors = encoder._embed_packed(batch.inputs, pooling, encoder_key)

    def example_loss(vectors: jax.Array, target: Any, key: jax.Array) -> jax.Array:
        outputs = outputs_of(spec, head, vectors, key)
        value = loss(outputs, target)
        if jnp.shape(value) != ():
            raise DvcosError(
                f"The `loss` of {spec.name!r} gives the shape {jnp.shape(value)}. It takes one "
                f"example, and must give one number."
            )
        return value

    vectors = vectors.reshape(rows, spec.parts, -1)
    keys = jax.random.split(head_key, rows)
    return jnp.sum(jax.vmap(example_loss)(vectors, batch.targets, keys) * batch.shares)


def _add(
    task: int,
    objective: TaskLoss,
    pooling: str,
    key: jax.Array,
    params: Params,
    stack: Params,
    batch: TaskBatch,
    number: int,
    part: int,
) -> tuple[Params, jax.Array]:
    """Adds a micro-batch's weighted gradient to its task's slot, and returns its loss too.

    The step's `number` and the micro-batch's `part` choose the dropout, so a resumed run repeats
    it.
    """
    for word in (number, task, part):
        key = jax.random.fold_in(key, word)
    slot = task % count_slots(stack)

    encoder = params.encoder
    ids = words_in_stack = None
    if encoder is not None:
        # The words' table is half of MiniLM. With the batch's rows in its place, the gradient
        # holds only those.
        assert isinstance(batch.inputs, Packed)
        ids = batch.inputs.ids
        words_in_stack = _words(stack.encoder)
        words = _words(encoder)
        places = jnp.arange(ids.size).reshape(ids.shape)
        encoder = jax.tree.map(lambda p: p[ids.ravel()] if p is words else p, encoder)
        batch = batch._replace(inputs=batch.inputs._replace(ids=places))
    loss = partial(batch_loss, objective, pooling)
    value, grads = jax.value_and_grad(loss, (0, 1))(encoder, params.heads[task], batch, key)

    def add(total: jax.Array, grad: jax.Array) -> jax.Array:
        if total is words_in_stack and ids is not None:
            return total.at[slot, ids.ravel()].add(objective.weight * grad)
        summed = total[slot] + objective.weight * grad
        return jax.lax.dynamic_update_index_in_dim(total, summed, slot, 0)

    encoder, head = jax.tree.map(add, (stack.encoder, stack.heads[task]), grads)
    return Params(encoder, (*stack.heads[:task], head, *stack.heads[task + 1 :])), value


def _words(bert: Any) -> jax.Array:
    return jax.tree.leaves(bert.embeddings.words)[0]


def _zeros(params: Params, slots: int) -> Params:
    return jax.tree.map(lambda p: jnp.zeros((slots, *p.shape), p.dtype), params)


@jax.jit
def _conflict(encoders: list[Bert]) -> tuple[jax.Array, jax.Array]:
    stacks = jax.tree.map(lambda *grads: jnp.concatenate(grads), *encoders)
    return norms_and_cosines(gram_matrix(jax.tree.leaves(stacks), len(encoders)))


def _make_surgery(method: Any, key: jax.Array) -> optax.GradientTransformation:
    """Builds the surgery from the user's own factory, or from the name of one of ours.

    A named factory gets the run's `key` if it has an argument of that name.
    """
    if callable(method):
        return method(shared=_SHARED)
    factory = getattr(surgery, method)
    if "key" in inspect.signature(factory).parameters:
        return factory(key=key, shared=_SHARED)
    return factory(shared=_SHARED)
