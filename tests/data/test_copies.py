from hashlib import sha256
from unittest import mock

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from dvcos_jax.data import copies
from dvcos_jax.data.copies import fingerprints


@given(st.text(alphabet="aB.,!' \t\n\x0b\x1c\x1f\x00") | st.text(alphabet="aÉ. \n\xa0"))
@example(" . \t ! ")
def test_a_fingerprint_is_that_of_the_words_without_case_and_marks(text):
    """Saved models hold these numbers, so they may never change."""
    words = "".join(c for c in text.lower() if c not in ".,;:!?'\"").split()
    bare = " ".join(words or text.lower().split())
    assert fingerprints([text]).tobytes() == sha256(bare.encode()).digest()[:8]


@given(st.lists(st.text("abé", max_size=5), max_size=20), st.integers(1, 4))
def test_the_order_is_numpys(texts, head):
    _, firsts, places = np.unique(np.array(texts, object), return_index=True, return_inverse=True)
    with mock.patch.object(copies, "_HEAD", head):
        found = copies.order_of(texts)
    assert (found.firsts.tolist(), found.places.tolist()) == (firsts.tolist(), places.tolist())
