import multiprocessing

import pytest

from dvcos_jax import DocVectorizer, DvcosError
from dvcos_jax.runtime import process


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_predicts_and_is_told_to_spawn_for_training(classifier, topics):
    texts = topics(20).texts
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(classifier.predict, [texts]).get(60).tolist() == topics(20).labels
        with pytest.raises(DvcosError, match="'spawn'"):
            pool.apply_async(DocVectorizer().fit, [texts]).get(60)


def test_the_first_process_is_the_one_that_the_user_numbered_0(monkeypatch):
    """On a TPU pod, the chips' layout decides `jax.process_index()`. Here that stays 0."""
    monkeypatch.setattr("jax.distributed.is_initialized", lambda: True)
    monkeypatch.setattr("jax.process_count", lambda: 2)
    assert process.is_first()
    monkeypatch.setattr("jax._src.distributed.global_state.process_id", 1)
    assert not process.is_first()
