import numpy as np
import pytest

from dvcos_jax.data.tables import Labelled


@pytest.fixture(scope="session")
def pets():
    """Makes short texts that hold their class's word."""

    def make(size, seed=0):
        rng = np.random.default_rng(seed)
        labels = ["cats", "dogs"] * (size // 2)
        texts = [" ".join([label, *rng.choice(list("abcdefghijklmnop"), 3)]) for label in labels]
        return Labelled(texts, labels)

    return make
