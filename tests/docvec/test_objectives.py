"""The losses against the paper: its equations 2 and 5, and its appendices' updates."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax

from dvcos_jax.docvec.objectives import Objective, pair_loss, pair_losses, softmax_losses

ALPHA, LAMBDA = 6.0, 0.01
NAMES = ["cosine", "dot", "l2r"]
seeds = st.integers(0, 2**32 - 1)
norm = np.linalg.norm
gradients = jax.jit(jax.grad(pair_loss, (1, 2)))


def objective(name):
    return Objective.named(name, alpha=ALPHA, l2=LAMBDA)


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def appendix(name, d, w, t):
    """The terms of one n-gram `w`, with target `t`, in the gradients for `d` and for `w`."""
    if name == "cosine":
        error = ALPHA * (expit(ALPHA * d @ w / (norm(d) * norm(w))) - t)  # equation 11
        for_d = w / (norm(d) * norm(w)) - d * (d @ w) / (norm(d) ** 3 * norm(w))  # 16
        for_w = d / (norm(d) * norm(w)) - w * (d @ w) / (norm(d) * norm(w) ** 3)  # 13
        return error * for_d, error * for_w
    error = expit(d @ w) - t
    return error * w, error * d + (LAMBDA * w if name == "l2r" else 0)  # 19 and 18, or 20


@pytest.mark.parametrize("name", NAMES)
@given(seed=seeds)
def test_gradients_are_the_appendix_updates(name, seed):
    document, *ngrams = normal(seed, 7, 10)
    terms = [appendix(name, document, w, t=i == 0) for i, w in enumerate(ngrams)]
    for_document = sum(d for d, _ in terms) + (LAMBDA * document if name == "l2r" else 0)  # 21
    ours = gradients(objective(name), document, np.array(ngrams))
    np.testing.assert_allclose(np.vstack(ours), [for_document, *(w for _, w in terms)], atol=2e-5)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cosine", -np.log(expit(ALPHA * 0.6)) - np.log(expit(ALPHA))),
        ("dot", -np.log(expit(6)) - np.log(expit(2))),
        ("l2r", -np.log(expit(6)) - np.log(expit(2)) + LAMBDA / 2 * (4 + 25 + 1)),
    ],
)
def test_a_worked_pair(name, expected):
    vectors = jnp.array([[2.0, 0]]), jnp.array([[3.0, 4]]), jnp.array([[[-1.0, 0]]])
    np.testing.assert_allclose(pair_losses(objective(name), *vectors), [expected], rtol=1e-5)


@pytest.mark.parametrize("name", ["cosine", "dot"])
@given(seed=seeds)
def test_the_full_softmax(name, seed):
    documents, ngrams = np.split(normal(seed, 12, 5), [3])
    targets = np.array([4, 0, 8])
    scores = documents @ ngrams.T
    if name == "cosine":
        scores *= ALPHA / np.outer(norm(documents, axis=1), norm(ngrams, axis=1))
    expected = -np.log(softmax(scores, axis=1)[range(3), targets])
    ours = softmax_losses(objective(name), documents, targets, ngrams)
    np.testing.assert_allclose(ours, expected, atol=1e-4)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("value", [0.0, 1e3])
def test_gradients_are_finite_at_zero_and_far_out(name, value):
    vector = jnp.full(4, value)
    found = gradients(objective(name), vector, jnp.stack([-vector, vector]))
    assert np.isfinite(np.vstack(found)).all()


def test_the_named_objectives_have_the_estimators_defaults():
    assert Objective.named("cosine") == Objective.named("cosine", alpha=4, l2=0.5)
    assert Objective.named("l2r").l2 == 0.01


def test_a_users_function_gives_the_loss_of_its_score():
    documents, ngrams, negatives = 0 * normal(0, 3, 4), normal(1, 3, 4), normal(2, 3, 2, 4)
    for losses, arrays in (
        (pair_losses, (documents, ngrams, negatives)),
        (softmax_losses, (ngrams, np.arange(3), negatives[:, 0])),
    ):
        np.testing.assert_allclose(
            losses(jnp.dot, *arrays), losses(objective("dot"), *arrays), 1e-6
        )


def test_alpha_and_lambda_can_be_differentiated_and_mapped():
    vectors = jnp.array([[2.0, 0]]), jnp.array([[3.0, 4]]), jnp.array([[[-1.0, 0]]])

    def loss(name, x):
        return pair_losses(Objective.named(name, alpha=x, l2=x), *vectors)[0]

    alphas = np.float32([0.5, 6])
    slopes = jax.vmap(jax.grad(lambda alpha: loss("cosine", alpha)))(alphas)
    np.testing.assert_allclose(slopes, -0.6 * expit(-0.6 * alphas) - expit(-alphas), rtol=1e-5)
    assert jax.grad(lambda l2: loss("l2r", l2))(0.0) == 15


def test_negatives_that_all_pairs_share_are_refused():
    square = normal(0, 3, 3)
    with pytest.raises(ValueError, match=r"\(3, 3\), and must be \[B, K, D\]: here \[3, K, 3\]"):
        pair_losses(objective("dot"), square, square, square)
