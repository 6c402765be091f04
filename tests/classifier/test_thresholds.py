from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from dvcos_jax import DocClassifier, DvcosError, DvcosWarning, load
from dvcos_jax.classifier.thresholds import coverage_at, coverage_curve, coverage_for, texts_to_show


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


def test_copies_are_one_piece_of_evidence(classifier, topics):
    rows = topics(40, 1)
    texts = [f"{text} [ticket #{10_000 + copy}]" for copy in range(10) for text in rows.texts]
    with pytest.warns(DvcosWarning, match="from these 40 distinct texts"):
        assert classifier.coverage(texts, rows.labels * 10, target_accuracy=0.95).coverage == 0


@pytest.mark.parametrize("megabytes", [None, 0.02])
def test_training_texts_are_no_evidence(classifier, topics, megabytes):
    model = classifier.shrink(megabytes) if megabytes else classifier
    old, new = topics(120), topics(10, 1)
    wrong = new.labels[::-1]
    with pytest.warns(DvcosWarning, match="120 of 130 texts are not scored|these 10 distinct"):
        found = model.coverage(old.texts + new.texts, old.labels + wrong, target_accuracy=0.8)
    assert found.min_confidence is None
    with pytest.warns(DvcosWarning, match="120 of 130 texts are not scored"):
        assert model.score(old.texts + new.texts, old.labels + wrong) == 0
    with pytest.warns(DvcosWarning, match="No threshold is promised"):
        assert model.coverage(old.texts, old.labels, target_accuracy=0.8).min_confidence is None


def test_a_model_with_no_record_of_its_texts_makes_no_promise():
    model = load(Path(__file__).parents[1] / "saved" / "format-2" / "shrunk")
    texts = [f"a good film {number}" for number in range(100)]
    with pytest.warns(DvcosWarning, match="No threshold is promised"):
        assert model.coverage(texts, ["good"] * 100, target_accuracy=0.5).min_confidence is None


@pytest.mark.parametrize("untagged", [True, False])
def test_a_threshold_on_tags_is_judged_on_what_predict_writes(untagged):
    rng = np.random.default_rng(0)
    words = ["bill", "parcel", "login", *(f"w{number}" for number in range(12))]
    texts = list(dict.fromkeys(" ".join(rng.choice(words, 6)) for _ in range(900)))
    rows = [(text, sorted({*text.split()} & {*words[:3]})) for text in texts]
    texts, tags = zip(*(row for row in rows if row[1] or untagged), strict=True)
    model = DocClassifier(features="bag").fit(texts[:250], tags[:250])
    texts, tags = texts[250:], tags[250:]
    chosen = model.coverage(texts, tags, target_accuracy=0.9)
    assert chosen.coverage == 1
    for threshold in (chosen.min_confidence, 0.02, 0.9, 0.99):
        written = [top.labels for top in model.predict_top(texts, min_confidence=threshold)]
        pairs = zip(written, tags, strict=True)
        right = [sorted(found) == true for found, true in pairs if found or untagged]
        measured = model.coverage(texts, tags, min_confidence=threshold)
        assert measured[1:] == pytest.approx((len(right) / len(texts), np.mean(right)))
    assert chosen.covered_accuracy > 0.95
