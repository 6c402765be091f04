import pickle

import numpy as np
import pytest
from ml_dtypes import bfloat16

from dvcos_jax import DocVectorizer
from dvcos_jax.docvec.backends import cpu, cpu_kernels
from dvcos_jax.docvec.model import weigh
from dvcos_jax.runtime import devices


@pytest.mark.parametrize(("alpha", "negatives"), [(4, 2), (6.5, 0.5)])
def test_the_written_gradient_takes_the_steps_of_jax_grad(
    docstrings, monkeypatch, alpha, negatives
):
    monkeypatch.setattr(cpu_kernels, "_BLOCK_NONZEROS", 500)
    model = DocVectorizer(dimensions=16, epochs=8, alpha=alpha, negatives=negatives)
    encoder = model.fit(docstrings.train.texts[::4])._vector_model
    embedding = encoder.embedding
    counts = encoder.vocabulary.count(["", *docstrings.test.texts[::5], ""])
    expected = embedding.embed_weighted(
        weigh(counts[:, embedding.columns], embedding.weights, "alternating"), "xla"
    )
    np.testing.assert_allclose(embedding.embed(counts, "cpu"), expected, atol=1e-3)


@pytest.mark.parametrize("dimensions", [7, 16])
def test_the_kernel_trains_the_vectors_that_jax_does(topics, dimensions):
    texts = topics(60).texts
    by_kernel, by_jax = (
        DocVectorizer(dimensions=dimensions, epochs=4, backend=backend).fit(texts)
        for backend in ("cpu", "xla")
    )
    np.testing.assert_allclose(by_kernel.loss_curve_, by_jax.loss_curve_, rtol=1e-3)
    np.testing.assert_allclose(by_kernel.transform(texts), by_jax.transform(texts), atol=0.02)


def test_the_table_is_rounded_as_jax_rounds_it():
    rng = np.random.default_rng(0)
    bits = rng.normal(size=1000).astype(np.float32).view(np.uint32)
    bits[::2] = bits[::2] & 0xFFFF0000 | 0x8000  # These lie halfway between two neighbours.
    rounded = np.empty(1000, np.uint16)
    cpu._round_to_bfloat16(bits, rounded)
    np.testing.assert_array_equal(rounded, bits.view(np.float32).astype(bfloat16).view(np.uint16))


def test_a_device_is_sent_the_table_once(topics, monkeypatch):
    texts = topics(60).texts
    model = DocVectorizer(dimensions=16, epochs=4, backend="xla").fit(texts)
    expected, copy = model.transform(texts), pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(copy.transform(texts), expected)
    sent, repeat = [], devices.repeat
    monkeypatch.setattr(devices, "repeat", lambda mesh, x: sent.append(x) or repeat(mesh, x))
    np.testing.assert_array_equal(model.transform(texts), expected)
    assert not any(getattr(x, "dtype", None) == np.uint16 for x in sent)
