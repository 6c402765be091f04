from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dvcos_jax.text import counts


@given(st.lists(st.text("abé", max_size=5), max_size=20), st.integers(1, 4))
def test_the_order_is_numpys(texts, head):
    _, firsts, places = np.unique(np.array(texts, object), return_index=True, return_inverse=True)
    with mock.patch.object(counts, "_HEAD", head):
        found = counts.order_of(texts)
    assert (found.firsts.tolist(), found.places.tolist()) == (firsts.tolist(), places.tolist())
