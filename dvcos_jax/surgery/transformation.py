"""What every surgery does around its own rule: its state, the Gram matrix, masks and checks."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import NamedSharding, PartitionSpec

from dvcos_jax.surgery.linalg import Geometry, measure

# `init` cannot see how many tasks there are, and a state that changed shape would break
# `lax.scan` and compile each step twice. So its arrays have room to spare.
ROOM = 32
LOSSES = ("losses", "revisited_losses")  # the extra arguments of `update` that a rule may ask for
_HOW_TO_STACK = (
    "Stack the tasks' gradients on a new first axis, as `stacked_value_and_grad` does, and put "
    "the surgery first in `optax.chain`."
)

Mask = Any | Callable[[Any], Any] | None
LeafShapes = tuple[tuple[int, ...], ...]


class SurgeryState(NamedTuple):
    """The state that a surgery keeps between updates. `task_statistics` reads it for logging.

    `norms`, `cosines` and `weights` describe the last update, and are zero beyond `tasks`.
    """

    step: jax.Array
    key_data: jax.Array | None  # plain integers, which every checkpoint format can hold
    rule_state: Any
    tasks: jax.Array
    norms: jax.Array
    cosines: jax.Array
    weights: jax.Array
    shapes: "_Shapes"


class TaskStatistics(NamedTuple):
    """How the tasks' gradients compared in the last update, and the weight that each got."""

    norms: jax.Array  # [tasks], of the shared parameters' gradients before the surgery
    cosines: jax.Array  # [tasks, tasks], likewise
    weights: jax.Array  # [tasks], as the rule gave them


def task_statistics(opt_state: Any) -> TaskStatistics:
    """Returns the last update's `norms`, `cosines` and `weights`, for logging.

    `opt_state` is the state of a surgery or of a chain that holds one, or an `nnx.Optimizer`. Under
    `jit`, a state that cannot tell its number of tasks gives arrays that zeros fill out to 32. An
    `nnx.Optimizer` is such a case, unless its surgery was given `num_tasks`.

    >>> import jax.numpy as jnp
    >>> from dvcos_jax.surgery import plain_sum
    >>> tx = plain_sum()
    >>> _, state = tx.update(jnp.array([[2.0, 0.0], [-4.0, 0.0]]), tx.init(jnp.zeros(2)))
    >>> task_statistics(state).cosines.tolist()
    [[1.0, -1.0], [-1.0, 1.0]]
    """
    found = surgery_states(opt_state)
    if len(found) != 1:
        raise ValueError(
            f"This holds {len(found)} states of gradient surgery. Pass the optimiser's state, or "
            f"the part of it that holds one."
        )
    (state,) = found
    count = state.tasks[...]
    tasks = state.shapes.tasks if isinstance(count, jax.core.Tracer) else int(count)
    return TaskStatistics(state.norms[:tasks], state.cosines[:tasks, :tasks], state.weights[:tasks])


def surgery_states(opt_state: Any) -> list[SurgeryState]:
    nodes = jax.tree.leaves(opt_state, is_leaf=lambda node: isinstance(node, SurgeryState))
    return [node for node in nodes if isinstance(node, SurgeryState)]


class Operands(NamedTuple):
    """What one update works from."""

    stacks: list[jax.Array]  # the leaves, each `[tasks, ...]`
    shared: list[bool]  # for each leaf
    geometry: Geometry  # of the shared leaves
    key: jax.Array | None
    losses: Mapping[str, jax.Array]  # those of `LOSSES` that were given


# Takes the operands and the rule's state to the combined leaves, the weights and the next state.
Combine = Callable[[Operands, Any], tuple[list[jax.Array], jax.Array, Any]]


def make_surgery(
    combine: Combine, key: jax.Array | None, first_state: Any, shared: Mask, num_tasks: int | None
) -> optax.GradientTransformationExtraArgs:
    """Makes an optax transformation of `combine`. `from_rule` describes the other arguments."""
    key = None if key is None else _typed_key(key)
    room = room_for(num_tasks)

    def init(params: Any) -> SurgeryState:
        shapes = _shapes_of(params)
        if shapes:  # `tree_map_params` gives a tree with no leaves.
            _shared_leaves(shared, params)  # a wrong mask fails now, and not at the first step
        # Copies, so that donating one state leaves the arguments whole for the next.
        return SurgeryState(
            step=jnp.zeros((), jnp.int32),
            key_data=None if key is None else jnp.array(jax.random.key_data(key)),
            rule_state=jax.tree.map(jnp.array, first_state),
            tasks=jnp.zeros((), jnp.int32),
            norms=jnp.zeros(room, jnp.float32),
            cosines=jnp.zeros((room, room), jnp.float32),
            weights=jnp.zeros(room, jnp.float32),
            shapes=_Shapes.of(shapes, num_tasks),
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

        is_finite = jnp.isfinite(jnp.concatenate([geometry.norms, *losses.values()])).all()
        spare = (0, max(len(state.norms) - tasks, 0))
        return combined, state._replace(
            step=optax.safe_increment(state.step),
            rule_state=_if_finite(is_finite, rule_state, state.rule_state),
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
        run = partial(operate, _shared_leaves(shared, like_params), tasks)
        if mesh := explicit_mesh(stacks):
            specs = [PartitionSpec(*spec_of(stack)[1:]) for stack in stacks]
            whole = jax.tree.map(lambda _: PartitionSpec(), state)
            run = with_automatic_axes(run, mesh, (specs, whole))  # type: ignore[assignment]
        passed = [name for name in LOSSES if extra.get(name) is not None]
        losses = {name: _check_losses(name, extra[name], tasks) for name in passed}
        combined, state = run(stacks, state, losses)
        return jax.tree.unflatten(tree, combined), state._replace(shapes=_Shapes.of(shapes, tasks))

    return optax.GradientTransformationExtraArgs(init, update)


def room_for(num_tasks: int | None) -> int:
    """Returns for how many tasks a state has room."""
    if num_tasks is not None and num_tasks < 1:
        raise ValueError(f"`num_tasks` must be at least 1, not {num_tasks}.")
    return num_tasks or ROOM


@jax.tree_util.register_static
class _Shapes(tuple[()]):
    """What a state knows even under `jit`: the parameters' shapes, and the number of tasks.

    It poses as an empty named tuple, which Flax and Orbax can save. They restore it with nothing
    known, and so does optax's `tree_map_params`. What is unknown therefore equals anything, so that
    all these states have one structure.
    """

    _fields = ()
    leaves: LeafShapes | None = None
    tasks: int | None = None

    @classmethod
    def of(cls, leaves: LeafShapes | None, tasks: int | None) -> "_Shapes":
        known = cls()
        known.leaves, known.tasks = leaves, tasks
        return known

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Shapes):
            return False
        pairs = (self.leaves, other.leaves), (self.tasks, other.tasks)
        return all(a is None or b is None or a == b for a, b in pairs)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return 0


def _if_finite(is_finite: jax.Array, new: Any, old: Any) -> Any:
    """Keeps a rule's old state after a batch that is not finite, so that the rule recovers."""
    forms = [(jax.tree.structure(state), _shapes_of(state)) for state in (new, old)]
    if forms[0] != forms[1]:
        return new  # This rule makes its state at its first call.

    def choose(new: Any, old: Any) -> jax.Array:
        new = jnp.asarray(new)
        return jnp.where(is_finite, new, jnp.asarray(old).astype(new.dtype))

    return jax.tree.map(choose, new, old)


def _shapes_of(tree: Any) -> LeafShapes | None:
    return tuple(map(jnp.shape, jax.tree.leaves(tree))) or None


def _typed_key(key: Any) -> jax.Array:
    """Returns a key of either of JAX's two kinds as a typed key."""
    dtype = getattr(key, "dtype", None)
    if dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key) and key.shape == ():
        return key
    if dtype == jnp.uint32 and key.ndim == 1:  # from jax.random.PRNGKey
        return jax.random.wrap_key_data(key)
    raise ValueError(f"`key` must be one random key, as in jax.random.key(0), not {key!r:.40}.")


def _check_losses(name: str, losses: Any, tasks: int) -> jax.Array:
    losses = jnp.asarray(losses, jnp.float32)
    if losses.shape != (tasks,):
        raise ValueError(
            f"`{name}` has the shape {losses.shape}, and must hold one number for each task: "
            f"({tasks},)."
        )
    return losses


def _count_tasks(updates: Any, shapes: LeafShapes | None, expected: int | None) -> int:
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


def _shared_leaves(mask: Mask, params: Any) -> list[bool]:
    """Returns a flag for each leaf of `params`, which says whether the tasks share it.

    `mask` is a tree of booleans that is a prefix of `params`, or a function that gives one. The
    trees are matched by their keys and not by their containers' types. So a plain dict can mask an
    NNX model, and one mask serves `nnx.Optimizer`, which unwraps the variables.
    """
    paths = [_keys(path) for path, _ in jax.tree.leaves_with_path(params)]
    if mask is None:
        return [True] * len(paths)
    if callable(mask) and all(map(callable, jax.tree.leaves(mask))):  # a module is callable too
        mask = mask(params)
    flags = {_keys(path): flag for path, flag in jax.tree.leaves_with_path(mask)}
    for keys, flag in flags.items():
        if np.shape(flag) != () or np.asarray(flag).dtype != bool:
            raise ValueError(
                f"`shared` holds {flag!r:.40} at {_name(keys)}, and takes only True or False: one "
                f"for a whole parameter, or for a whole branch of the tree."
            )
    # A leaf's owner is the branch of the mask that covers it.
    owners = [next((keys for keys in flags if path[: len(keys)] == keys), None) for path in paths]
    missing = [_name(path) for path, owner in zip(paths, owners, strict=True) if owner is None]
    unknown = [_name(keys) for keys in flags if keys not in owners]
    faults = []
    if missing:
        faults.append(f"it says nothing of {', '.join(missing[:5])}")
    if unknown:
        faults.append(f"it names {', '.join(unknown[:5])}, which they lack")
    if faults:
        raise ValueError(
            f"`shared` does not fit the parameters: {'; '.join(faults)}. Give True or False for "
            f"each branch, as in {{'encoder': True, 'heads': False}}."
        )
    return [bool(flags[owner]) for owner in owners if owner is not None]


def path_name(path: jax.tree_util.KeyPath) -> str:
    """Returns a leaf's path for a message, in quotes, as in `'encoder.kernel'`."""
    return _name(_keys(path))


def dotted_name(path: jax.tree_util.KeyPath) -> str:
    """Returns a leaf's path with dots between its keys, as in `encoder.kernel`."""
    return ".".join(_keys(path))


def _keys(path: jax.tree_util.KeyPath) -> tuple[str, ...]:
    if path and path[-1] == jax.tree_util.GetAttrKey("value"):  # inside an NNX variable
        path = path[:-1]
    return tuple(jax.tree_util.keystr((key,), simple=True) for key in path)


def _name(keys: tuple[str, ...]) -> str:
    return repr(".".join(keys)) if keys else "the root"


def explicit_mesh(tree: Any) -> Any:
    """Returns the mesh whose explicit axes are part of some leaf's type, or None."""
    for leaf in jax.tree.leaves(tree):
        sharding = getattr(jax.typeof(leaf), "sharding", None)
        if sharding is not None and sharding.mesh.explicit_axes:
            return sharding.mesh
    return None


def spec_of(array: Any) -> tuple[Any, ...]:
    """Returns the explicit axes of the mesh that each of the array's own axes is split over."""
    return tuple(jax.typeof(array).sharding.spec)


def with_automatic_axes(function: Callable[..., Any], mesh: Any, specs: Any) -> Callable[..., Any]:
    """Leaves the sharding within a function to XLA, so that it runs on a mesh of explicit axes.

    `specs` is a prefix of its results, with a `PartitionSpec` that says how to split each part.
    """
    shardings = jax.tree.map(partial(NamedSharding, mesh), specs)
    return jax.sharding.auto_axes(function, out_sharding=shardings)
