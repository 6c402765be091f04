"""The training step: a jitted gradient for each task, then one jitted surgery and update.

One jit around it all would compile for every combination of the tasks' batch shapes. Here each
micro-batch adds to a donated stack of gradients, so accumulation comes before the surgery. The
stack is shaped like the weights, with a first axis of slots: one for each task under a surgery, and
otherwise one for their sum.

Every device holds all the weights and reads some of a micro-batch's rows. The stack is whole on
each device too, so XLA sums each task's gradient across the devices before it is added.
"""

import inspect
from collections.abc import Iterable, Mapping, Sequence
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
from dvcos_jax.multitask.losses import TaskLoss, add_gradient, loss_of_task
from dvcos_jax.multitask.trainable import joined
from dvcos_jax.multitask.updates import ADAM, Params, TrainingState, count_slots, update
from dvcos_jax.settings.multitask import Settings
from dvcos_jax.surgery.gram import gram_matrix, norms_and_cosines
from dvcos_jax.surgery.methods.famo import reads_revisited_losses
from dvcos_jax.surgery.state import TaskStatistics, surgery_states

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
