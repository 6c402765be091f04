"""The code for large corpora, made to run on a small one."""

from types import SimpleNamespace

import numpy as np
import pytest

from dvcos_jax import DocClassifier, DocVectorizer, DvcosError, DvcosWarning
from dvcos_jax.data import tables
from dvcos_jax.runtime import devices
from dvcos_jax.text import counts, word_ids


@pytest.mark.parametrize("backend", ["cpu", "xla"])
def test_spooled_texts_in_small_groups_with_wide_offsets_give_the_same_model(
    topics, monkeypatch, backend
):
    train, more = topics(60), topics(60, seed=1).texts

    def fitted():
        model = DocClassifier(dimensions=16, label_weights=True, backend=backend)
        return model.fit(iter(train.texts), train.labels, iter(more))

    usual = fitted().predict_proba(more)
    monkeypatch.setattr(tables, "_IN_MEMORY", 500)
    monkeypatch.setattr(word_ids, "_GROUP_CHARACTERS", 1000)
    monkeypatch.setattr(counts, "_CHUNK", 300)
    monkeypatch.setattr(counts, "_MOST_IN_32_BITS", 100)
    model = fitted()
    assert model._vector_model.vocabulary.count(more).indptr.dtype == np.int64
    np.testing.assert_array_equal(model.predict_proba(iter(more)), usual)


def test_a_bound_on_the_vocabulary_is_kept_aloud(topics):
    train, model = topics(120), DocClassifier(dimensions=16, max_vocabulary=200)
    with pytest.warns(DvcosWarning, match=r"`max_vocabulary`.*in \d+ texts or more"):
        model.fit(train.texts, train.labels)
    assert 90 <= len(model._vector_model.vocabulary) <= 200
    assert model.score(topics(40, seed=1).texts, topics(40, seed=1).labels) > 0.9
    with pytest.raises(DvcosError, match=r"`max_vocabulary`.*Raise it"):
        DocVectorizer(max_vocabulary=1).fit(["a b", "b a"])


def test_an_accelerator_refuses_what_it_cannot_hold():
    card = SimpleNamespace(device_kind="card", memory_stats=lambda: {"bytes_limit": 2**30})
    devices.require_device_memory(card, 2**29, "Training", "Lower it.")
    with pytest.raises(DvcosError, match=r"2.0 GiB on each card, which has 1.0 GiB. Lower it"):
        devices.require_device_memory(card, 2**31, "Training", "Lower it.")
