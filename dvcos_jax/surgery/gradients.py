"""Computes several tasks' gradients from their losses, stacked as a surgery takes them."""

import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from dvcos_jax.surgery.linalg import wide
from dvcos_jax.surgery.transformation import explicit_mesh, path_name, spec_of, with_automatic_axes


def stacked_value_and_grad(
    losses: Sequence[Callable[..., Any]],
    *,
    has_aux: bool = False,
    micro_batches: int | Sequence[int] = 1,
) -> Callable[..., tuple[Any, Any]]:
    """Does what `jax.value_and_grad` does for several tasks, and stacks the gradients.

    >>> losses = [lambda p, batch: p @ batch, lambda p, batch: -p @ batch]
    >>> values, grads = stacked_value_and_grad(losses)(jnp.ones(2), [jnp.ones(2), jnp.ones(2)])
    >>> values.tolist(), grads.tolist()
    ([2.0, -2.0], [[1.0, 1.0], [-1.0, -1.0]])

    An NNX model with other state than parameters, such as `BatchNorm`'s or `Dropout`'s, is treated
    as by `nnx.value_and_grad`. That state passes through each task in turn and is updated in place,
    and the gradients are an `nnx.State` of the parameters alone.

    Args:
      losses: for each task, `loss(params, batch)`; or `loss(params, batch, key)` if a key is
        given, of which each task and micro-batch gets its own. The batches may differ in shape.
      has_aux: whether each loss returns `(value, aux)`. The result is then
        `(values, auxes), grads`, with a tuple of each task's `aux`.
      micro_batches: into how many equal parts to cut each batch's first axis, for all the tasks
        or for each. The parts run in turn, to save memory. Values and gradients are their mean,
        which is the whole batch's if the loss is a mean over rows. With several parts, `aux`
        gains a first axis for them.

    Returns:
      A function `(params, batches, key=None) -> values, grads`. Both have a first axis of tasks.
    """
    if not isinstance(losses, Sequence) or not losses or not all(map(callable, losses)):
        raise ValueError("`losses` must be a list of functions, one for each task.")
    parts = micro_batches if isinstance(micro_batches, Sequence) else [micro_batches] * len(losses)
    if len(parts) != len(losses) or not all(isinstance(n, int) and n > 0 for n in parts):
        raise ValueError(
            f"`micro_batches` must be a whole number of at least 1, or one for each of the "
            f"{len(losses)} tasks, not {micro_batches!r}."
        )

    def evaluate(params: Any, batches: Sequence[Any], key: jax.Array | None = None) -> Any:
        if not isinstance(batches, Sequence) or len(batches) != len(losses):
            raise ValueError(f"`batches` must be a list of {len(losses)}: one for each loss.")
        trained, other_state, join = _split_state(params)
        results = []
        for task, (loss, batch, count) in enumerate(zip(losses, batches, parts, strict=True)):
            gradient = _gradient_of(loss, has_aux, join)
            keys = () if key is None else (jax.random.fold_in(key, task),)
            if count == 1:
                other_state, result = gradient(trained, other_state, batch, *keys)
            else:
                part_keys = [jax.random.split(task_key, count) for task_key in keys]
                inputs = (_cut(batch, count, task), *part_keys)
                other_state, result = _accumulate(gradient, trained, other_state, inputs, count)
            results.append(result)
        if other_state is not None:
            _nnx().update(params, other_state)
        values = jnp.stack([value.astype(wide(value)) for (value, _), _ in results])
        grads = jax.tree.map(lambda *leaves: jnp.stack(leaves), *(grad for _, grad in results))
        if has_aux:
            auxes = tuple(aux for (_, aux), _ in results)
            return (values, auxes), grads
        return values, grads

    return evaluate


def _nnx() -> Any:
    """Returns Flax's NNX if the program has imported it. This package itself needs no Flax."""
    return sys.modules.get("flax.nnx")


def _split_state(params: Any) -> tuple[Any, Any, Callable[[Any, Any], Any]]:
    """Returns what to differentiate, any other state of an NNX model, and a way to join the two."""
    nnx = _nnx()
    if nnx and isinstance(params, nnx.Module):
        definition, trained, others = nnx.split(params, nnx.Param, ...)
        if jax.tree.leaves(others):
            return trained, others, partial(nnx.merge, definition, copy=True)
    return params, None, lambda trained, _: trained


def _gradient_of(loss: Callable[..., Any], has_aux: bool, join: Any) -> Callable[..., Any]:
    """Returns `(trained, other_state, *arguments) -> other_state, ((value, aux), grads)`."""

    def run(trained: Any, other_state: Any, *arguments: Any) -> Any:
        model = join(trained, other_state)
        value, aux = loss(model, *arguments) if has_aux else (loss(model, *arguments), None)
        return value, (aux, None if other_state is None else _split_state(model)[1])

    def gradient(*arguments: Any) -> Any:
        (value, (aux, other_state)), grads = jax.value_and_grad(run, has_aux=True)(*arguments)
        return other_state, ((value, aux), grads)

    return gradient


def _cut(batch: Any, count: int, task: int) -> Any:
    """Reshapes each leaf of a batch from `[rows, ...]` to `[count, rows / count, ...]`."""

    def cut(path: jax.tree_util.KeyPath, leaf: Any) -> jax.Array:
        shape = jnp.shape(leaf)
        if not shape or shape[0] % count:
            raise ValueError(
                f"The batch of task {task} has the shape {shape} at {path_name(path)}, which does "
                f"not cut into {count} equal micro-batches. Make its rows a multiple of {count}."
            )
        rows = shape[0] // count
        reshape: Any = partial(jnp.reshape, shape=(count, rows, *shape[1:]))
        if mesh := explicit_mesh(leaf):
            over, *others = spec_of(leaf)
            devices = math.prod(mesh.shape[axis] for axis in jax.tree.leaves(over))
            spec = PartitionSpec(None, None if rows % devices else over, *others)
            reshape = with_automatic_axes(reshape, mesh, spec)
        return reshape(leaf)

    return jax.tree.map_with_path(cut, batch)


def _accumulate(
    gradient: Callable[..., Any], params: Any, other_state: Any, inputs: Any, count: int
) -> Any:
    """Runs `gradient` on each micro-batch in turn, and averages in at least float32."""

    def add(carried: Any, part: Any) -> tuple[Any, Any]:
        total, other_state = carried
        other_state, (outputs, grads) = gradient(params, other_state, *part)
        total = jax.tree.map(lambda a, b: a + b.astype(a.dtype), total, grads)
        return (total, other_state), outputs

    arrays = jax.tree.map(jnp.asarray, params)
    zeros = jax.tree.map(lambda p: jnp.zeros_like(p, wide(p)), arrays)
    (total, other_state), (values, aux) = jax.lax.scan(add, (zeros, other_state), inputs, count)
    mean = jax.tree.map(lambda a, p: (a / count).astype(p.dtype), total, arrays)
    return other_state, ((values.mean(dtype=wide(values)), aux), mean)
