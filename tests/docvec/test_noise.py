import jax
import numpy as np
import pytest

from dvcos_jax.docvec import noise
from dvcos_jax.docvec.core import steps


def test_moments_equal_numpys_and_differentiate_in_every_argument():
    rng = np.random.default_rng(0)
    rows, shares = rng.normal(1, 1, (40, 5)), rng.dirichlet(np.ones(40))
    sums = [noise.weighted_sums(rows[i::2], shares[i::2]) for i in (0, 1)]
    ours = steps.Moments(**noise.add_moments(sums))
    np.testing.assert_allclose(ours.mean, shares @ rows, atol=1e-5)
    np.testing.assert_allclose(ours.covariance, np.cov(rows.T, aweights=shares, ddof=0), atol=1e-5)
    custom, plain = (
        jax.grad(f, (0, 1))(ours.covariance, ours.mean)
        for f in (steps._quadratic_form, lambda c, v: v @ c @ v)
    )
    np.testing.assert_allclose(np.vstack(custom), np.vstack(plain), rtol=1e-5)


def test_the_whitener_inverts_the_damped_second_moment():
    rows = np.random.default_rng(0).normal(1, [1, 2, 3, 4, 5], (40, 5))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    moments = noise.add_moments([noise.weighted_sums(rows, np.full(40, 1 / 40))])
    damped = 5 * rows.T @ rows / 40 + 0.3 * np.eye(5)
    np.testing.assert_allclose(steps.Moments(**moments).whitener() @ damped, np.eye(5), atol=1e-5)


def test_a_stratified_sample_gives_each_row_its_share():
    weights = np.array([0, 0.5, 0.25, 0, 0.125, 0.125, 0])
    drawn = noise.stratified_rows(np.cumsum(3 * weights), 32, np.random.default_rng(0))
    assert np.bincount(drawn, minlength=7).tolist() == list(32 * weights)


def test_heavy_rows_get_larger_samples():
    assert [noise.sample_size(w) for w in (0.1, 16, 17, 900, 1e9)] == [32, 32, 128, 2048, 8192]


@pytest.mark.parametrize("size", [1, 2, 7, 500])
def test_the_alias_table_gives_each_ngram_its_chance(size):
    chances = np.random.default_rng(size).dirichlet(np.full(size, 0.2))
    stays, aliases = noise.alias_table(chances)
    stays = np.minimum(stays, 1)
    found = (stays + np.bincount(aliases, 1 - stays, size)) / size
    np.testing.assert_allclose(found, chances, atol=1e-7)
