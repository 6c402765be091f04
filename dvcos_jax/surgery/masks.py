"""Reads an optax-style mask: which leaves of the parameters are shared."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

Mask = Any | Callable[[Any], Any] | None


def shared_leaves(mask: Mask, params: Any) -> list[bool]:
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
