import jax
import numpy as np

from dvcos_jax.bert import Bert, BertTokenizer
from dvcos_jax.multitask import encoding


def test_cached_vectors_are_reused_only_for_the_same_encoder_pooling_and_tokens(
    tmp_path, flat_bert, monkeypatch
):
    bert, tokenizer = Bert.from_pretrained(flat_bert), BertTokenizer.from_pretrained(flat_bert)
    tuned = jax.tree.map(lambda p: p * np.float32(1.1), bert)
    texts, others = tokenizer.encode(["cats a", "b"]), tokenizer.encode(["cats", "a b"])
    calls = [(bert, "mean", texts), (tuned, "mean", texts), (bert, "cls", texts)]
    calls += [(bert, "mean", others)]
    truth = [encoding.vectors_of(*call, 1) for call in calls]
    with encoding.caching(tmp_path / "cache"):
        np.testing.assert_array_equal([encoding.vectors_of(*call, 1) for call in calls], truth)
        monkeypatch.setattr(encoding, "map_sequences", None)
        np.testing.assert_array_equal([encoding.vectors_of(*call, 1) for call in calls], truth)
