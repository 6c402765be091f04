"""Lets the surgeries run on a mesh of explicit axes, as they do on one of automatic axes."""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec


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
    """Leaves the sharding within a function to XLA, and splits its results as `specs` says.

    `specs` is a prefix of those results, with a `PartitionSpec` for each part.
    """

    def sharding(spec: PartitionSpec) -> NamedSharding:
        return NamedSharding(mesh, spec)

    return jax.sharding.auto_axes(function, out_sharding=jax.tree.map(sharding, specs))
