import unicodedata
from hashlib import sha256
from unittest import mock

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from dvcos_jax.common.arrays import Strings
from dvcos_jax.data import copies
from dvcos_jax.data.copies import fingerprints
from dvcos_jax.data.minhash import hash_texts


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


@given(st.text(alphabet="aB1 .#-\t\x85\xa0\u2028\u3000\u200b\xad“。éİﬁ¨漢", max_size=200))
def test_a_text_has_the_hashes_of_its_normal_form(text):
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    normal = " ".join("".join(c for c in folded if c not in "\u200b\xad“。").split())
    plain = Strings.of([normal])
    keys, signatures = hash_texts(plain.data, plain.offsets, copies.SLOTS)
    found = copies.Hashes.of([text])
    assert (found.keys.tolist(), found.signatures.tolist()) == (keys.tolist(), signatures.tolist())


@given(st.lists(st.sampled_from(["a b c", "A b c!", "a b c #123", "a b c #456", "d"])), st.data())
def test_unlabelled_texts_lack_only_the_prints_that_tell_no_copies_apart(texts, data):
    unlabelled = data.draw(st.integers(0, len(texts)))
    whole, found = copies.Hashes.of(texts), copies.Hashes.of(texts, unlabelled=unlabelled)
    keys = whole.keys.tolist()
    needed = [row < len(texts) - unlabelled or keys.count(key) > 1 for row, key in enumerate(keys)]
    assert found.keys.tolist() == keys
    assert found.prints.tolist() == (whole.prints * np.array(needed, bool)).tolist()


def test_the_hashes_are_those_that_saved_models_hold():
    text = "See #1234 at http://a.b, “Émile”\xa0— 漢字です! " + "one two three " * 7
    keys, prints, signatures = copies.Hashes.of([text] * 5000)  # in several batches
    assert (set(keys.tolist()), set(prints.tolist())) == (
        {14692722707974005230},
        {3473388714648926265},
    )
    assert (signatures[:, [0, 1, 2, -1]] == [8373, 47257, 48731, 57325]).all()
