import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dvcos_jax.bert import Bert
from dvcos_jax.bert.quantization import compress, decompress, round_to_int8
from dvcos_jax.bert.weights import as_tensors


@pytest.fixture(scope="module")
def tensors(flat_bert):
    bert = Bert.from_pretrained(flat_bert)
    return as_tensors(bert), as_tensors(round_to_int8(bert))


def test_a_weight_moves_by_at_most_half_of_its_rows_step(tensors):
    whole, rounded = tensors
    for name, array in whole.items():
        step = np.abs(array).max(axis=-1, keepdims=True) / 127 if array.ndim == 2 else 0
        assert (np.abs(rounded[name] - array) <= 0.501 * step).all()


def test_only_rounded_matrices_are_stored_in_int8_and_they_come_back_exactly(tensors):
    whole, rounded = tensors
    assert compress(whole).keys() == whole.keys()
    stored = compress(rounded)
    assert {array.dtype for array in stored.values() if array.ndim == 2} == {np.dtype(np.int8)}
    np.testing.assert_equal(decompress(stored), rounded)


@given(st.integers(0, 2**32 - 1), st.integers(-40, 30), st.booleans())
def test_storing_any_matrix_loses_nothing(seed, exponent, whole_numbers):
    matrix = np.random.default_rng(seed).normal(size=(4, 6))
    if whole_numbers:
        matrix = np.rint(127 * matrix / np.abs(matrix).max(axis=1, keepdims=True))
    matrix = (matrix * 2.0**exponent).astype(np.float32) * np.float32([[0], [1], [1], [1]])
    stored = compress({"w": matrix})
    assert (stored["w"].dtype == np.int8) == whole_numbers
    np.testing.assert_array_equal(decompress(stored)["w"], matrix)
