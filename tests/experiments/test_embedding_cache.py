import jax
import numpy as np
import pytest

from dvcos_jax.bert import Bert, BertTokenizer
from dvcos_jax.multitask import Task, inputs, train
from experiments.shared import multitask_runs
from experiments.shared.multitask_runs import caching


def test_cached_vectors_are_reused_only_for_the_same_encoder_pooling_and_tokens(
    tmp_path, flat_bert, monkeypatch
):
    bert, tokenizer = Bert.from_pretrained(flat_bert), BertTokenizer.from_pretrained(flat_bert)
    tuned = jax.tree.map(lambda p: p * np.float32(1.1), bert)
    texts, others = tokenizer.encode(["cats a", "b"]), tokenizer.encode(["cats", "a b"])
    calls = [(bert, "mean", texts), (tuned, "mean", texts), (bert, "cls", texts)]
    calls += [(bert, "mean", others)]
    truth = [inputs.embed_examples(*call, 1) for call in calls]
    with caching(tmp_path / "cache"):
        np.testing.assert_array_equal([inputs.embed_examples(*call, 1) for call in calls], truth)
        monkeypatch.setattr(inputs, "sentence_vectors", None)
        np.testing.assert_array_equal([inputs.embed_examples(*call, 1) for call in calls], truth)


@pytest.mark.parametrize(("limit", "most"), [("_TEXTS_IN_A_FILE", 3), ("_TOKENS_IN_A_FILE", 12)])
def test_copies_are_embedded_once_and_an_interruption_keeps_the_finished_files(
    tmp_path, flat_bert, monkeypatch, limit, most
):
    bert, tokenizer = Bert.from_pretrained(flat_bert), BertTokenizer.from_pretrained(flat_bert)
    texts = tokenizer.encode(["cats", "a b", "cats", "b", "a", "a b", "b a"])
    truth = inputs.embed_examples(bert, "mean", texts, 1)
    embed, sizes = inputs.embed_sequences, []

    def interrupted_once(bert, pooling, sequences, verbose):
        sizes.append(len(sequences))
        if len(sizes) == 2:
            raise KeyboardInterrupt
        return embed(bert, pooling, sequences, verbose)

    monkeypatch.setattr(inputs, "embed_sequences", interrupted_once)
    monkeypatch.setattr(multitask_runs, limit, most)
    with caching(tmp_path / "cache"):
        with pytest.raises(KeyboardInterrupt):
            inputs.embed_examples(bert, "mean", texts, 1)
        np.testing.assert_allclose(inputs.embed_examples(bert, "mean", texts, 1), truth, atol=1e-6)
    assert sizes == [3, 2, 2]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*dev set too")
def test_a_second_frozen_run_embeds_nothing(tmp_path, flat_bert, toy_examples, monkeypatch):
    train_set, dev = (toy_examples(32, seed)["classification"] for seed in (0, 1))
    tasks = [Task("a", "classification", train_set, dev)]
    settings = {"encoder": str(flat_bert), "frozen": True, "epochs": 1}
    with caching(tmp_path / "cache"):
        first = train(tasks, **settings)
        monkeypatch.setattr(inputs, "sentence_vectors", None)
        assert train(tasks, **settings).scores == first.scores
