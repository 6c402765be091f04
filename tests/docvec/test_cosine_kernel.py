import numpy as np
import pytest

from dvcos_jax import DocVectorizer
from dvcos_jax.docvec.kernels import cosine as cosine_on_cpu
from dvcos_jax.docvec.vectors.embedding import weigh


@pytest.mark.parametrize(("alpha", "negatives"), [(4, 2), (6.5, 0.5)])
def test_the_written_gradient_takes_the_steps_of_jax_grad(
    docstrings, monkeypatch, alpha, negatives
):
    monkeypatch.setattr(cosine_on_cpu, "_BLOCK_NONZEROS", 500)
    model = DocVectorizer(dimensions=16, epochs=8, alpha=alpha, negatives=negatives)
    encoder = model.fit(docstrings.train.texts[::4])._vector_model
    embedding = encoder.embedding
    counts = encoder.vocabulary.count(["", *docstrings.test.texts[::5], ""])
    expected = embedding.embed_in_jax(
        weigh(counts[:, embedding.columns], embedding.weights, "alternating"), "xla"
    )
    np.testing.assert_allclose(embedding.embed(counts, "cpu"), expected, atol=1e-3)
