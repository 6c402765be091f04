import numpy as np
import pytest

from dvcos_jax.text.radix import radix_sorted


@pytest.mark.parametrize("bits", [0, 1, 11, 12, 40, 63])
@pytest.mark.parametrize("size", [0, 100, 10_000])
def test_it_sorts_as_numpy_does(size, bits):
    values = np.random.default_rng(bits).integers(0, (1 << bits) - 1, size, endpoint=True)
    np.testing.assert_array_equal(radix_sorted(values.copy()), np.sort(values))


def test_settled_bits_keep_their_order():
    values = np.random.default_rng(0).integers(0, 3000, 10_000) << 14 | np.arange(10_000)
    np.testing.assert_array_equal(radix_sorted(values.copy(), 14), np.sort(values))
