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
        """`cosine` (equation 6, which takes `alpha`), `dot` (7) or `l2r` (8, which takes `l2`)."""
        one_of("cosine", "dot", "l2r").check("name", name)
        return {
            "cosine": cls(spherical=True, scale=float(alpha)),
            "dot": cls(spherical=False),
            "l2r": cls(spherical=False, l2=float(l2)),
        }[name]

    def project(self, vector: Array) -> Array:
        """The part of a vector that the score sees."""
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
        """The same objective, with the n-gram as the score's first argument."""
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
    """Equations 6 to 8, for vectors `[D]`, `[D]` and `[K, D]`.

        -log sig(z(d, w)) - sum_k log sig(-z(d, n_k)) + lambda / 2 (|d|^2 + |w|^2 + sum_k |n_k|^2)

    Equation 8 as printed subtracts the negatives' penalty. Appendix C adds it, and so do we.
    """
    return stacked_loss(objective, document, jnp.vstack([ngram, negatives]))


def stacked_loss(objective: Objective, document: Array, ngrams: Array) -> Array:
    """`pair_loss` for `[1 + K, D]`: the true n-gram, then the negatives.

    On a CPU, its gradient takes half the time that it would with the two apart.
    """
    scores = jax.vmap(objective.score, (None, 0))(document, ngrams)
    loss = jax.nn.softplus(jnp.where(jnp.arange(len(ngrams)) == 0, -scores, scores)).sum()
    if objective.l2:
        loss += objective.penalty(document) + jax.vmap(objective.penalty)(ngrams).sum()
    return loss


def softmax_loss(objective: Objective, document: Array, target: Array, ngrams: Array) -> Array:
    """`-log p(target | document)` over all n-grams `[W, D]`: equation 2 or 5, with no penalty."""
    scores = jax.vmap(objective.score, (None, 0))(document, ngrams)
    return jax.nn.logsumexp(scores) - scores[target]


@jax.jit
def pair_losses(objective: Objective, documents: Array, ngrams: Array, negatives: Array) -> Array:
    """`pair_loss` for a batch: `[B, D]`, `[B, D]` and `[B, K, D]` give `[B]`."""
    return jax.vmap(partial(pair_loss, objective))(documents, ngrams, negatives)


@jax.jit
def softmax_losses(objective: Objective, documents: Array, targets: Array, ngrams: Array) -> Array:
    """`softmax_loss` for a batch: `[B, D]`, `[B]` and `[W, D]` give `[B]`."""
    return jax.vmap(partial(softmax_loss, objective), (0, 0, None))(documents, targets, ngrams)
