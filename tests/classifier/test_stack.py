"""Labels are drawn from known probabilities, which the stack must find again."""

import numpy as np
import pytest
from scipy import special

from dvcos_jax.classifier.stack import fit_stack

WEIGHTS = np.array([2.0, 0.5, 0.1])


def drawn(classes):
    rng = np.random.default_rng(0)
    scores, bias = rng.normal(size=(20_000, classes, 3)), np.linspace(-1, 0, classes)
    return rng, scores, scores @ WEIGHTS + bias


@pytest.mark.parametrize(("classes", "damping"), [(1, 1), (4, 1), (4, 0.4)])
def test_sigmoids(classes, damping):
    rng, scores, logits = drawn(classes)
    truth = rng.random(logits.shape) < special.expit(np.minimum(logits, damping * logits))
    stack = fit_stack(scores, truth, np.ones(3), np.zeros(classes), softmax=False)
    np.testing.assert_allclose(stack.weights, WEIGHTS, atol=0.06)
    assert stack.damping == pytest.approx(damping, abs=0.04)
    assert np.abs(stack.scores(scores) - logits).mean() < 0.07


@pytest.mark.parametrize("borrowed", [0, 0.4])
def test_a_softmax_whose_classes_borrow_from_their_neighbours(borrowed):
    rng, scores, logits = drawn(4)
    logits = logits + borrowed * np.roll(logits, 1, axis=1)
    truth = np.eye(4, dtype=bool)[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)]
    found = fit_stack(scores, truth, np.ones(3), np.zeros(4), softmax=True).scores(scores)
    assert np.abs(special.softmax(found, axis=1) - special.softmax(logits, axis=1)).mean() < 0.01


@pytest.mark.parametrize("told", [1, 0])
def test_many_tags_get_the_stack_of_all_their_texts_from_a_sample(told, monkeypatch):
    rng = np.random.default_rng(0)
    scores, prior = rng.normal(size=(3000, 70, 3)).astype(np.float32), np.linspace(-9, -4, 70)
    truth = rng.random((3000, 70)) < special.expit(told * scores @ WEIGHTS + prior)
    arguments = scores, truth, np.array([1.2, 0.5, 0.4]), prior, False, rng.uniform(0.5, 1.5, 3000)
    sampled = fit_stack(*arguments)
    monkeypatch.setattr("dvcos_jax.classifier.stack._MANY_TAGS", 70)
    whole = fit_stack(*arguments)
    np.testing.assert_allclose(sampled.weights, whole.weights, atol=0.03)
    assert np.abs(sampled.bias - whole.bias).mean() < 0.05
