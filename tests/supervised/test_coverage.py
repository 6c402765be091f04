import numpy as np
import pytest
from scipy import stats

from dvcos_jax import DvcosError, DvcosWarning
from dvcos_jax.supervised.coverage import coverage_at, coverage_curve, coverage_for, texts_to_show


def test_a_threshold_covers_the_texts_that_reach_it():
    confidence, right = np.array([0.9, 0.8, 0.8, 0.5]), np.array([True, False, True, False])
    assert coverage_at(confidence, right, 0.8) == (0.8, 0.75, pytest.approx(2 / 3))
    assert coverage_at(confidence, right, 0.95) == (0.95, 0, None)
    assert [point.coverage for point in coverage_curve(confidence, right, 10)] == [1, 0.75, 0.25]


def test_a_chosen_threshold_meets_its_target_in_nineteen_samples_of_twenty():
    """With calibrated, uniform confidences, the true accuracy above `t` is `(1 + t) / 2`."""
    rng = np.random.default_rng(0)
    chosen = []
    for _ in range(400):
        confidence = rng.uniform(0.5, 1, 1500)
        chosen.append(coverage_for(confidence, rng.random(1500) < confidence, 0.9).min_confidence)
    thresholds = np.array([1 if threshold is None else threshold for threshold in chosen])
    assert np.mean(thresholds < 0.8) <= 0.05
    assert np.median(thresholds) < 0.88


@pytest.mark.parametrize("wrong", [30, 35, 36, 37, 45])
def test_one_confidence_passes_just_where_scipys_interval_does(wrong):
    right = np.arange(1000) >= wrong
    bound = stats.binomtest(1000 - wrong, 1000, alternative="greater").proportion_ci(1 - 0.05 / 3)
    assert (coverage_for(np.full(1000, 0.5), right, 0.95).coverage == 1) == (bound.low >= 0.95)


def test_too_few_texts_show_nothing():
    fewest = texts_to_show(0.95)
    found = [coverage_for(np.ones(n), np.ones(n, bool), 0.95) for n in (fewest - 1, fewest)]
    assert found == [(None, 0, None), (1, 1, 1)]


def test_the_classifier_covers_what_predict_top_answers(classifier, topics):
    rows = topics(200, 1)
    texts = [" ".join(text.split()[:5]) for text in rows.texts]
    found = classifier.coverage(texts, rows.labels, target_accuracy=0.9)
    answers = classifier.predict_top(texts, min_confidence=found.min_confidence)
    right = [top.labels == [y] for top, y in zip(answers, rows.labels, strict=True) if top.labels]
    assert 0.2 < found.coverage < 1
    assert found[1:] == pytest.approx((len(right) / 200, np.mean(right)))
    with pytest.warns(DvcosWarning, match="No threshold is sure"):
        assert classifier.coverage(texts, rows.labels, target_accuracy=0.999).coverage == 0
    with pytest.raises(DvcosError, match="above 0 and under 1"):
        classifier.coverage(texts, rows.labels, target_accuracy=95)
    with pytest.raises(DvcosError, match="Give either"):
        classifier.coverage(texts, rows.labels)
