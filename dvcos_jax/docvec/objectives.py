"""The objectives of Thongtan and Phienthrakul (2019), as pure functions of arrays.

Equation numbers are the paper's. Each loss is written for one (document, n-gram) pair; the
functions with plural names are those losses vmapped over a batch of pairs, and jitted.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.docvec.objective_spec import ObjectiveSpec, Similarity
from dvcos_jax.settings.estimators import VectorSettings

__all__ = ["Objective", "pair_losses", "softmax_losses"]

Score = Callable[[Array, Array], Array]
# Scores are compared across devices, so they never take an accelerator's 16- or 19-bit shortcut.
dot = partial(jnp.matmul, precision=jax.lax.Precision.HIGHEST)


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True)
class Objective(ObjectiveSpec):
    """A score `scale * direction(a) . direction(b)`, and an L2 penalty on both vectors.

    Attributes:
      spherical: whether only a vector's direction counts, as in the cosine.
      scale: the paper's alpha.
      l2: the paper's lambda.
      similarity: a user's score, in place of that one.
      swapped: whether `a` is the n-gram and `b` the document, since a user's score may tell.
    """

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
        alpha, l2 = (x if isinstance(x, jax.core.Tracer) else float(x) for x in (alpha, l2))
        return super().named(name, alpha=alpha, l2=l2)

    @classmethod
    def of(cls, function: Score) -> "Objective":
        """Returns the objective whose score is `function(document, ngram)`, with no penalty."""
        return cls(spherical=False, similarity=Similarity(function, ()))

    def score(self, a: Array, b: Array) -> Array:
        """Returns `z(a, b)`: alpha times the cosine of equation 4, or the dot product."""
        if self.similarity:
            if self.similarity.scores:
                # In our solvers a zero `a` is padding or an empty text, and must not give a NaN.
                a = jnp.where(jnp.any(a != 0), a, 1)
            document, ngram = (b, a) if self.swapped else (a, b)
            return jnp.asarray(self.similarity.function(document, ngram), jnp.float32)
        if self.spherical:  # scaling the product is quicker than scaling the vectors
            return self.scale * dot(a, b) * _inverse_length(a) * _inverse_length(b)
        return self.scale * dot(a, b)

    def penalty(self, vector: Array) -> Array:
        """Returns one vector's `lambda / 2 |v|^2`, of equation 8."""
        return self.l2 / 2 * jnp.sum(vector**2)

    def project(self, vector: Array) -> Array:
        """Returns the part of a vector that the score sees: for a cosine, its direction."""
        return unit(vector) if self.spherical else vector

    def tree_flatten(self) -> tuple[list[Any], tuple["Objective", tuple[str, ...]]]:
        """Makes leaves of only those numbers that are traced. The rest is static under `jit`."""
        names = tuple(name for name in ("scale", "l2") if not isinstance(vars(self)[name], Real))
        static = replace(self, **dict.fromkeys(names, 0.0))  # type: ignore[arg-type]
        return [vars(self)[name] for name in names], (static, names)

    @classmethod
    def tree_unflatten(cls, parts: tuple["Objective", tuple[str, ...]], leaves: Any) -> "Objective":
        static, names = parts
        return replace(static, **dict(zip(names, leaves, strict=True)))


def pair_loss(objective: Objective, document: Array, ngrams: Array) -> Array:
    """Returns the loss of equations 6 to 8, for one document `[D]` and n-grams `[1 + K, D]`.

        -log sig(z(d, w)) - sum_k log sig(-z(d, n_k)) + lambda / 2 (|d|^2 + |w|^2 + sum_k |n_k|^2)

    The true n-gram `w` comes first, and then the negatives. With the two apart, the gradient would
    be slower on a CPU.

    Equation 8 as printed subtracts the negatives' penalty. Appendix C adds it, and so do we.
    """
    scores = jax.vmap(objective.score, (None, 0))(document, ngrams)
    loss = jax.nn.softplus(jnp.where(jnp.arange(len(ngrams)) == 0, -scores, scores)).sum()
    if not isinstance(objective.l2, Real) or objective.l2:
        loss += objective.penalty(document) + jax.vmap(objective.penalty)(ngrams).sum()
    return loss


def softmax_loss(objective: Objective, document: Array, target: Array, ngrams: Array) -> Array:
    """Returns `-log p(target | document)` over n-grams `[W, D]`: equation 2 or 5, unpenalised."""
    scores = jax.vmap(objective.score, (None, 0))(document, ngrams)
    return jax.nn.logsumexp(scores) - scores[target]


def pair_losses(
    objective: Objective | Score, documents: Array, ngrams: Array, negatives: Array
) -> Array:
    """Returns the negative-sampling loss of each (document, n-gram) pair: equations 6 to 8.

        -log sig(z(d, w)) - sum_k log sig(-z(d, n_k)) + lambda / 2 (|d|^2 + |w|^2 + sum_k |n_k|^2)

    Args:
      objective: the score `z` and the penalty `lambda`; or your own `z(document, ngram)`.
      documents: `[B, D]`.
      ngrams: `[B, D]`, the n-gram that each document holds.
      negatives: `[B, K, D]`, n-grams drawn as noise.

    Returns:
      The losses `[B]`.

    Example:
      >>> zeros, objective = jnp.zeros((1, 4)), Objective.named("dot", alpha=1, l2=0)
      >>> round(float(pair_losses(objective, zeros, zeros, jnp.zeros((1, 2, 4)))[0]), 3)  # 3 log 2
      2.079
    """
    _check_shapes(documents=(documents, "BD"), ngrams=(ngrams, "BD"), negatives=(negatives, "BKD"))
    return _run(_pair_losses, objective, documents, ngrams, negatives)


def softmax_losses(
    objective: Objective | Score, documents: Array, targets: Array, ngrams: Array
) -> Array:
    """Returns the full softmax loss of each pair: equation 2 or 5, with no penalty.

        log sum_w exp z(d, w) - z(d, target)

    Args:
      objective: the score `z`, which may be a function of your own.
      documents: `[B, D]`.
      targets: `[B]`, the row of `ngrams` that each document holds.
      ngrams: `[W, D]`, all the n-grams.

    Returns:
      The losses `[B]`.

    Example:
      >>> zeros, objective = jnp.zeros((1, 4)), Objective.named("dot", alpha=1, l2=0)
      >>> losses = softmax_losses(objective, zeros, jnp.array([0]), jnp.ones((10, 4)))
      >>> round(float(losses[0]), 3)  # log 10
      2.303
    """
    _check_shapes(documents=(documents, "BD"), targets=(targets, "B"), ngrams=(ngrams, "WD"))
    return _run(_softmax_losses, objective, documents, targets, ngrams)


def as_objective(spec: ObjectiveSpec) -> Objective:
    return Objective(**vars(spec))


def unit(vector: Array) -> Array:
    """Scales a vector to length 1. Zero stays zero, and its gradient is finite."""
    return vector * _inverse_length(vector)


def _inverse_length(vector: Array) -> Array:
    squared = jnp.sum(vector**2)
    return jax.lax.rsqrt(jnp.where(squared > 0, squared, 1))


@jax.jit
def _pair_losses(objective: Objective, documents: Array, ngrams: Array, negatives: Array) -> Array:
    stacked = jnp.concatenate([ngrams[:, None], negatives], axis=1)
    return jax.vmap(partial(pair_loss, objective))(documents, stacked)


@jax.jit
def _softmax_losses(objective: Objective, *arrays: Array) -> Array:
    return jax.vmap(partial(softmax_loss, objective), (0, 0, None))(*arrays)


def _run(losses: Any, objective: Objective | Score, *arrays: Array) -> Array:
    """Calls jitted losses. A bare function is not compiled, since what it reads may change."""
    if isinstance(objective, Objective):
        return losses(objective, *arrays)
    if not callable(objective):
        raise DvcosError(
            f"`objective` must be as from Objective.named('cosine'), or a function of two vectors, "
            f"not {objective!r:.40}."
        )
    return losses.__wrapped__(Objective.of(objective), *map(jnp.asarray, arrays))


def _check_shapes(**arguments: tuple[Array, str]) -> None:
    """Checks arrays against their axes, which are letters. One letter stands for one size."""
    sizes: dict[str, int] = {}
    for name, (array, axes) in arguments.items():
        shape = jnp.shape(array)
        wanted = ", ".join(str(sizes.get(axis, axis)) for axis in axes)
        pairs = zip(axes, shape, strict=False)
        if len(shape) != len(axes) or any(sizes.setdefault(axis, n) != n for axis, n in pairs):
            raise DvcosError(
                f"`{name}` has the shape {shape}, and must be [{', '.join(axes)}]: here [{wanted}]."
            )
