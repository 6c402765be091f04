import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse, special
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression

from dvcos_jax import DvcosWarning
from dvcos_jax.classifier import logistic
from dvcos_jax.classifier.features.base import FeatureOptions, Inputs
from dvcos_jax.classifier.features.ngrams import NaiveBayesRatios
from dvcos_jax.classifier.targets import Targets


def problem(seed, texts, features, classes):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(texts, features)) * (rng.random((texts, features)) < 0.4)
    labels = rng.random((texts, classes)) < 0.3
    return sparse.csr_array(rows), labels, rng.normal(size=(features, classes))


@given(
    st.integers(0, 999),
    st.integers(1, 40),
    st.integers(1, 30),
    st.sampled_from([1, 2, logistic.LANES]),
    st.floats(0.01, 5),
)
def test_the_dual_finds_the_primals_minimum(seed, texts, features, classes, C):
    rows, labels, factors = problem(seed, texts, features, classes)
    weights, biases = logistic.fit_logistic(rows, labels, C, factors)
    inside, scale = labels[:, -1], np.append(factors[:, -1], 1)
    signed = np.c_[rows.toarray(), np.ones(texts)] * scale * np.where(inside, 1, -1)[:, None]
    centre = np.append(np.zeros(features), logistic.log_odds(inside.sum(), texts))

    def primal(w):
        loss = (w - centre) @ (w - centre) / 2 - C * special.log_expit(signed @ w).sum()
        return loss, w - centre - C * special.expit(-signed @ w) @ signed

    best = optimize.minimize(primal, centre, jac=True).x
    np.testing.assert_allclose(np.append(weights[:, -1], biases[-1]), best * scale, atol=0.03)


def test_a_regression_that_does_not_settle_says_so(monkeypatch):
    monkeypatch.setattr(logistic, "_MAX_PASSES", 2)
    rows, labels, factors = problem(0, 40, 5, 1)
    with pytest.warns(DvcosWarning, match="did not settle.*Lower `C`"):
        logistic.fit_logistic(rows, labels, 100, factors)


def test_a_texts_weight_counts_as_copies_of_it():
    rows, labels, factors = problem(0, 30, 10, 2)
    weights = np.arange(30) % 3 + 1
    copies = np.repeat(np.arange(30), weights)
    weighted = logistic.fit_logistic(rows, labels, 1, factors, weights)
    repeated = logistic.fit_logistic(rows[copies], labels[copies], 1, factors)
    np.testing.assert_allclose(np.vstack(weighted), np.vstack(repeated), atol=0.01)


def test_many_texts_of_rare_classes_end_near_the_primals_minimum():
    """Here most texts skip most passes, and the tolerance is wider."""
    rows, _, truth = problem(0, 5000, 20, logistic.LANES)
    labels = rows @ truth + np.random.default_rng(1).logistic(size=(5000, logistic.LANES)) > 7
    weights, biases = logistic.fit_logistic(rows, labels, 1, np.ones_like(truth))
    for inside, found in zip(labels.T, np.vstack([weights, biases]).T, strict=True):
        signed = np.c_[rows.toarray(), np.ones(5000)] * np.where(inside, 1, -1)[:, None]
        centre = np.append(np.zeros(20), logistic.log_odds(inside.sum(), 5000))

        def primal(w, signed=signed, centre=centre):
            loss = (w - centre) @ (w - centre) / 2 - special.log_expit(signed @ w).sum()
            return loss, w - centre - special.expit(-signed @ w) @ signed

        assert primal(found)[0] < 1.002 * optimize.minimize(primal, centre, jac=True).fun


@pytest.mark.parametrize("classes", [1, logistic.LANES])
@pytest.mark.parametrize("dense", [False, True])
def test_no_factors_are_factors_of_one(classes, dense):
    rows, labels, factors = problem(0, 40, 11, classes)
    found = logistic.fit_logistic(rows.toarray() if dense else rows, labels, 1)
    expected = logistic.fit_logistic(rows, labels, 1, np.ones_like(factors))
    np.testing.assert_allclose(np.vstack(found), np.vstack(expected), atol=0.01)


@pytest.mark.parametrize("C", [1, 10, 300])
def test_a_hasty_fit_ends_near_the_minimum_with_its_firmer_bias(C):
    rows, _, truth = problem(0, 3000, 30, 3)
    labels = rows @ truth + np.random.default_rng(1).logistic(size=(3000, 3)) > [0, 4, 7]
    rows = rows / 12**0.5  # to about unit length
    weights, biases = logistic.fit_logistic(rows, labels, C, hasty=True)
    penalties = np.append(np.ones(30), 10)
    for inside, found in zip(labels.T, np.vstack([weights, biases]).T, strict=True):
        signed = np.c_[rows.toarray(), np.ones(3000)] * np.where(inside, 1, -1)[:, None]
        centre = np.append(np.zeros(30), logistic.log_odds(inside.sum(), 3000))

        def primal(w, signed=signed, centre=centre):
            pull = penalties * (w - centre)
            loss = pull @ (w - centre) / 2 - C * special.log_expit(signed @ w).sum()
            return loss, pull - C * special.expit(-signed @ w) @ signed

        assert primal(found)[0] < 1.02 * optimize.minimize(primal, centre, jac=True).fun


@pytest.mark.parametrize("joined", [False, True])
def test_the_folded_weights_equal_scikit_learns_regressions_on_the_features(joined):
    rng = np.random.default_rng(0)
    inside = np.arange(200) % 2 == 1
    counts = rng.poisson(0.3 + 0.3 * np.outer(inside, rng.random(30))).astype(np.float32)
    vectors = (rng.normal(3, 1, (200, 4)) + 0.5 * inside[:, None]).astype(np.float32)
    rows = sparse.csr_array(counts)
    targets = Targets(sparse.csr_array(inside[:, None], dtype=np.float32), exclusive=True)

    ((ratios,),) = NaiveBayesRatios(rows, targets, a=1 + joined).map_blocks(np.transpose)
    bag, centred = (counts > 0) * ratios, vectors - vectors.mean(axis=0)
    squares = np.square(bag).sum(axis=1, keepdims=True)
    kinds = [
        bag / np.sqrt(1 + (squares.mean() if joined else squares)),
        TfidfTransformer(sublinear_tf=True).fit_transform(counts[:, :10]).toarray(),
        centred / np.linalg.norm(centred, axis=1).mean(),
    ]
    options = FeatureOptions(words=10, use_bag=True, joined=joined, C=0.5)
    inputs = Inputs(rows, vectors)
    found = logistic.fit_regressions(inputs, targets, options).scores(inputs)[:, 0]
    # For each regression, the kinds that it reads and the inverse penalty on each.
    plans = [{0: 3.5, 1: 0.25, 2: 1.5}] if joined else [{0: 5}, {1: 5}, {2: 1.5}]
    for scores, plan in zip(found.T, plans, strict=True):
        features = np.hstack([*(kinds[v] * C**0.5 for v, C in plan.items()), np.ones((200, 1))])
        features[:, -1] *= max(plan.values()) ** 0.5  # our bias is penalised too
        peer = LogisticRegression(fit_intercept=False, solver="newton-cholesky")
        expected = peer.fit(features, inside).decision_function(features)
        np.testing.assert_allclose(scores, expected, atol=0.02)
