import jax
import numpy as np
import pytest

from dvcos_jax.bert import Bert, BertTokenizer
from dvcos_jax.multitask import Task, encoding, train
from experiments.shared.embedding_cache import caching


def test_cached_vectors_are_reused_only_for_the_same_encoder_pooling_and_tokens(
    tmp_path, flat_bert, monkeypatch
):
    bert, tokenizer = Bert.from_pretrained(flat_bert), BertTokenizer.from_pretrained(flat_bert)
    tuned = jax.tree.map(lambda p: p * np.float32(1.1), bert)
    texts, others = tokenizer.encode(["cats a", "b"]), tokenizer.encode(["cats", "a b"])
    calls = [(bert, "mean", texts), (tuned, "mean", texts), (bert, "cls", texts)]
    calls += [(bert, "mean", others)]
    truth = [encoding.vectors_of(*call, 1) for call in calls]
    with caching(tmp_path / "cache"):
        np.testing.assert_array_equal([encoding.vectors_of(*call, 1) for call in calls], truth)
        monkeypatch.setattr(encoding, "map_sequences", None)
        np.testing.assert_array_equal([encoding.vectors_of(*call, 1) for call in calls], truth)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*dev set too")
def test_a_second_frozen_run_embeds_nothing(tmp_path, flat_bert, toy_examples, monkeypatch):
    train_set, dev = (toy_examples(32, seed)["classification"] for seed in (0, 1))
    tasks = [Task("a", "classification", train_set, dev)]
    settings = {"encoder": str(flat_bert), "frozen": True, "epochs": 1}
    with caching(tmp_path / "cache"):
        first = train(tasks, **settings)
        monkeypatch.setattr(encoding, "map_sequences", None)
        assert train(tasks, **settings).scores == first.scores
