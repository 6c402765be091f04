"""The noise term: the expectation of `softplus(query . row)` over the rows of a fixed table.

Negative sampling estimates this from a few draws for each pair. The alternating solver needs it
once for each row, and takes it from the table's moments or from one shared sample.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dvcos_jax.docvec.core.tables import AnyArray, widen
from dvcos_jax.docvec.objectives import Objective, dot

# Each size is one compilation.
SAMPLE_SIZES = (32, 128, 512, 2048, 8192)
_STORED_SAMPLE, _MOMENT_ROWS = 2048, 8192
_DAMPING = 0.3  # as a share of the second moment's mean eigenvalue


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
        mean = np.asarray(self.mean, np.float64)
        second = len(mean) * (np.asarray(self.covariance) + np.outer(mean, mean))
        return np.linalg.inv(second + _DAMPING * np.eye(len(mean))).astype(np.float32)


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


def noise_to_stored(noise: Noise) -> dict[str, np.ndarray]:
    """Returns the arrays that an `Embedding` keeps. Their names must not change."""
    if isinstance(noise, Sample):
        return {"rows": np.asarray(noise.rows)}
    return {"mean": np.asarray(noise.mean), "covariance": np.asarray(noise.covariance)}


def noise_from_stored(arrays: Mapping[str, np.ndarray]) -> Noise:
    if "rows" in arrays:
        return Sample(arrays["rows"])
    return Moments(arrays["mean"], arrays["covariance"])


@jax.jit
def weighted_sums(rows: Array, shares: Array) -> tuple[Array, Array]:
    """Returns one block's part of a table's first and second moments."""
    return dot(shares, rows), dot((shares[:, None] * rows).T, rows)


def weighted_sums_on_host(rows: AnyArray, shares: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Does `weighted_sums` in NumPy.

    XLA would share this long sum among its threads, so that the rounding, and with it the model,
    would depend on the number of cores.
    """
    rows, shares = np.asarray(rows), np.asarray(shares)
    return shares @ rows, (shares[:, None] * rows).T @ rows


def moments(sums: Sequence[tuple[AnyArray, AnyArray]]) -> Moments:
    """Adds up `weighted_sums` over blocks whose shares total 1."""
    mean, second = (np.sum(parts, axis=0, dtype=np.float64) for parts in zip(*sums, strict=True))
    covariance = second - np.outer(mean, mean)
    return Moments(np.asarray(mean, np.float32), np.asarray(covariance, np.float32))


def stored_sample(table: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> Sample:
    """Draws the one sample that a model keeps for new texts."""
    return Sample(widen(table[stratified_rows(np.cumsum(weights), _STORED_SAMPLE, rng)]))


def table_moments(table: np.ndarray, weights: np.ndarray) -> Moments:
    """Measures a bfloat16 table a block at a time, so that it is never widened whole."""
    shares = np.asarray(weights / weights.sum(), np.float32)
    spans = (slice(start, start + _MOMENT_ROWS) for start in range(0, len(table), _MOMENT_ROWS))
    return moments([weighted_sums_on_host(widen(table[span]), shares[span]) for span in spans])


def sample_size(weight: float) -> int:
    """Returns at least twice the weight of a block's heaviest row. Fewer draws would drown it."""
    return next((size for size in SAMPLE_SIZES if size >= 2 * weight), SAMPLE_SIZES[-1])


def stratified_rows(cumulative: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Draws one row from each of `size` equal slices of the rows' cumulative weights."""
    points = (np.arange(size) + rng.random(size)) / size * cumulative[-1]
    return np.searchsorted(cumulative[:-1], points, side="right")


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
