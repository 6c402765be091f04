"""Makes an optax transformation of a rule: a function that gives each task's gradient a weight."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from dvcos_jax.surgery.gram import gram_matrix, norms_and_cosines, weighted_sum
from dvcos_jax.surgery.masks import Mask, path_name, shared_leaves

Rule = Callable[[jax.Array, Any, Any], tuple[jax.Array, Any]]
# `init` cannot see how many tasks there are, and a state that changed shape would break
# `lax.scan` and compile each step twice. So the statistics have room to spare.
_ROOM = 32
_HOW_TO_STACK = (
    "Stack the tasks' gradients on a new first axis, as `stacked_value_and_grad` does, and put "
    "the surgery first in `optax.chain`."
)


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Shapes:
    """The parameters' shapes. They are part of the tree's structure, so `jit` can check them."""

    leaves: tuple[tuple[int, ...], ...]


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
    shapes: _Shapes


class TaskStatistics(NamedTuple):
    """How the tasks' gradients compared in the last update, and the weight that each got."""

    norms: jax.Array  # [tasks], of the shared parameters' gradients before the surgery
    cosines: jax.Array  # [tasks, tasks], likewise
    weights: jax.Array  # [tasks], as the rule gave them


def from_rule(
    rule: Rule,
    key: jax.Array | None = None,
    *,
    state: Any = None,
    shared: Mask = None,
    num_tasks: int | None = None,
) -> optax.GradientTransformation:
    """Combines the tasks' gradients `g_i` into `sum_i w_i g_i`, with the weights of `rule`.

    `init` takes ordinary parameters. `update` takes gradients stacked on a first axis of tasks, so
    `[tasks, *shape]` for a parameter of that shape. It returns ordinary updates, so it must come
    first in `optax.chain`. This rule scales each gradient to length 1:

    >>> tx = from_rule(lambda gram, key, state: (jnp.diag(gram) ** -0.5, state))
    >>> update, _ = tx.update(jnp.array([[2.0, 0.0], [0.0, 8.0]]), tx.init(jnp.zeros(2)))
    >>> [round(x, 3) for x in update.tolist()]
    [1.0, 1.0]

    Args:
      rule: `(gram, key, state) -> (weights, state)`. `gram[i, j]` is `g_i . g_j` over all the
        shared parameters, in float32.
      key: a random key. The rule gets a new one from it at each step, or else `None`.
      state: the rule's first state, any pytree of arrays.
      shared: which parameters the tasks share: a tree of booleans that is a prefix of the
        parameters, or a function from the parameters to one. By default, all. The gradients of
        the others are summed.
      num_tasks: the number of tasks, which is then checked. Without it the state has room for the
        statistics of 32, and changes shape at the first update if there are more.
    """
    key = None if key is None else _typed(key)
    if num_tasks is not None and num_tasks < 1:
        raise ValueError(f"`num_tasks` must be at least 1, not {num_tasks}.")

    def init(params: Any) -> SurgeryState:
        shared_leaves(shared, params)  # a wrong mask fails now, and not at the first step
        room = num_tasks or _ROOM
        # Copies, so that donating one state leaves the arguments whole for the next.
        return SurgeryState(
            step=jnp.zeros((), jnp.int32),
            key_data=None if key is None else jnp.array(jax.random.key_data(key)),
            rule_state=jax.tree.map(jnp.array, state),
            tasks=jnp.zeros((), jnp.int32),
            norms=jnp.zeros(room, jnp.float32),
            cosines=jnp.zeros((room, room), jnp.float32),
            weights=jnp.zeros(room, jnp.float32),
            shapes=_Shapes(tuple(map(jnp.shape, jax.tree.leaves(params)))),
        )

    def update(updates: Any, state: SurgeryState, params: Any = None) -> tuple[Any, SurgeryState]:
        tasks = _count_tasks(updates, state.shapes, num_tasks)
        stacks, tree = jax.tree.flatten(jax.tree.map(jnp.asarray, updates))
        like_params = updates
        if callable(shared):  # A function may look at the shapes, so it gets no axis of tasks.
            like_params = jax.tree.unflatten(tree, [stack[0] for stack in stacks])
        flags = shared_leaves(shared, like_params)
        gram = gram_matrix((s for s, flag in zip(stacks, flags, strict=True) if flag), tasks)

        step_key = None
        if key is not None and state.key_data is not None:
            kept = jax.random.wrap_key_data(state.key_data, impl=jax.random.key_impl(key))
            step_key = jax.random.fold_in(kept, state.step)
        with jax.default_matmul_precision("highest"):
            weights, rule_state = _checked(rule(gram, step_key, state.rule_state), tasks)
        combined = [
            weighted_sum(weights if flag else jnp.ones_like(weights), stack)
            for stack, flag in zip(stacks, flags, strict=True)
        ]

        norms, cosines = norms_and_cosines(gram)
        spare = (0, max(len(state.norms) - tasks, 0))
        return jax.tree.unflatten(tree, combined), state._replace(
            step=optax.safe_increment(state.step),
            rule_state=rule_state,
            tasks=jnp.array(tasks, jnp.int32),
            norms=jnp.pad(norms, spare),
            cosines=jnp.pad(cosines, spare),
            weights=jnp.pad(weights, spare),
        )

    return optax.GradientTransformation(init, update)


def task_statistics(opt_state: Any) -> TaskStatistics:
    """Returns the last update's `norms`, `cosines` and `weights`, for logging.

    `opt_state` is the state of a surgery or of a chain that holds one, or an `nnx.Optimizer`. Call
    this outside `jit`.

    >>> tx = from_rule(lambda gram, key, state: (jnp.ones(2), state))
    >>> _, state = tx.update(jnp.array([[2.0, 0.0], [-4.0, 0.0]]), tx.init(jnp.zeros(2)))
    >>> task_statistics(state).cosines.tolist()
    [[1.0, -1.0], [-1.0, 1.0]]
    """
    nodes = jax.tree.leaves(opt_state, is_leaf=lambda node: isinstance(node, SurgeryState))
    found = [node for node in nodes if isinstance(node, SurgeryState)]
    if len(found) != 1:
        raise ValueError(
            f"This holds {len(found)} states of gradient surgery. Pass the optimiser's state, or "
            f"the part of it that holds one."
        )
    (state,) = found
    tasks = int(state.tasks[...])
    return TaskStatistics(state.norms[:tasks], state.cosines[:tasks, :tasks], state.weights[:tasks])


def _typed(key: Any) -> jax.Array:
    """Returns a key of either of JAX's two kinds as a typed key."""
    dtype = getattr(key, "dtype", None)
    if dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key) and key.shape == ():
        return key
    if dtype == jnp.uint32 and key.ndim == 1:  # from jax.random.PRNGKey
        return jax.random.wrap_key_data(key)
    raise ValueError(f"`key` must be one random key, as in jax.random.key(0), not {key!r:.40}.")


def _count_tasks(updates: Any, shapes: _Shapes, expected: int | None) -> int:
    """Returns the number of tasks, after checking that every gradient is stacked by task."""
    leaves = jax.tree.leaves_with_path(updates)
    if len(leaves) != len(shapes.leaves):
        raise ValueError(
            f"The gradients have {len(leaves)} leaves, and the parameters given to `init` had "
            f"{len(shapes.leaves)}. {_HOW_TO_STACK}"
        )
    tasks = expected
    for (path, leaf), shape in zip(leaves, shapes.leaves, strict=True):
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


def _checked(result: Any, tasks: int) -> tuple[jax.Array, Any]:
    """Returns a rule's `(weights, state)`, after checking that each task has one weight."""
    if not isinstance(result, tuple) or len(result) != 2:
        raise ValueError("A rule must return `(weights, state)`, even if its state is None.")
    weights = jnp.asarray(result[0], jnp.float32)
    if weights.shape != (tasks,):
        raise ValueError(
            f"The rule gave weights of the shape {weights.shape}. It must give one for each "
            f"task: ({tasks},)."
        )
    return weights, result[1]
