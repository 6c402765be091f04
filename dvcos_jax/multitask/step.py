"""The training step: each task's loss, its gradient, and then the surgery and the update.

One jit around it all would compile for every combination of the tasks' batch shapes. So each task
has a jitted gradient, and the update is jitted apart. Each micro-batch adds to a donated stack of
gradients, so accumulation comes before the surgery. The stack is shaped like the weights, with a
first axis of slots: one for each task under a surgery, and otherwise one for their sum.

Between calls the state and the stack are `Flat`, and no call waits for the device. So the host
prepares the next steps' batches while the device takes this one.

Every device holds all the weights and reads some of a micro-batch's rows. The stack is whole on
each device too, so XLA sums each task's gradient across the devices before it is added.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import NamedSharding

from dvcos_jax import surgery
from dvcos_jax.bert import Bert
from dvcos_jax.bert.inputs import Packed
from dvcos_jax.bert.model import reserved_ids, with_words, words_of
from dvcos_jax.bert.precision import COMPILER_OPTIONS
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.multitask.batches import TaskBatch
from dvcos_jax.multitask.objective import TaskLoss, task_loss
from dvcos_jax.multitask.optimizer import Optimizer, Params, default_optimizer, merge_trainable
from dvcos_jax.runtime import devices
from dvcos_jax.runtime.flat import Flat, on_trees, unflatten
from dvcos_jax.settings.multitask import Settings
from dvcos_jax.surgery.linalg import gram_matrix, norms_and_cosines
from dvcos_jax.surgery.methods.loss_weights import reads_revisited_losses
from dvcos_jax.surgery.transformation import TaskStatistics, surgery_states, task_statistics

Batches = Mapping[int, Iterable[TaskBatch]]  # each task's micro-batches, by the task's number

_SHARED = {"encoder": True, "heads": False}


class TrainingState(NamedTuple):
    """What one step hands to the next. A checkpoint holds its leaves in order, with no names.

    Each of the first three is a tree, or between steps, the `Flat` of one.
    """

    params: Any
    optimizer: Any
    surgery: Any
    revisited_losses: Any = None  # of the last batches after their step, for FAMO


class Sums(NamedTuple):
    """What the micro-batches of a step add to."""

    stack: Any  # of gradients
    losses: Any  # `[tasks]`, before their weights


class Info(NamedTuple):
    """One step's figures, for the log."""

    tasks: tuple[int, ...]  # those that took part
    losses: jax.Array  # `[all the tasks]`, before their weights
    norm: jax.Array  # of the whole gradient, before clipping
    statistics: TaskStatistics | None  # of the surgery


def add_gradient(
    loss: Callable[..., jax.Array],
    task: int,
    weight: float,
    params: Params,
    sums: Sums,
    batch: TaskBatch,
    *rest: Any,
) -> Sums:
    """Adds `loss(encoder, head, batch, *rest)`, and its weighted gradient, to the task's sums."""
    stack = sums.stack
    slot = task % _count_slots(stack)
    encoder = params.encoder
    rows = words_in_stack = None
    if isinstance(encoder, Bert) and batch.masked is None:
        # The words' table is half of MiniLM. With the batch's rows in its place, the gradient
        # holds only those. Masked tokens are predicted from the whole table.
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
    heads = (*stack.heads[:task], head, *stack.heads[task + 1 :])
    return Sums(Params(encoder, heads), sums.losses.at[task].add(value))


def apply_gradients(
    combine: Any,
    clip: float | None,
    optimizer: Optimizer,
    state: TrainingState,
    stack: Params,
    rate: float,
    losses: jax.Array | None = None,
) -> tuple[TrainingState, jax.Array, TaskStatistics | None]:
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
      The new state, the norm of `g` before clipping, and the surgery's statistics if it has any.
    """
    grads = jax.tree.map(lambda g: g[0], stack)
    statistics = None
    if _count_slots(stack) > 1:
        extra = {"losses": losses, "revisited_losses": state.revisited_losses}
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
    return state, norm, statistics


class TrainStep:
    """Compiles `task_loss` and the two functions above, and holds the `sums` that they pass on.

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
        self._weights = np.array([objective.weight for objective in objectives], np.float32)
        self._seed = settings.seed
        self.mesh = devices.mesh_of(training_devices(settings))
        self._base = None
        if base is not None and not settings.frozen:
            self._base = devices.repeat(self.mesh, Flat.of(base))
        self._optimizer = optimizer or default_optimizer(settings)
        # Whether the tasks share weights, and yet no step compares their gradients.
        self.needs_probe = len(objectives) > 1 and not settings.frozen
        self._surgery = None
        # A plain sum needs no gradient for each task, which spares it a seventh of its time.
        if settings.surgery != "sum" and self.needs_probe:
            words: Any = np.array([1, settings.seed], np.uint32)  # `split` would compile.
            key = jax.random.wrap_key_data(words, impl="threefry2x32")
            self._surgery = make_surgery(settings.surgery, key, shared=_SHARED)

        def loss(
            task: int, trained: Any, head: Any, batch: TaskBatch, counters: Any, base: Any
        ) -> jax.Array:
            seed, number, part = counters
            key, _ = jax.random.split(jax.random.key(seed))
            for word in (number, task, part):  # So a resumed run repeats the dropout.
                key = jax.random.fold_in(key, word)
            encoder = merge_trainable(trained, base)
            return task_loss(objectives[task], settings, encoder, head, batch, key)

        def add(task: int, *arguments: Any) -> Sums:
            weight = objectives[task].weight
            return _flat_sums(add_gradient(partial(loss, task), task, weight, *arguments))

        def update(state: TrainingState, sums: Sums, rate: float) -> tuple[Any, ...]:
            rules = self._surgery, settings.clip, self._optimizer
            weighted = self._weights * sums.losses
            state, *figures = apply_gradients(*rules, state, sums.stack, rate, weighted)
            zeros = jax.tree.map(jnp.zeros_like, sums)
            return _flat_state(state), _flat_sums(zeros), sums.losses, *figures

        def revisit(task: int, params: Params, losses: jax.Array, *rest: Any) -> jax.Array:
            value = loss(task, params.encoder, params.heads[task], *rest)
            return losses.at[task].add(objectives[task].weight * value)

        def jit(function: Callable[..., Any], *donated: int) -> Any:
            repeated = NamedSharding(self.mesh, devices.REPEATED)
            options: Any = {"out_shardings": repeated, "compiler_options": COMPILER_OPTIONS}
            return jax.jit(on_trees(function), donate_argnums=donated, **options)

        self.add_gradient = [jit(partial(add, task), 1) for task in range(len(objectives))]
        self.update = jit(update, 0, 1)
        self._revisit = [jit(partial(revisit, task)) for task in range(len(objectives))]
        self._compare = jit(_compare_gradients, 0)
        self._merge = jit(lambda params, base: merge_trainable(params.encoder, base))
        self.sums: Any = None
        self._slots = 0  # of those sums
        self._spare: list[Sums] = []  # zeros, for a probe

    def init(self, params: Params) -> TrainingState:
        """Returns the state before the first step. It owns `params`, which that step donates."""
        surgery_state = None if self._surgery is None else jax.jit(self._surgery.init)(params)
        self.needs_probe &= not surgery_states(surgery_state)
        revisited = np.ones_like(self._weights) if reads_revisited_losses(surgery_state) else None
        return TrainingState(params, self._optimizer.init(params), surgery_state, revisited)

    def place(self, state: TrainingState) -> TrainingState:
        """Returns a state as the steps take it: flat, and on every device. See `unflatten`."""
        return devices.repeat(self.mesh, _flat_state(state))

    def __call__(
        self, state: TrainingState, batches: Batches, number: int, rate: float
    ) -> tuple[TrainingState, Info]:
        """Takes step `number`, at a share `rate` of the peak learning rates."""
        needs_surgery = self._surgery is not None and len(batches) > 1
        revisits = needs_surgery and state.revisited_losses is not None
        if revisits:
            batches = {task: list(parts) for task, parts in batches.items()}
        self.accumulate(state.params, batches, number, len(batches) if needs_surgery else 1)
        state, self.sums, *figures = self.update(state, self.sums, rate)
        if revisits:
            state = state._replace(revisited_losses=self.revisit(state.params, batches, number))
        return state, Info(tuple(batches), *figures)

    def accumulate(self, params: Any, batches: Batches, number: int, slots: int) -> None:
        """Adds every micro-batch's loss and gradient to `sums`."""
        if slots != self._slots:
            self.sums, self._slots = self._zero_sums(params, slots), slots
        self.sums = self._add_up(self.add_gradient, params, self.sums, batches, number)

    def revisit(self, params: Any, batches: Batches, number: int) -> jax.Array:
        """Returns the weighted losses of step `number` under newer weights, with its dropout."""
        zeros = devices.repeat(self.mesh, np.zeros_like(self._weights))
        return self._add_up(self._revisit, params, zeros, batches, number)

    def probe(self, params: Any, batches: Batches, number: int) -> tuple[np.ndarray, np.ndarray]:
        """Measures the norms and cosines of the tasks' gradients, and changes no weight."""
        if self._slots != 1:
            self.sums, self._slots = self._zero_sums(params, 1), 1
        self._spare = self._spare or [self._zero_sums(params, 1) for _ in range(len(batches) - 1)]
        by_task = [
            self._add_up(self.add_gradient, params, zeros, {task: parts}, number)
            for zeros, (task, parts) in zip((self.sums, *self._spare), batches.items(), strict=True)
        ]
        (self.sums, *self._spare), found = self._compare(by_task)
        return jax.device_get(found)

    def local_params(self, params: Any) -> Params:
        """Returns this process's copy of the weights, with a whole `Bert` unless it is frozen."""
        local = unflatten(devices.own_copy(params))
        if self._base is None:
            return local
        return local._replace(encoder=devices.own_copy(self._merge(params, self._base)))

    def _add_up(self, by_task: Any, params: Any, total: Any, batches: Batches, number: int) -> Any:
        """Passes a `total` through each task's function, once for each of its micro-batches."""
        for task, parts in batches.items():
            for part, batch in enumerate(map(self.shard, parts)):
                counters = np.array([self._seed, number, part], np.uint32)
                total = by_task[task](params, total, batch, counters, self._base)
        return total

    def _zero_sums(self, params: Any, slots: int) -> Sums:
        shapes = jax.eval_shape(unflatten, params)
        stack = jax.tree.map(lambda p: np.zeros((slots, *p.shape), p.dtype), shapes)
        return devices.repeat(self.mesh, _flat_sums(Sums(stack, np.zeros_like(self._weights))))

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


def _flat_state(state: TrainingState) -> TrainingState:
    """Flattens a state, with its biases and scales in one array: they are most of its leaves."""
    params, optimizer, surgery = (Flat.of(part, join=1) for part in state[:3])
    return TrainingState(params, optimizer, surgery, state.revisited_losses)


def _flat_sums(sums: Sums) -> Sums:
    return sums._replace(stack=Flat.of(sums.stack, join=2))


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


def _compare_gradients(by_task: list[Sums]) -> tuple[list[Sums], tuple[jax.Array, jax.Array]]:
    """Returns the sums as zeros, and the norms and cosines of their gradients for the encoder."""
    encoders = [sums.stack.encoder for sums in by_task]
    stacks = jax.tree.map(lambda *grads: jnp.concatenate(grads), *encoders)
    gram = gram_matrix(jax.tree.leaves(stacks), jnp.ones(len(encoders)))
    return [_flat_sums(jax.tree.map(jnp.zeros_like, s)) for s in by_task], norms_and_cosines(gram)
