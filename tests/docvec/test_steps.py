"""The public core, against the loss written out in full."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dvcos_jax.docvec import core
from dvcos_jax.docvec.objectives import Objective, pair_losses, unit

RNG = np.random.default_rng(0)
ROWS, TABLE = (jax.vmap(unit)(jnp.float32(RNG.normal(size=(n, 5)))) for n in (3, 32))
COUNTS = jnp.float32(RNG.poisson(0.5, (3, 32)))


def test_moments_are_numpys():
    weights = np.float32(RNG.random(32))
    mean, covariance = core.Moments.of(TABLE, jnp.asarray(weights))
    np.testing.assert_allclose(mean, np.average(TABLE, 0, weights), atol=1e-6)
    np.testing.assert_allclose(covariance, np.cov(TABLE.T, aweights=weights, ddof=0), atol=1e-6)


@pytest.mark.parametrize("name", ["cosine", "dot", "l2r"])
def test_a_step_follows_jax_grad_of_the_whole_loss_and_keeps_its_arguments(name):
    objective = Objective.named(name, alpha=3, l2=0.2)
    weights = core.Weights(2 * COUNTS.sum(axis=1), COUNTS.sum(axis=1))

    def whole_loss(rows):
        scores = jax.vmap(jax.vmap(objective.score, (None, 0)), (0, None))(rows, TABLE)
        fit = jnp.sum(COUNTS * jax.nn.softplus(-scores))
        fit += weights.noise @ jax.nn.softplus(scores).mean(axis=1)
        return fit + weights.penalty @ jax.vmap(objective.penalty)(rows)

    pull = core.attraction(objective, ROWS, jnp.broadcast_to(TABLE, (3, 32, 5)), COUNTS)
    state, loss = core.step(objective, core.Sample(TABLE), core.State(ROWS), weights, pull, 0.1)
    value, gradients = jax.value_and_grad(whole_loss)(ROWS)
    expected = jax.vmap(objective.project)(ROWS - 0.1 * jax.vmap(unit)(gradients))
    np.testing.assert_allclose(state.rows, expected, atol=1e-5)
    assert float(loss.fit + loss.penalty) == pytest.approx(float(value), rel=1e-5)


def test_take_steps_is_gradient_descent_on_the_pairs_and_keeps_its_arguments():
    objective, tables = Objective.named("cosine", alpha=3, l2=0), core.Tables(ROWS, TABLE)
    documents, ngrams = jnp.array([0, 2, 2]), jnp.array([[1, 4], [1, 5], [7, 4]])

    def loss(tables):
        chosen = tables.ngrams[ngrams]
        return pair_losses(
            objective, tables.documents[documents], chosen[:, 0], chosen[:, 1:]
        ).sum()

    batches = core.PairBatch(documents[None], ngrams[None], jnp.ones((1, 3)))
    rates = core.Tables(jnp.full(3, 0.1), jnp.full(32, 0.1))
    after, total = core.take_steps(objective, tables, batches, 1, rates)
    for new, old, gradient in zip(after, tables, jax.grad(loss)(tables), strict=True):
        np.testing.assert_allclose(new, old - 0.1 * gradient, atol=1e-6)
    assert float(total) == pytest.approx(float(loss(tables)), rel=1e-5)
