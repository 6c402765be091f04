"""The objectives of Thongtan and Phienthrakul (2019), as pure functions of arrays.

Equation numbers are the paper's. Each loss is written for one (document, n-gram) pair; the
functions with plural names are those losses vmapped over a batch of pairs, and jitted.
"""

from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from dvcos_jax.docvec.similarity import Similarity
from dvcos_jax.settings.rules import one_of

__all__ = ["Objective", "pair_losses", "softmax_losses"]

# Scores are compared across devices, so they never take an accelerator's 16- or 19-bit shortcut.
dot = partial(jnp.matmul, precision=jax.lax.Precision.HIGHEST)


@jax.tree_util.register_static
@dataclass(frozen=True)
class Objective:
    """A score `scale * direction(a) . direction(b)`, and an L2 penalty on both vectors.

    Attributes:
      spherical: whether only a vector's direction counts, as in the cosine.
      scale: the paper's alpha.
      l2: the paper's lambda.
      similarity: a user's score, in place of that one.
      swapped: whether `a` is the n-gram and `b` the document, since a user's score may tell.
    """

    spherical: bool
    scale: float = 1.0
    l2: float = 0.0
    similarity: Similarity | None = None
    swapped: bool = False

    @classmethod
    def named(cls, name: str, *, alpha: float, l2: float) -> "Objective":
        """Returns one of the paper's three objectives.

        Args:
          name: `"cosine"` (equation 6), `"dot"` (7), or `"l2r"` (8).
          alpha: the scale of the cosine. The other two ignore it.
          l2: the strength of the penalty of `"l2r"`. The other two ignore it.
        """
        one_of("cosine", "dot", "l2r").check("name", name)
        return {
            "cosine": cls(spherical=True, scale=float(alpha)),
            "dot": cls(spherical=False),
            "l2r": cls(spherical=False, l2=float(l2)),
        }[name]

    def project(self, vector: Array) -> Array:
        """Returns the part of a vector that the score sees: for a cosine, its direction."""
        return unit(vector) if self.spherical else vector

    def score(self, a: Array, b: Array) -> Array:
        if self.similarity:
            # A zero `a` is padding or an empty text. It has no weight, but must not give a NaN.
            a = jnp.where(jnp.any(a != 0), a, 1)
            return self.similarity(b, a) if self.swapped else self.similarity(a, b)
        if self.spherical:  # scaling the product is quicker than scaling the vectors
            return self.scale * dot(a, b) * _inverse_length(a) * _inverse_length(b)
        return self.scale * dot(a, b)

    def for_ngrams(self) -> "Objective":
        """Returns the same objective, with the n-gram as the score's first argument."""
        return replace(self, swapped=True) if self.similarity else self

    def penalty(self, vector: Array) -> Array:
        return self.l2 / 2 * jnp.sum(vector**2)


def unit(vector: Array) -> Array:
    """Scales a vector to length 1. Zero stays zero, and its gradient is finite."""
    return vector * _inverse_length(vector)


def _inverse_length(vector: Array) -> Array:
    squared = jnp.sum(vector**2)
    return jax.lax.rsqrt(jnp.where(squared > 0, squared, 1))


def pair_loss(objective: Objective, document: Array, ngram: Array, negatives: Array) -> Array:
    """Returns the loss of equations 6 to 8, for vectors `[D]`, `[D]` and `[K, D]`.

        -log sig(z(d, w)) - sum_k log sig(-z(d, n_k)) + lambda / 2 (|d|^2 + |w|^2 + sum_k |n_k|^2)

    Equation 8 as printed subtracts the negatives' penalty. Appendix C adds it, and so do we.
    """
    return stacked_loss(objective, document, jnp.vstack([ngram, negatives]))


def stacked_loss(objective: Objective, document: Array, ngrams: Array) -> Array:
    """Returns `pair_loss` for n-grams `[1 + K, D]`: the true n-gram, then the negatives.

    On a CPU, its gradient takes half the time that it would with the two apart.
    """
    scores = jax.vmap(objective.score, (None, 0))(document, ngrams)
    loss = jax.nn.softplus(jnp.where(jnp.arange(len(ngrams)) == 0, -scores, scores)).sum()
    if objective.l2:
        loss += objective.penalty(document) + jax.vmap(objective.penalty)(ngrams).sum()
    return loss


def softmax_loss(objective: Objective, document: Array, target: Array, ngrams: Array) -> Array:
    """Returns `-log p(target | document)` over n-grams `[W, D]`: equation 2 or 5, unpenalised."""
    scores = jax.vmap(objective.score, (None, 0))(document, ngrams)
    return jax.nn.logsumexp(scores) - scores[target]


@jax.jit
def pair_losses(objective: Objective, documents: Array, ngrams: Array, negatives: Array) -> Array:
    """Returns the negative-sampling loss of each (document, n-gram) pair: equations 6 to 8.

        -log sig(z(d, w)) - sum_k log sig(-z(d, n_k)) + lambda / 2 (|d|^2 + |w|^2 + sum_k |n_k|^2)

    Args:
      objective: the score `z` and the penalty `lambda`.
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
    return jax.vmap(partial(pair_loss, objective))(documents, ngrams, negatives)


@jax.jit
def softmax_losses(objective: Objective, documents: Array, targets: Array, ngrams: Array) -> Array:
    """Returns the full softmax loss of each pair: equation 2 or 5, with no penalty.

        log sum_w exp z(d, w) - z(d, target)

    Args:
      objective: the score `z`.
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
    return jax.vmap(partial(softmax_loss, objective), (0, 0, None))(documents, targets, ngrams)
