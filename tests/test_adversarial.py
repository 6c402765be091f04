import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import special, stats

from dvcos_jax.adversarial import kl_from_fixed, max_normed, smoothness, symmetric_kl, unit_normed

RNG = np.random.default_rng(0)
WEIGHTS, INPUTS = np.float32(RNG.normal(size=(3, 4))), np.float32(RNG.normal(size=(5, 3, 4)))


def linear(weights, inputs):
    return (inputs * weights[None]).sum(axis=(1, 2))


@given(arrays(np.float32, (2, 2, 3), elements=st.floats(-9, 9, width=32)))
def test_the_divergences_are_scipys(logits):
    p, q = special.softmax(np.float64(logits), axis=2)
    forward, backward = stats.entropy(p, q, axis=1), stats.entropy(q, p, axis=1)
    np.testing.assert_allclose(kl_from_fixed(*logits), forward, atol=1e-5)
    np.testing.assert_allclose(symmetric_kl(*logits), forward + backward, atol=1e-5)


@pytest.mark.parametrize(
    ("normalize", "step"),
    [
        (unit_normed, WEIGHTS / np.linalg.norm(WEIGHTS)),
        (max_normed, WEIGHTS / np.abs(WEIGHTS).max(axis=1, keepdims=True)),
    ],
)
def test_a_linear_model_is_moved_along_its_weights_and_no_gradient_passes_the_step(normalize, step):
    options = {"normalize": normalize, "noise": 0.1, "radius": 0.5}
    options["divergence"] = lambda a, b: (a - b) ** 2

    def mean(weights):
        return smoothness(linear, weights, INPUTS, jax.random.key(0), **options).mean()

    value, gradient = jax.value_and_grad(mean)(WEIGHTS)
    moved = 0.5 * (step * WEIGHTS).sum()
    np.testing.assert_allclose(value, moved**2, rtol=1e-4)
    np.testing.assert_allclose(gradient, 2 * moved * 0.5 * step, rtol=1e-3)


@pytest.mark.parametrize("normalize", [max_normed, unit_normed])
def test_a_tiny_gradient_keeps_its_direction_and_zero_stays_zero(normalize):
    np.testing.assert_allclose(normalize(jnp.float32(1e-30) * INPUTS), normalize(INPUTS), rtol=1e-5)
    assert not normalize(jnp.zeros((2, 3))).any()
