from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st
from ml_dtypes import bfloat16

from dvcos_jax.bert import Bert, BertConfig, SentenceEncoder, precision
from dvcos_jax.bert.encoder import TextEncoder
from dvcos_jax.bert.precision import choose_dtype, fastest_dtype, product
from dvcos_jax.bert.pretrained import open_encoder

WIDE = BertConfig(200, 128, 1, 2, 128, 128)


@pytest.fixture
def units(monkeypatch):
    """A CPU that says it has bfloat16 units. One without them gives the same, more slowly."""
    monkeypatch.setattr(precision, "cpu_features", lambda: {"avx512bf16": True})


@pytest.fixture(scope="module")
def wide_bert(tiny_bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide_bert")
    (folder / "vocab.txt").write_text((tiny_bert / "vocab.txt").read_text())
    jax.jit(lambda: Bert(WIDE, rngs=nnx.Rngs(0)))().save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("platform", "capability", "dtype"),
    [
        ("gpu", "6.0", "float32"),
        ("gpu", "7.5", "float16"),
        ("gpu", "8.0", "bfloat16"),
        ("gpu", "12.0", "bfloat16"),
        ("gpu", "gfx90a", "float32"),
        ("tpu", None, "bfloat16"),
    ],
)
def test_precision_is_chosen_by_device(platform, capability, dtype):
    assert fastest_dtype(SimpleNamespace(platform=platform, compute_capability=capability)) == dtype


def test_auto_is_float32_without_units_for_a_tiny_encoder_and_on_request(units, monkeypatch):
    assert choose_dtype("auto", WIDE) == jnp.bfloat16
    assert choose_dtype("auto", BertConfig(200, 16, 1, 2)) == jnp.float32
    with jax.default_matmul_precision("highest"):
        assert choose_dtype("auto", WIDE) == jnp.float32
    monkeypatch.setattr(precision, "cpu_features", lambda: {"avx2": True, "avx512bf16": False})
    assert choose_dtype("auto", WIDE) == jnp.float32


@given(st.lists(st.floats(width=32, allow_nan=False), min_size=8, max_size=8))
def test_our_rounding_is_that_of_ml_dtypes(values):
    ties = np.uint32([0x3F808000, 0x3F818000, 0x7FC00000]).view(np.float32)  # and NaN
    x = np.append(np.float32(values), ties)
    found = np.asarray(precision._round(jnp.asarray(x), jnp.bfloat16))
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(found.view(np.uint16), x.astype(bfloat16).view(np.uint16))


@pytest.mark.parametrize(
    ("dtype", "packed", "size", "error"),
    [
        ("bfloat16", False, 1.0, 1e-2),
        ("bfloat16", True, 1.0, 1e-2),
        ("float16", True, 1e-12, 1e-3),  # Unscaled, this gradient would round to zero,
        ("float16", False, 1e12, 1e-3),  # and this one to infinity.
    ],
)
def test_a_product_and_its_gradients_are_near_the_closed_forms(dtype, packed, size, error):
    rng = np.random.default_rng(0)
    a, b, g = (rng.normal(size=shape).astype(np.float32) for shape in ((9, 7), (7, 5), (9, 5)))
    g *= np.float32(size)

    @jax.jit
    def both_ways(a, b, g):
        y, back = jax.vjp(lambda *x: product("ti,io->to", *x, jnp.dtype(dtype), packed), a, b)
        return y, *back(g)

    for found, truth in zip(both_ways(a, b, g), (a @ b, g @ b.T, a.T @ g), strict=True):
        assert found.dtype == np.float32
        assert 1e-6 < np.linalg.norm((found - truth) / size) / np.linalg.norm(truth / size) < error


def test_a_gradient_of_zero_stays_zero_in_float16():
    ones = jnp.ones((2, 2))
    _, back = jax.vjp(lambda a: product("ti,io->to", a, ones, jnp.dtype("float16")), ones)
    assert not jax.jit(back)(0 * ones)[0].any()


def test_default_vectors_are_near_float32_and_copies_of_a_text_are_equal(units, wide_bert, pets):
    texts = pets(40).texts * 2
    auto, exact = (
        SentenceEncoder(wide_bert, pooling="mean", normalize=True, **dtype).encode(texts)
        for dtype in ({}, {"dtype": "float32"})
    )
    assert (auto != exact).any()
    assert (auto * exact).sum(axis=1).min() > 0.9995
    np.testing.assert_array_equal(auto[:40], auto[40:])


def test_a_saved_encoder_stays_in_float32_or_takes_the_new_devices_best(
    units, wide_bert, monkeypatch
):
    fast, exact = (open_encoder(wide_bert, dtype=x).configure() for x in ("auto", "float32"))
    assert fast.digest() == exact.digest()
    assert TextEncoder.from_stored(*fast.to_stored()).bert.dtype == jnp.bfloat16
    assert TextEncoder.from_stored(*exact.to_stored()).bert.dtype == jnp.float32
    monkeypatch.setattr(precision, "cpu_features", dict)
    assert TextEncoder.from_stored(*fast.to_stored()).bert.dtype == jnp.float32


def test_a_batch_that_overflows_float16_is_read_in_float32(flat_bert):
    bert = Bert.from_pretrained(flat_bert)
    bert.layers[0].expand.bias[...] += 1e6
    found, truth = (
        SentenceEncoder(bert, pooling="mean", dtype=dtype).encode(["cats"])
        for dtype in ("float16", "float32")
    )
    assert np.isfinite(found).all()
    np.testing.assert_array_equal(found, truth)


def test_an_encoder_outlives_the_bert_that_it_was_given(flat_bert):
    bert = Bert.from_pretrained(flat_bert)
    encoder = SentenceEncoder.from_pretrained(bert, pooling="mean")
    jax.tree.map(lambda array: array.delete(), bert)  # as a step that donates them does
    assert encoder.encode(["cats"]).any()
