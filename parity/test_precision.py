"""Real encoders in 16 and 8 bits, beside their own float32 vectors."""

import numpy as np
import pytest
from sklearn.preprocessing import normalize

from dvcos_jax import benchmark_texts
from dvcos_jax.bert.pretrained import open_encoder


@pytest.mark.parametrize(
    ("name", "pooling"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", None),
        ("sentence-transformers/all-mpnet-base-v2", None),
        ("google-bert/bert-base-uncased", "cls"),  # Its first token has a few very large entries.
    ],
)
def test_every_vector_is_near_the_exact_one(name, pooling):
    texts = [*benchmark_texts("demo")[0][::60], "", "!!!", "a", "1 2 3 4 5 6"]
    exact = open_encoder(name).configure(pooling, 128)
    sequences = exact.sequences(texts)
    truth = normalize(exact.vectors(sequences))

    def cosines(encoder):
        return np.sum(normalize(encoder.vectors(sequences)) * truth, axis=1)

    for dtype in ("bfloat16", "float16"):
        assert cosines(open_encoder(name, dtype=dtype).configure(pooling, 128)).min() > 0.9995
    # Int8 is coarser. BERT-base's vector for the empty text, which is all special tokens, has 0.96.
    assert cosines(exact.shrink())[[bool(text) for text in texts]].min() > 0.995
