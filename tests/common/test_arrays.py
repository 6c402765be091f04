import json

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from dvcos_jax.common.arrays import pack, unpack

TYPES = st.sampled_from(["<f4", "<f8", "<i4", "<i8", "<u2", "<u8", "|u1", "|i1"])


@given(
    arrays.arrays(TYPES, arrays.array_shapes(min_side=0, max_dims=2, max_side=30)), st.booleans()
)
def test_packing_loses_no_bit(array, in_order):
    array = np.sort(array) if in_order else array
    described, packed = pack({"a": array})
    found = unpack(json.loads(json.dumps(described)), packed)["a"]
    assert (found.dtype, found.shape, found.tobytes()) == (
        array.dtype,
        array.shape,
        array.tobytes(),
    )


def test_few_values_and_rising_numbers_take_about_their_entropy():
    draws = np.random.default_rng(0).integers(4, size=40_000)
    _, packed = pack({"few": draws.astype(np.float32) / 3, "rising": np.cumsum(draws)})
    assert packed["few"].nbytes < 1.2 * 10_000
    assert packed["rising"].nbytes < 1.4 * 10_000
