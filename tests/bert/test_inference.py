from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tqdm import tqdm

from dvcos_jax.bert import Bert, BertConfig, BertTokenizer, Sequences, inference
from dvcos_jax.bert.inference import packed_batches

MINILM = BertConfig(30522, 384, 6, 12, 1536)
TINY = BertConfig(100, 16, 1, 2, 32)


def of_lengths(lengths, limit=256):
    offsets = np.cumsum([0, *lengths])
    ids = np.ones(offsets[-1], int)
    return Sequences(ids, 0 * ids, offsets, np.zeros(len(lengths), bool), limit, 0)


@given(
    st.lists(st.integers(1, 70), min_size=1, max_size=60),
    st.sampled_from([1, 24, 512]),
    st.sampled_from([MINILM, TINY]),
)
def test_batches_for_inference_hold_each_sequence_once_and_whole(lengths, tokens, config):
    offsets = np.cumsum([0, *lengths])
    ids = np.arange(1, offsets[-1] + 1)
    sequences = Sequences(ids, 0 * ids, offsets, np.zeros(len(lengths), bool), 70, 0)
    seen = []
    for numbers, batch in packed_batches(sequences, tokens, config):
        for number, start in zip(numbers, batch.starts, strict=False):
            row = start // batch.ids.shape[1]
            own = batch.ids[row, batch.owners[row] == start]
            assert own.tolist() == ids[offsets[number] : offsets[number + 1]].tolist()
        seen += numbers.tolist()
    assert sorted(seen) == list(range(len(lengths)))


def test_sentences_of_mixed_lengths_leave_little_padding():
    sequences = of_lengths(np.random.default_rng(0).integers(5, 30, 2000))
    room = sum(batch.ids.size for _, batch in packed_batches(sequences, 512, MINILM))
    assert room < 1.07 * len(sequences.ids)


def shapes(jobs, tokens, config):
    batches = (batch for job in jobs for _, batch in packed_batches(job, tokens, config))
    return {(*batch.ids.shape, len(batch.starts)) for batch in batches}


def requests(seed=0):
    rng = np.random.default_rng(seed)
    sizes = rng.geometric(0.1, 300)
    return [of_lengths(rng.geometric(1 / rng.integers(3, 80), n).clip(2, 256)) for n in sizes]


def test_requests_of_any_size_take_few_shapes():
    assert len(shapes(requests(), 512, MINILM)) <= 8


@pytest.mark.parametrize(("platform", "width"), [("gpu", 264), ("tpu", 384)])
def test_an_accelerator_gets_two_shapes_in_whole_tiles(monkeypatch, platform, width):
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    monkeypatch.setattr(inference, "start_jax", lambda: platform)
    jobs = [replace(job, max_length=260) for job in requests()]
    found = {shape[:2] for shape in shapes(jobs, 16384, BertConfig())}
    assert found == {(1, width), (16384 // width, width)}


def test_a_long_limit_does_not_widen_the_rows_of_short_texts(monkeypatch):
    monkeypatch.setattr(inference, "start_jax", lambda: "gpu")
    jobs = [of_lengths([length] * 2, 8192) for length in (5, 700)]
    assert {shape[1] for shape in shapes(jobs, 16384, BertConfig())} == {512, 1024}


def test_an_encoder_that_is_changed_in_place_gives_new_vectors(tiny_bert):
    bert = Bert.from_pretrained(tiny_bert, dtype="bfloat16")
    sequences = BertTokenizer.from_pretrained(tiny_bert).encode(["cats a b c d e"])
    before = inference.sentence_vectors(bert, sequences, ("mean",))
    bert.layers[0].expand.kernel[...] *= -1
    after = inference.sentence_vectors(bert, sequences, ("mean",))
    assert np.abs(after - before).max() > 1e-3
    np.testing.assert_array_equal(
        after, inference.sentence_vectors(bert.astype("bfloat16"), sequences, ("mean",))
    )


def test_the_bar_counts_all_the_batches_that_ran_together(tiny_bert, monkeypatch):
    """Its first rate would otherwise be one batch's texts in the time of many."""
    counts = []
    bar = tqdm(disable=True)
    bar.update = counts.append
    monkeypatch.setattr(inference, "text_bar", lambda *_: bar)
    sequences = BertTokenizer.from_pretrained(tiny_bert).encode(["cats a b c d e"] * 40)
    inference.sentence_vectors(Bert.from_pretrained(tiny_bert), sequences, ("mean",), (), 128, True)
    assert counts == [40]
