import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dvcos_jax.bert import Bert, BertTokenizer, Sequences, batches
from dvcos_jax.bert.inputs import first_fit, pack


@given(st.lists(st.integers(1, 100), max_size=200), st.integers(1, 600))
def test_batches_hold_each_sequence_once_in_one_shape_for_each_length(lengths, room):
    offsets = np.cumsum([0, *lengths])
    ids = np.arange(1, offsets[-1] + 1)
    sequences = Sequences(ids, ids % 2, offsets, np.zeros(len(lengths), bool), 100, 0)
    seen, shapes = [], set()
    for rows, (found, mask, types) in batches(sequences, room):
        for place, row in enumerate(rows):
            own = ids[offsets[row] : offsets[row + 1]]
            np.testing.assert_array_equal(found[place, : len(own)], own)
        assert mask.sum() == sum(lengths[row] for row in rows)
        np.testing.assert_array_equal([mask, types], [found > 0, found % 2])
        assert found.size <= room or len(found) == 1
        seen += rows.tolist()
        shapes.add(found.shape)
    assert sorted(seen) == list(range(len(lengths)))
    assert len(shapes) == len({length for _, length in shapes})
    assert {length for _, length in shapes} <= {8, 12, 16, 24, 32, 48, 64, 96, 100}


@pytest.mark.parametrize("pooling", ["mean", "cls", "pooler", "max"])
@pytest.mark.slow
def test_packed_sequences_embed_as_they_do_apart(tiny_bert, pooling):
    bert, tokenizer = Bert.from_pretrained(tiny_bert), BertTokenizer.from_pretrained(tiny_bert)
    sequences = tokenizer.encode(["cats a b c d e", "dogs f g", "", "h"], ["a", "b c", "cats", ""])
    starts = first_fit(sequences.lengths.tolist(), 14)
    assert starts == [0, 14, 10, 22]
    packed = pack(sequences, np.arange(4), np.array(starts), (3, 14))

    @jax.jit
    def both(bert, packed, tokens):
        return bert.embed_packed(packed, pooling, None), bert.embed(*tokens, pooling=pooling)

    np.testing.assert_allclose(*both(bert, packed, sequences.pad()), atol=1e-5)
