"""Says which objective a run has, without importing JAX. `objectives.Objective` adds the maths.

A user's own score is checked here before training, and is recognised when a model loads.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from dvcos_jax.common.errors import DvcosError, function_name
from dvcos_jax.runtime.process import refuse_forked_jax
from dvcos_jax.settings.fields import one_of

_PROBE_LENGTHS = (0.01, 0.1, 0.5, 1, 1, 2, 4, 8)


@dataclass(frozen=True)
class ObjectiveSpec:
    """The fields of `Objective`, which describes them."""

    spherical: bool
    scale: float = 1.0
    l2: float = 0.0
    similarity: "Similarity | None" = None
    swapped: bool = False

    @classmethod
    def named(cls, name: str, *, alpha: float, l2: float) -> Self:
        """Returns the paper's equation 6, 7 or 8."""
        one_of("cosine", "dot", "l2r").check("name", name)
        return {
            "cosine": cls(spherical=True, scale=alpha),
            "dot": cls(spherical=False),
            "l2r": cls(spherical=False, l2=l2),
        }[name]

    def for_ngrams(self) -> Self:
        """Returns the same objective, with the n-gram as the score's first argument."""
        return replace(self, swapped=True) if self.similarity else self

    def is_product(self, dimensions: int) -> bool:
        """Whether the score is in proportion to each vector's length, as a dot product is."""
        if self.similarity is None:
            return not self.spherical
        first, other = np.random.RandomState(0).normal(size=(2, dimensions)).astype(np.float32)
        function = self.similarity.function
        scores = [float(function(a * first, b * other)) for a, b in ((1, 1), (2, 1), (1, 2))]
        return bool(np.allclose(scores[1:], 2 * scores[0], rtol=0.01))


@dataclass(frozen=True)
class Similarity:
    """A user's `function(document, ngram)`, with its scores on some fixed pairs of vectors.

    The scores tell one lambda from another. They also make JAX compile anew when a notebook changes
    a global that the function reads.
    """

    function: Callable[[Any, Any], Any] = field(hash=False)
    scores: tuple[float, ...]

    @classmethod
    def of(cls, function: Callable[[Any, Any], Any], dimensions: int) -> "Similarity":
        """Scores the fixed pairs, and refuses a function that could not train."""
        refuse_forked_jax()
        import jax

        subject = f"`objective` {function_name(function)}"
        try:
            with jax.default_matmul_precision("highest"):
                score_pairs = jax.jit(jax.vmap(jax.value_and_grad(function, (0, 1))))
                scores, gradients = score_pairs(*_fixed_pairs(dimensions))
        except Exception as error:  # whatever the user's code raises
            cause = str(error).partition("\n")[0]
            raise DvcosError(
                f"{subject} failed on two vectors of {dimensions} numbers ({type(error).__name__}: "
                f"{cause}). Write it with jax.numpy, to take two vectors and return one float."
            ) from error
        if not (np.isfinite(scores).all() and np.isfinite(gradients).all()):
            raise DvcosError(
                f"{subject} has a score or a gradient that is not finite, on random vectors of "
                f"lengths {_PROBE_LENGTHS[0]} to {_PROBE_LENGTHS[-1]}. Check its roots, logarithms "
                f"and powers."
            )
        if not all(np.any(gradient) for gradient in gradients):
            raise DvcosError(
                f"{subject} has no gradient in one of its vectors, which could then not train. "
                f"Make the score depend smoothly on both."
            )
        return cls(function, tuple(np.asarray(scores).tolist()))


def scores_agree(scores: Sequence[float], earlier: Sequence[float]) -> bool:
    """Whether two `Similarity.scores` are one function's. The last digits vary by device."""
    tolerance = 1e-4 * np.abs(earlier).max(initial=0)
    return len(scores) == len(earlier) and np.allclose(scores, earlier, rtol=1e-3, atol=tolerance)


def _fixed_pairs(dimensions: int) -> list[np.ndarray]:
    # RandomState's stream is frozen, so a saved model meets the same pairs under any NumPy.
    first, other = np.random.RandomState(0).normal(size=(2, len(_PROBE_LENGTHS), dimensions))
    sizes = np.array(_PROBE_LENGTHS)[:, None] / np.sqrt(dimensions)
    likeness = np.linspace(1, -1, len(sizes))[:, None]
    return [np.asarray(sizes * side, np.float32) for side in (first, likeness * first + other / 2)]
