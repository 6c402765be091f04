"""Initial weights that a model can be pickled with.

Flax 0.12.0 keeps a layer's initialiser in the layer. Its own are closures, which cannot be pickled
and equal no other, so that each copy of a model would be compiled again.
"""

from dataclasses import dataclass
from typing import Any

import jax
from flax import nnx


@dataclass(frozen=True)
class Initializer:
    """Stands for `nnx.initializers.NAME(*arguments)`."""

    name: str
    arguments: tuple[float, ...] = ()

    def __call__(self, *call: Any, **options: Any) -> jax.Array:
        return getattr(nnx.initializers, self.name)(*self.arguments)(*call, **options)
