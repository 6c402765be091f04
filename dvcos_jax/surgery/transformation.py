"""What every surgery does around its own rule: the checks, the Gram matrix and the state."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import PartitionSpec

from dvcos_jax.surgery.gram import Geometry, measure
from dvcos_jax.surgery.masks import Mask, path_name, shared_leaves
from dvcos_jax.surgery.sharding import explicit_mesh, spec_of, with_automatic_axes
from dvcos_jax.surgery.state import ROOM, Known, Shapes, SurgeryState

_Shapes = Known  # A pickled state of release 0.1 has this name.
_HOW_TO_STACK = (
    "Stack the tasks' gradients on a new first axis, as `stacked_value_and_grad` does, and put "
    "the surgery first in `optax.chain`."
)
LOSSES = ("losses", "revisited_losses")  # the extra arguments of `update` that a rule may ask for


class Operands(NamedTuple):
    """What one update works from."""

    stacks: list[jax.Array]  # the leaves, each `[tasks, ...]`
    shared: list[bool]  # for each leaf
    geometry: Geometry  # of the shared leaves
    key: jax.Array | None
    losses: Mapping[str, jax.Array]  # those of `LOSSES` that were given


# Takes the operands and the rule's state to the combined leaves, the weights and the next state.
Combine = Callable[[Operands, Any], tuple[list[jax.Array], jax.Array, Any]]


def surgery_of(
    combine: Combine, key: jax.Array | None, first_state: Any, shared: Mask, num_tasks: int | None
) -> optax.GradientTransformationExtraArgs:
    """Makes an optax transformation of `combine`. `from_rule` describes the other arguments."""
    key = None if key is None else _typed(key)
    room = room_for(num_tasks)

    def init(params: Any) -> SurgeryState:
        shapes = _shapes_of(params)
        if shapes:  # `tree_map_params` gives a tree with no leaves.
            shared_leaves(shared, params)  # a wrong mask fails now, and not at the first step
        # Copies, so that donating one state leaves the arguments whole for the next.
        return SurgeryState(
            step=jnp.zeros((), jnp.int32),
            key_data=None if key is None else jnp.array(jax.random.key_data(key)),
            rule_state=jax.tree.map(jnp.array, first_state),
            tasks=jnp.zeros((), jnp.int32),
            norms=jnp.zeros(room, jnp.float32),
            cosines=jnp.zeros((room, room), jnp.float32),
            weights=jnp.zeros(room, jnp.float32),
            shapes=Known.of(shapes, num_tasks),
        )

    def operate(
        flags: list[bool], tasks: int, stacks: list[jax.Array], state: SurgeryState, losses: Any
    ) -> tuple[list[jax.Array], SurgeryState]:
        geometry = measure([s for s, flag in zip(stacks, flags, strict=True) if flag], tasks)
        step_key = None
        if key is not None and state.key_data is not None:
            kept = jax.random.wrap_key_data(state.key_data, impl=jax.random.key_impl(key))
            step_key = jax.random.fold_in(kept, state.step)
        with jax.default_matmul_precision("highest"):
            operands = Operands(stacks, flags, geometry, step_key, losses)
            combined, weights, rule_state = combine(operands, state.rule_state)

        is_sound = jnp.isfinite(jnp.concatenate([geometry.norms, *losses.values()])).all()
        spare = (0, max(len(state.norms) - tasks, 0))
        return combined, state._replace(
            step=optax.safe_increment(state.step),
            rule_state=_if_sound(is_sound, rule_state, state.rule_state),
            tasks=jnp.array(tasks, jnp.int32),
            norms=jnp.pad(geometry.norms, spare),
            cosines=jnp.pad(geometry.cosines, spare),
            weights=jnp.pad(weights, spare),
        )

    def update(
        updates: Any, state: SurgeryState, params: Any = None, **extra: Any
    ) -> tuple[Any, SurgeryState]:
        shapes = state.shapes.leaves or _shapes_of(params)
        tasks = _count_tasks(updates, shapes, num_tasks)
        stacks, tree = jax.tree.flatten(jax.tree.map(jnp.asarray, updates))
        like_params = updates
        if callable(shared):  # A function may look at the shapes, so it gets no axis of tasks.
            like_params = jax.tree.unflatten(tree, [stack[0] for stack in stacks])
        run = partial(operate, shared_leaves(shared, like_params), tasks)
        if mesh := explicit_mesh(stacks):
            specs = [PartitionSpec(*spec_of(stack)[1:]) for stack in stacks]
            whole = jax.tree.map(lambda _: PartitionSpec(), state)
            run = with_automatic_axes(run, mesh, (specs, whole))  # type: ignore[assignment]
        given = [name for name in LOSSES if extra.get(name) is not None]
        losses = {name: _checked_losses(name, extra[name], tasks) for name in given}
        combined, state = run(stacks, state, losses)
        return jax.tree.unflatten(tree, combined), state._replace(shapes=Known.of(shapes, tasks))

    return optax.GradientTransformationExtraArgs(init, update)


def room_for(num_tasks: int | None) -> int:
    """Returns for how many tasks a state has room."""
    if num_tasks is not None and num_tasks < 1:
        raise ValueError(f"`num_tasks` must be at least 1, not {num_tasks}.")
    return num_tasks or ROOM


def _if_sound(is_sound: jax.Array, new: Any, old: Any) -> Any:
    """Keeps a rule's old state after a batch that is not finite, so that the rule recovers."""
    forms = [(jax.tree.structure(state), _shapes_of(state)) for state in (new, old)]
    if forms[0] != forms[1]:
        return new  # This rule makes its state at its first call.

    def choose(new: Any, old: Any) -> jax.Array:
        new = jnp.asarray(new)
        return jnp.where(is_sound, new, jnp.asarray(old).astype(new.dtype))

    return jax.tree.map(choose, new, old)


def _shapes_of(tree: Any) -> Shapes | None:
    return tuple(map(jnp.shape, jax.tree.leaves(tree))) or None


def _typed(key: Any) -> jax.Array:
    """Returns a key of either of JAX's two kinds as a typed key."""
    dtype = getattr(key, "dtype", None)
    if dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key) and key.shape == ():
        return key
    if dtype == jnp.uint32 and key.ndim == 1:  # from jax.random.PRNGKey
        return jax.random.wrap_key_data(key)
    raise ValueError(f"`key` must be one random key, as in jax.random.key(0), not {key!r:.40}.")


def _checked_losses(name: str, losses: Any, tasks: int) -> jax.Array:
    losses = jnp.asarray(losses, jnp.float32)
    if losses.shape != (tasks,):
        raise ValueError(
            f"`{name}` has the shape {losses.shape}, and must hold one number for each task: "
            f"({tasks},)."
        )
    return losses


def _count_tasks(updates: Any, shapes: Shapes | None, expected: int | None) -> int:
    """Returns the number of tasks, after checking that every gradient is stacked by task.

    Without the parameters' `shapes`, it can only check that the first axes agree.
    """
    leaves = jax.tree.leaves_with_path(updates)
    shapes = shapes or tuple(jnp.shape(leaf)[1:] for _, leaf in leaves)
    if len(leaves) != len(shapes):
        raise ValueError(
            f"The gradients have {len(leaves)} leaves, and the parameters given to `init` had "
            f"{len(shapes)}. {_HOW_TO_STACK}"
        )
    tasks = expected
    for (path, leaf), shape in zip(leaves, shapes, strict=True):
        found = jnp.shape(leaf)
        if not found or not found[0] or found != (tasks or found[0], *shape):
            wanted = ", ".join(map(str, (tasks or "tasks", *shape)))
            raise ValueError(
                f"The gradients are not stacked by task: at {path_name(path)} the parameter has "
                f"the shape {shape}, so its gradients must have ({wanted}), not {found}. "
                f"{_HOW_TO_STACK}"
            )
        dtype = jnp.result_type(leaf)
        if not jnp.issubdtype(dtype, jnp.floating):
            raise ValueError(
                f"The gradients at {path_name(path)} are {dtype}. Surgery takes real "
                f"floating-point numbers, so convert them."
            )
        tasks = found[0]
    return tasks or 1
