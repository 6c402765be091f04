import jax
import numpy as np
import pytest

from dvcos_jax.bert import Bert, BertTokenizer
from dvcos_jax.bert.packing import first_fit, pack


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
        return bert._embed_packed(packed, pooling, None), bert.embed(*tokens, pooling=pooling)

    np.testing.assert_allclose(*both(bert, packed, sequences.pad()), atol=1e-5)
