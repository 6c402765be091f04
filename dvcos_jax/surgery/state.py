"""The state that a surgery keeps between updates, and the statistics in it."""

from typing import Any, NamedTuple

import jax

# `init` cannot see how many tasks there are, and a state that changed shape would break
# `lax.scan` and compile each step twice. So its arrays have room to spare.
ROOM = 32
Shapes = tuple[tuple[int, ...], ...]


@jax.tree_util.register_static
class Known(tuple[()]):
    """What a state knows even under `jit`: the parameters' shapes, and the number of tasks.

    It poses as an empty named tuple, which Flax and Orbax can save. They restore it with nothing
    known, and so does optax's `tree_map_params`. What is unknown therefore equals anything, so that
    all these states have one structure.
    """

    _fields = ()
    leaves: Shapes | None = None
    tasks: int | None = None

    @classmethod
    def of(cls, leaves: Shapes | None, tasks: int | None) -> "Known":
        known = cls()
        known.leaves, known.tasks = leaves, tasks
        return known

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Known):
            return False
        pairs = (self.leaves, other.leaves), (self.tasks, other.tasks)
        return all(a is None or b is None or a == b for a, b in pairs)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return 0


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
    shapes: Known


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
