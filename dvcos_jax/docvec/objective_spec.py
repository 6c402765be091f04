"""Which objective a run has. `Objective` adds its maths, in JAX."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from dvcos_jax.settings.estimators import VectorSettings
from dvcos_jax.settings.fields import one_of

if TYPE_CHECKING:
    from dvcos_jax.docvec.similarity import Similarity


@dataclass(frozen=True)
class Terms:
    """The fields of `Objective`, which describes them."""

    spherical: bool
    scale: float = 1.0
    l2: float = 0.0
    similarity: "Similarity | None" = None
    swapped: bool = False

    @classmethod
    def named(
        cls, name: str, *, alpha: float = VectorSettings.alpha, l2: float = VectorSettings.l2
    ) -> Self:
        """Returns one of the paper's three objectives.

        Args:
          name: `"cosine"` (equation 6), `"dot"` (7), or `"l2r"` (8).
          alpha: the scale of the cosine. The other two ignore it.
          l2: the strength of the penalty of `"l2r"`. The other two ignore it.

        Both default to the estimators' values, and both may be traced, as under `grad` or `vmap`.
        """
        one_of("cosine", "dot", "l2r").check("name", name)
        return {
            "cosine": cls(spherical=True, scale=cls._number(alpha)),
            "dot": cls(spherical=False),
            "l2r": cls(spherical=False, l2=cls._number(l2)),
        }[name]

    @staticmethod
    def _number(value: Any) -> Any:
        return float(value)

    def for_ngrams(self) -> Self:
        """Returns the same objective, with the n-gram as the score's first argument."""
        return replace(self, swapped=True) if self.similarity else self
