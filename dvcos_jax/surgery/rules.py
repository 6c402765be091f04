"""Makes a surgery of a rule: one that weights whole gradients, or one that works on elements."""

import inspect
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import optax

from dvcos_jax.surgery.linalg import least_squares, reciprocal, weighted_sum, wide
from dvcos_jax.surgery.transformation import LOSSES, Mask, Operands, make_surgery, room_for

Rule = Callable[..., tuple[jax.Array, Any]]
Surgery: TypeAlias = optax.GradientTransformationExtraArgs


def from_rule(
    rule: Rule,
    key: jax.Array | None = None,
    *,
    state: Any = None,
    shared: Mask = None,
    num_tasks: int | None = None,
    weights_losses: bool = False,
) -> Surgery:
    """Combines the tasks' gradients `g_i` into `sum_i w_i g_i`, with the weights of `rule`.

    `init` takes ordinary parameters. `update` takes gradients stacked on a first axis of tasks, so
    `[tasks, *shape]` for a parameter of that shape. It returns ordinary updates, so it must come
    first in `optax.chain`. This rule scales each gradient to length 1:

    >>> tx = from_rule(lambda gram, key, state: (jnp.diag(gram) ** -0.5, state))
    >>> update, _ = tx.update(jnp.array([[2.0, 0.0], [0.0, 8.0]]), tx.init(jnp.zeros(2)))
    >>> [round(x, 3) for x in update.tolist()]
    [1.0, 1.0]

    A rule asks for more by naming it as a further argument. This one follows the logarithms:

    >>> tx = from_rule(lambda gram, key, state, losses: (1 / losses, state))
    >>> tx.update(jnp.eye(2), tx.init(jnp.zeros(2)), losses=[2.0, 4.0])[0].tolist()
    [0.5, 0.25]

    Args:
      rule: `(gram, key, state) -> (weights, state)`. `gram[i, j]` is `g_i . g_j` over all the
        shared parameters, in float32. It may ask for `losses` and `revisited_losses`, which are
        the extra arguments of `update`, and are optional if their default is None. It may also ask
        for `scale`, and then gets the Gram matrix of `g / scale`. That one is within float32's
        range even for gradients of size 1e-20 or 1e20.
      key: a random key. The rule gets a new one from it at each step, or else `None`.
      state: the rule's first state, any pytree of arrays. A batch whose gradients or losses are
        not finite leaves it as it was.
      shared: which parameters the tasks share: a tree of booleans that is a prefix of the
        parameters, or a function from the parameters to one. By default, all. The gradients of
        the others are summed.
      num_tasks: the number of tasks, which is then checked. Without it the state has room for the
        statistics of 32, and changes shape at the first update if there are more.
      weights_losses: whether the weights apply to the other parameters too, as those of a weighted
        sum of the losses would.
    """
    asked = _extra_arguments(rule)

    def combine(operands: Operands, state: Any) -> tuple[list[jax.Array], jax.Array, Any]:
        geometry = operands.geometry
        offered = {**operands.losses, "scale": geometry.scale}
        for name, is_needed in asked.items():
            if is_needed and name not in offered:
                raise ValueError(
                    f"This method needs one loss for each task. Call "
                    f"`update(grads, state, params, {name}=...)`."
                )
        gram = geometry.scaled_gram if "scale" in asked else geometry.gram
        more = {name: offered[name] for name in asked if name in offered}
        weights, state = _check_result(rule(gram, operands.key, state, **more), len(gram))
        combined = [
            weighted_sum(weights if flag or weights_losses else jnp.ones_like(weights), stack)
            for stack, flag in zip(operands.stacks, operands.shared, strict=True)
        ]
        return combined, weights, state

    return make_surgery(combine, key, state, shared, num_tasks)


def from_elementwise_rule(
    rule: Callable[[jax.Array, Any], jax.Array],
    key: jax.Array | None = None,
    *,
    shared: Mask = None,
    num_tasks: int | None = None,
) -> Surgery:
    """Combines the tasks' gradients by a rule that sees their elements, one parameter at a time.

    The `weights` of `task_statistics` are then those whose weighted sum is nearest to the update.
    `from_rule` describes `shared` and `num_tasks`.

    >>> tx = from_elementwise_rule(lambda stack, key: jnp.median(stack, axis=0))
    >>> tx.update(jnp.array([[1.0, 9.0], [2.0, 0.0], [7.0, 1.0]]), tx.init(jnp.zeros(2)))[0]
    Array([2., 1.], dtype=float32)

    Args:
      rule: takes a shared parameter's gradients `[tasks, *shape]`, in at least float32, and a key
        to its update `[*shape]`.
      key: a random key. The rule gets a new one for each parameter and step, or else `None`.
    """

    def combine(operands: Operands, state: None) -> tuple[list[jax.Array], jax.Array, None]:
        norms, scale = operands.geometry.norms, operands.geometry.scale
        count = len(operands.stacks)
        keys = [None] * count if operands.key is None else jax.random.split(operands.key, count)
        combined, along = [], jnp.zeros_like(norms)
        for stack, flag, own_key in zip(operands.stacks, operands.shared, keys, strict=True):
            if not flag:
                combined.append(weighted_sum(jnp.ones_like(norms), stack))
                continue
            widened = stack.astype(wide(stack))
            update = jnp.asarray(rule(widened, own_key), widened.dtype)
            if update.shape != stack.shape[1:]:
                raise ValueError(
                    f"The rule took gradients of the shape {stack.shape} to {update.shape}. It "
                    f"must give the parameter's shape, {stack.shape[1:]}."
                )
            combined.append(update.astype(stack.dtype))
            shrunk = update.ravel() / scale.astype(update.dtype)
            along += (widened.reshape(len(norms), -1) @ shrunk).astype(jnp.float32)
        inverse = reciprocal(norms)
        weights = least_squares(operands.geometry.cosines, along * inverse) * (scale * inverse)
        return combined, weights, state

    return make_surgery(combine, key, None, shared, num_tasks)


def from_gram(
    weights: Callable[[jax.Array], jax.Array], shared: Mask, num_tasks: int | None
) -> Surgery:
    """Does what `from_rule` does, for `weights(gram)` that no common scale of the gradients moves.

    It asks for `scale`, which keeps the Gram matrix within the range of float32.
    """

    def rule(gram: jax.Array, key: None, state: None, scale: Any) -> tuple[jax.Array, None]:
        return weights(gram), state

    return from_rule(rule, shared=shared, num_tasks=num_tasks)


def from_rule_by_task(
    rule: Rule, start: Callable[[int], Any], *, num_tasks: int | None, **options: Any
) -> Surgery:
    """Does what `from_rule` does, for a state whose every axis runs over the tasks.

    `start(tasks)` makes that state. It is kept with room to spare, and the rule sees only its part.
    """
    room = room_for(num_tasks)

    def within_room(gram: jax.Array, key: Any, state: Any, **more: Any) -> tuple[jax.Array, Any]:
        tasks = len(gram)
        if tasks > room:
            raise ValueError(f"The state has room for {room} tasks. Give `num_tasks={tasks}`.")

        def part(array: jax.Array) -> tuple[slice, ...]:
            return (slice(tasks),) * array.ndim

        with jax.numpy_dtype_promotion("standard"):  # Adam raises floats to integer powers.
            weights, own = rule(gram, key, jax.tree.map(lambda a: a[part(a)], state), **more)
        return weights, jax.tree.map(lambda a, new: a.at[part(a)].set(new), state, own)

    within_room.__signature__ = inspect.signature(rule)  # type: ignore[attr-defined]
    return from_rule(within_room, state=start(room), num_tasks=num_tasks, **options)


def require_key(key: Any, method: str) -> None:
    if key is None:
        raise ValueError(f"{method} draws random numbers, so give it a jax.random.key(0).")


def require_positive(**numbers: Any) -> None:
    for name, x in numbers.items():
        if not isinstance(x, jax.core.Tracer) and not (jnp.isscalar(x) and 0 < x < math.inf):
            raise ValueError(f"`{name}` must be a positive number, not {x!r}.")


def require_nonnegative(name: str, x: Any, most: float = math.inf) -> None:
    if isinstance(x, jax.core.Tracer) or (jnp.isscalar(x) and 0 <= x <= most and x < math.inf):
        return
    span = "of at least 0" if most == math.inf else f"from 0 to {most}"
    raise ValueError(f"`{name}` must be a number {span}, not {x!r}.")


def _extra_arguments(rule: Rule) -> dict[str, bool]:
    """Returns the further arguments that a rule names, and whether it needs each."""
    try:
        further = list(inspect.signature(rule).parameters.values())[3:]
    except (TypeError, ValueError):  # It is built in, or no function at all.
        return {}
    asked = {}
    for found in further:
        is_needed = found.default is found.empty
        if found.name in (*LOSSES, "scale"):
            if is_needed or (found.default is None and found.name in LOSSES):
                asked[found.name] = is_needed
        elif is_needed and found.kind not in (found.VAR_POSITIONAL, found.VAR_KEYWORD):
            raise ValueError(
                f"The rule asks for {found.name!r}. After (gram, key, state), it may ask for "
                f"{', '.join(LOSSES)} and scale."
            )
    return asked


def _check_result(result: Any, tasks: int) -> tuple[jax.Array, Any]:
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
