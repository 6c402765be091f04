import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as peer

from dvcos_jax.metrics import scores as metrics


@given(st.integers(0, 999), st.integers(1, 30))
def test_scores_equal_scikit_learns(seed, texts):
    truth, chosen = np.random.default_rng(seed).random((2, texts, 3)) < 0.4
    truth[0] = True
    scores = metrics.classification_scores(truth, chosen, "abc")
    theirs = peer.precision_recall_fscore_support(truth, chosen, zero_division=0)
    np.testing.assert_allclose(
        [[*s.values()] for s in scores["per_class"].values()], np.transpose(theirs)
    )
    assert scores["accuracy"] == peer.accuracy_score(truth, chosen)
    assert scores["macro_f1"] == pytest.approx(theirs[2].mean())
    micro = metrics.tagging_scores(truth, chosen, truth[:, 0])["micro_f1"]
    assert micro == pytest.approx(peer.f1_score(truth, chosen, average="micro"))


def test_calibration_error_on_a_worked_case():
    confidence, right = np.array([0.62, 0.62, 1, 0.96]), np.array([True, True, True, False])
    assert metrics.calibration_error(confidence, right) == pytest.approx((0.38 + 0.48) / 2)
