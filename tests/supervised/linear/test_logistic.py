import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse, special

from dvcos_jax import DvcosWarning
from dvcos_jax.classifier import logistic


def problem(seed, texts, features, classes):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(texts, features)) * (rng.random((texts, features)) < 0.4)
    members = rng.random((texts, classes)) < 0.3
    return sparse.csr_array(rows), members, rng.normal(size=(features, classes))


@given(
    st.integers(0, 999),
    st.integers(1, 40),
    st.integers(1, 30),
    st.sampled_from([1, 2, logistic.LANES]),
    st.floats(0.01, 5),
)
def test_the_dual_finds_the_primals_minimum(seed, texts, features, classes, C):
    rows, members, factors = problem(seed, texts, features, classes)
    weights, biases = logistic.fit_logistic(rows, members, C, factors)
    inside, scale = members[:, -1], np.append(factors[:, -1], 1)
    signed = np.c_[rows.toarray(), np.ones(texts)] * scale * np.where(inside, 1, -1)[:, None]
    centre = np.append(np.zeros(features), logistic.log_odds(inside.sum(), texts))

    def primal(w):
        loss = (w - centre) @ (w - centre) / 2 - C * special.log_expit(signed @ w).sum()
        return loss, w - centre - C * special.expit(-signed @ w) @ signed

    best = optimize.minimize(primal, centre, jac=True).x
    np.testing.assert_allclose(np.append(weights[:, -1], biases[-1]), best * scale, atol=0.03)


def test_a_regression_that_does_not_settle_says_so(monkeypatch):
    monkeypatch.setattr(logistic, "_MAX_PASSES", 2)
    rows, members, factors = problem(0, 40, 5, 1)
    with pytest.warns(DvcosWarning, match="did not settle.*Lower `C`"):
        logistic.fit_logistic(rows, members, 100, factors)


def test_a_texts_weight_counts_as_copies_of_it():
    rows, members, factors = problem(0, 30, 10, 2)
    weights = np.arange(30) % 3 + 1
    copies = np.repeat(np.arange(30), weights)
    weighted = logistic.fit_logistic(rows, members, 1, factors, weights)
    repeated = logistic.fit_logistic(rows[copies], members[copies], 1, factors)
    np.testing.assert_allclose(np.vstack(weighted), np.vstack(repeated), atol=0.01)


def test_many_texts_of_rare_classes_end_near_the_primals_minimum():
    """Here most texts skip most passes, and the tolerance is wider."""
    rows, _, truth = problem(0, 5000, 20, logistic.LANES)
    members = rows @ truth + np.random.default_rng(1).logistic(size=(5000, logistic.LANES)) > 7
    weights, biases = logistic.fit_logistic(rows, members, 1, np.ones_like(truth))
    for inside, found in zip(members.T, np.vstack([weights, biases]).T, strict=True):
        signed = np.c_[rows.toarray(), np.ones(5000)] * np.where(inside, 1, -1)[:, None]
        centre = np.append(np.zeros(20), logistic.log_odds(inside.sum(), 5000))

        def primal(w, signed=signed, centre=centre):
            loss = (w - centre) @ (w - centre) / 2 - special.log_expit(signed @ w).sum()
            return loss, w - centre - special.expit(-signed @ w) @ signed

        assert primal(found)[0] < 1.002 * optimize.minimize(primal, centre, jac=True).fun
