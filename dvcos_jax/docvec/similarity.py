"""A user's own similarity function: checked before training, and recognised when a model loads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dvcos_jax.common.errors import DvcosError, function_name
from dvcos_jax.runtime.process import refuse_forked_jax

_PROBE_LENGTHS = (0.01, 0.1, 0.5, 1, 1, 2, 4, 8)


@dataclass(frozen=True)
class Similarity:
    """`function(document, ngram)`, with its scores on some fixed pairs of vectors.

    The scores tell one lambda from another. They also make JAX compile anew when a notebook changes
    a global that the function reads.
    """

    function: Callable[[Array, Array], Array] = field(hash=False)
    scores: tuple[float, ...]

    @classmethod
    def of(cls, function: Callable[[Array, Array], Array], dimensions: int) -> "Similarity":
        refuse_forked_jax()
        return cls(function, tuple(_checked_scores(function, dimensions).tolist()))

    def __call__(self, document: Array, ngram: Array) -> Array:
        return jnp.asarray(self.function(document, ngram), jnp.float32)

    def is_product(self, dimensions: int) -> bool:
        """Whether the score is in proportion to each vector's length, as a dot product is."""
        first, other = np.random.RandomState(0).normal(size=(2, dimensions)).astype(np.float32)
        scores = [float(self(a * first, b * other)) for a, b in ((1, 1), (2, 1), (1, 2))]
        return bool(np.allclose(scores[1:], 2 * scores[0], rtol=0.01))

    def to_stored(self) -> dict[str, Any]:
        return {"name": function_name(self.function), "scores": list(self.scores)}

    def check_against(self, stored: Mapping[str, Any]) -> None:
        """Refuses a function that gives other scores than the one that trained a saved model."""
        tolerance = 1e-4 * np.abs(stored["scores"]).max()
        if not np.allclose(self.scores, stored["scores"], rtol=1e-3, atol=tolerance):
            raise DvcosError(
                f"This `objective` gives other scores than {stored['name']} gave in training. "
                f"Load the model with that function, unchanged."
            )


def _checked_scores(function: Callable[[Array, Array], Array], dimensions: int) -> np.ndarray:
    """Scores the fixed pairs, and refuses a function that could not train."""
    # RandomState's stream is frozen, so a saved model meets the same pairs under any NumPy.
    first, other = np.random.RandomState(0).normal(size=(2, len(_PROBE_LENGTHS), dimensions))
    sizes = np.array(_PROBE_LENGTHS)[:, None] / np.sqrt(dimensions)
    likeness = np.linspace(1, -1, len(sizes))[:, None]
    pairs = [np.asarray(sizes * side, np.float32) for side in (first, likeness * first + other / 2)]
    subject = f"`objective` {function_name(function)}"
    try:
        with jax.default_matmul_precision("highest"):
            scores, gradients = jax.jit(jax.vmap(jax.value_and_grad(function, (0, 1))))(*pairs)
    except Exception as error:  # whatever the user's code raises
        cause = str(error).partition("\n")[0]
        raise DvcosError(
            f"{subject} failed on two vectors of {dimensions} numbers ({type(error).__name__}: "
            f"{cause}). Write it with jax.numpy, to take two vectors and return one float."
        ) from error
    if not (np.isfinite(scores).all() and np.isfinite(gradients).all()):
        raise DvcosError(
            f"{subject} has a score or a gradient that is not finite, on random vectors of lengths "
            f"{_PROBE_LENGTHS[0]} to {_PROBE_LENGTHS[-1]}. Check its roots, logarithms and powers."
        )
    if not all(np.any(gradient) for gradient in gradients):
        raise DvcosError(
            f"{subject} has no gradient in one of its vectors, which could then not train. "
            f"Make the score depend smoothly on both."
        )
    return np.asarray(scores)
