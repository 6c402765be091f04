"""`Flat`: a pytree of many arrays, in the form that is cheapest to hand to a jitted function.

JAX walks a tree's Python objects at every call, and then pays for each array. For the state of a
BERT in training, that could keep a device waiting for the host.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


@dataclass(frozen=True, eq=False)
class _Layout:
    """There is one for each structure, so that JAX compares two by their identity."""

    structure: Any
    joined: tuple[tuple[int, ...] | None, ...]  # each leaf's shape, or None if it stands alone


_layout = lru_cache(256)(_Layout)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Flat:
    """A tree's leaves as a list. The last array may hold many small leaves end to end.

    >>> flat = Flat.of({"w": np.eye(2), "b": np.float32([1, 2]), "c": np.float32([3])}, join=1)
    >>> len(flat.arrays), flat.tree()["c"].tolist()
    (2, [3.0])
    """

    arrays: list[Any]
    layout: _Layout = field(metadata={"static": True})

    @classmethod
    def of(cls, tree: Any, join: int = -1) -> "Flat":
        """Flattens a tree, and joins its float32 leaves that have at most `join` axes."""
        leaves, structure = jax.tree.flatten(tree)
        joined = tuple(
            x.shape if np.ndim(x) <= join and getattr(x, "dtype", None) == np.float32 else None
            for x in leaves
        )
        arrays = [x for x, shape in zip(leaves, joined, strict=True) if shape is None]
        if small := [x for x, shape in zip(leaves, joined, strict=True) if shape is not None]:
            # NumPy compiles nothing.
            xp: Any = jnp if any(isinstance(x, jax.core.Tracer) for x in small) else np
            arrays.append(xp.concatenate([xp.asarray(x).ravel() for x in small]))
        return cls(arrays, _layout(structure, joined))

    def tree(self) -> Any:
        """Rebuilds the tree. Outside `jit`, the joined leaves come back as NumPy's arrays."""
        alone, start, leaves, vector = iter(self.arrays), 0, [], None
        for shape in self.layout.joined:
            if shape is None:
                leaves.append(next(alone))
                continue
            if vector is None:
                vector = self.arrays[-1]
                vector = vector if isinstance(vector, jax.core.Tracer) else np.array(vector)
            leaves.append(vector[start : start + math.prod(shape)].reshape(shape))
            start += math.prod(shape)
        return jax.tree.unflatten(self.layout.structure, leaves)


def unflatten(tree: Any) -> Any:
    """Rebuilds each `Flat` within a tree."""

    def is_flat(node: Any) -> bool:
        return isinstance(node, Flat)

    return jax.tree.map(lambda node: node.tree() if is_flat(node) else node, tree, is_leaf=is_flat)


def on_trees(function: Callable[..., Any]) -> Callable[..., Any]:
    """Lets a function of trees be given `Flat`s. Put `jit` around the result."""

    @wraps(function)
    def wrapped(*arguments: Any) -> Any:
        return function(*map(unflatten, arguments))

    return wrapped
