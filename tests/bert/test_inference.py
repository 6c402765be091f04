import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from tqdm import tqdm

from dvcos_jax.bert import BertTokenizer, Sequences, inference
from dvcos_jax.bert.inference import packed_batches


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
