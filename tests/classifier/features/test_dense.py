import numpy as np

from dvcos_jax.classifier.features.dense import centre_and_scale


def test_vectors_that_differ_only_by_rounding_are_not_magnified():
    vectors = np.random.default_rng(0).normal(0.3, 1e-7, (30, 8)).astype(np.float32)
    assert centre_and_scale(vectors)[1] == 0
