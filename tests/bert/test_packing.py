import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tqdm import tqdm

from dvcos_jax.bert import Bert, BertTokenizer, Sequences, inference
from dvcos_jax.bert.inference import packed_batches
from dvcos_jax.bert.inputs import first_fit, pack, pool_by_row


@pytest.mark.parametrize("pooling", ["mean", "cls", "pooler", "max"])
@pytest.mark.slow
def test_packed_sequences_embed_as_they_do_apart(tiny_bert, pooling):
    bert, tokenizer = Bert.from_pretrained(tiny_bert), BertTokenizer.from_pretrained(tiny_bert)
    sequences = tokenizer.encode(["cats a b c d e", "dogs f g", "", "h"], ["a", "b c", "cats", ""])
    starts = first_fit(sequences.lengths.tolist(), 14)
    assert starts == [0, 14, 10, 22]
    packed = pack(sequences, np.arange(4), np.array(starts), (3, 14))

    @jax.jit
    def all_three(bert, packed, tokens):
        by_row = bert.embed_packed(packed, pooling, None, pool_by_row)
        apart = bert.embed(*tokens, pooling=pooling)
        return bert.embed_packed(packed, pooling, None), by_row, apart

    together, by_row, apart = all_three(bert, packed, sequences.pad())
    np.testing.assert_allclose(together, apart, atol=1e-5)
    np.testing.assert_allclose(by_row, apart, atol=1e-5)


@given(st.lists(st.integers(1, 70), min_size=1, max_size=60), st.sampled_from([1, 24, 512]))
def test_batches_for_inference_hold_each_sequence_once_and_whole(lengths, tokens):
    offsets = np.cumsum([0, *lengths])
    ids = np.arange(1, offsets[-1] + 1)
    sequences = Sequences(ids, 0 * ids, offsets, np.zeros(len(lengths), bool), 70, 0)
    seen = []
    for numbers, batch in packed_batches(sequences, tokens):
        for number, start in zip(numbers, batch.starts, strict=False):
            row = start // batch.ids.shape[1]
            own = batch.ids[row, batch.owners[row] == start]
            assert own.tolist() == ids[offsets[number] : offsets[number + 1]].tolist()
        seen += numbers.tolist()
    assert sorted(seen) == list(range(len(lengths)))


def test_sentences_of_mixed_lengths_leave_little_padding():
    offsets = np.cumsum([0, *np.random.default_rng(0).integers(5, 30, 2000)])
    ids = np.ones(offsets[-1], int)
    sequences = Sequences(ids, 0 * ids, offsets, np.zeros(2000, bool), 128, 0)
    room = sum(batch.ids.size for _, batch in packed_batches(sequences, 512))
    assert room < 1.07 * len(ids)


def test_the_bar_counts_all_the_batches_that_ran_together(tiny_bert, monkeypatch):
    """Its first rate would otherwise be one batch's texts in the time of many."""
    counts = []
    bar = tqdm(disable=True)
    bar.update = counts.append
    monkeypatch.setattr(inference, "text_bar", lambda *_: bar)
    sequences = BertTokenizer.from_pretrained(tiny_bert).encode(["cats a b c d e"] * 40)
    inference.map_sequences(lambda batch: jnp.ones((len(batch.starts), 1)), sequences, 32, True)
    assert counts == [40]
