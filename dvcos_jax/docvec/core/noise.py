"""The noise term: the expectation of `softplus(query . row)` over the rows of a fixed table.

Negative sampling estimates this from a few draws for each pair. The alternating solver needs it
once for each row, and takes it from the table's moments or from one shared sample.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dvcos_jax.docvec.host.noise import SAMPLE_SIZES, HostMoments, HostNoise, HostSample
from dvcos_jax.docvec.host.tables import AnyArray
from dvcos_jax.docvec.objectives import Objective, dot


class Moments(NamedTuple):
    """The weighted mean `[D]` and covariance `[D, D]` of a table, which stand for its noise."""

    mean: AnyArray
    covariance: AnyArray

    @classmethod
    def of(cls, rows: Array, weights: Array) -> "Moments":
        """Measures `rows` `[N, D]`, each drawn in proportion to its one of the `weights` `[N]`.

        >>> Moments.of(jnp.array([[0.0], [4.0]]), jnp.array([3.0, 1.0])).covariance.tolist()
        [[3.0]]
        """
        shares = weights / jnp.sum(weights)
        mean = dot(shares, rows)
        centred = rows - mean[None, :]
        return cls(mean, dot((shares[:, None] * centred).T, centred))

    def expected_softplus(self, query: Array) -> Array:
        """Approximates `E softplus(query . row)`, by a normal score of mean `m` and variance `v`:

            E softplus(z) ~ softplus(kappa m) / kappa,    kappa = 1 / sqrt(1 + pi v / 8)

        It is close for cosines, which are bounded, and can be far off for dot products.
        """
        variance = jnp.maximum(_quadratic_form(self.covariance, query), 0)
        spread = jnp.sqrt(1 + jnp.pi / 8 * variance)
        return spread * jax.nn.softplus(dot(query, self.mean) / spread)

    def whitener(self) -> np.ndarray:
        """Returns the damped inverse of the second moment of unit rows, `[D, D]`, outside `jit`.

        A row's Hessian is nearly in proportion to that moment. Its few large directions would
        otherwise take up the whole of each step, and the row would swing to and fro along them.
        """
        return HostMoments(*self).whitener()


class Sample(NamedTuple):
    """Rows `[S, D]` drawn from a table by their weights, which stand for its noise.

    With a score of your own, `S` must be a multiple of 32.
    """

    rows: AnyArray

    def expected_softplus(self, query: Array) -> Array:
        """Returns the mean of `softplus(query . row)` over the sample."""
        return jnp.mean(jax.nn.softplus(dot(query, self.rows.T)))

    def under(self, objective: Objective, row: Array) -> tuple[Array, Array]:
        """Returns the expectation for any score, and its gradient in `row`.

        It goes piece by piece: a distance, say, holds a whole vector for each pair of rows.
        """

        def piece_loss(row: Array, piece: Array) -> Array:
            scores = jax.vmap(partial(objective.score, row))(piece)
            return jnp.sum(jax.nn.softplus(scores)) / len(self.rows)

        def add(totals: tuple[Array, Array], piece: Array) -> tuple[tuple[Array, Array], None]:
            return jax.tree.map(jnp.add, totals, jax.value_and_grad(piece_loss)(row, piece)), None

        pieces = jnp.reshape(self.rows, (-1, SAMPLE_SIZES[0], len(row)))
        return jax.lax.scan(add, (jnp.zeros((), row.dtype), jnp.zeros_like(row)), pieces)[0]


Noise = Moments | Sample


def with_maths(term: HostNoise) -> Noise:
    """Turns a noise term's plain arrays into what `step` takes."""
    return Sample(*term) if isinstance(term, HostSample) else Moments(*term)


@jax.jit
def weighted_sums(rows: Array, shares: Array) -> tuple[Array, Array]:
    """Returns one block's part of a table's first and second moments."""
    return dot(shares, rows), dot((shares[:, None] * rows).T, rows)


@jax.custom_jvp
def _quadratic_form(symmetric: Array, vector: Array) -> Array:
    return jnp.sum(dot(vector, symmetric) * vector)


@_quadratic_form.defjvp
def _quadratic_form_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    """Symmetry lets the value and the gradient share their matrix product."""
    (symmetric, vector), (d_symmetric, d_vector) = primals, tangents
    product = dot(vector, symmetric)
    change = 2 * product * d_vector + dot(vector, d_symmetric) * vector
    return jnp.sum(product * vector), jnp.sum(change)
