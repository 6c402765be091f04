import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics

from dvcos_jax.metrics.scores import (
    calibration_error,
    classification_scores,
    difference_interval,
    effective_size,
    share_interval,
    tagging_scores,
)


@given(st.integers(0, 999), st.integers(1, 30))
def test_scores_equal_scikit_learns(seed, texts):
    truth, chosen = np.random.default_rng(seed).random((2, texts, 3)) < 0.4
    truth[0] = True
    scores = classification_scores(truth, chosen, "abc")
    theirs = metrics.precision_recall_fscore_support(truth, chosen, zero_division=0)
    np.testing.assert_allclose(
        [[*s.values()] for s in scores["per_class"].values()], np.transpose(theirs)
    )
    assert scores["accuracy"] == metrics.accuracy_score(truth, chosen)
    assert scores["macro_f1"] == pytest.approx(theirs[2].mean())
    micro = tagging_scores(truth, chosen, truth[:, 0])["micro_f1"]
    assert micro == pytest.approx(metrics.f1_score(truth, chosen, average="micro"))


def test_calibration_error_on_a_worked_case():
    confidence, right = np.array([0.62, 0.62, 1, 0.96]), np.array([True, True, True, False])
    assert calibration_error(confidence, right) == pytest.approx((0.38 + 0.48) / 2)


@pytest.mark.parametrize(("hits", "size"), [(0, 5), (11, 14), (10, 10), (931, 1000)])
def test_the_interval_is_wilsons(hits, size):
    expected = binomtest(hits, size).proportion_ci(method="wilson")
    assert share_interval(hits / size, size) == pytest.approx(list(expected), abs=1e-6)


def test_copies_are_worth_one_text():
    assert effective_size(np.arange(20).repeat(3)) == 20


def test_the_paired_interval_is_agresti_and_mins_and_copies_do_not_narrow_it():
    change, fixed, broken, size = np.repeat([1, -1, 0], [12, 4, 84]), 12.5, 4.5, 102
    error = (fixed + broken - (fixed - broken) ** 2 / size) ** 0.5 / size
    expected = (fixed - broken) / size + np.array([-1.959964, 1.959964]) * error
    assert difference_interval(change, np.arange(100), True) == pytest.approx(expected)
    tripled = difference_interval(change.repeat(3), np.arange(100).repeat(3), True)
    assert tripled == pytest.approx(expected)
