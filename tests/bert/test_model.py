import pickle

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from flax import nnx
from safetensors.numpy import load_file
from scipy import special

from dvcos_jax import DvcosError
from dvcos_jax.bert import Bert, BertConfig
from dvcos_jax.bert.layers import draw_seeds, dropout
from dvcos_jax.surgery import pcgrad, stacked_value_and_grad

IDS = np.random.default_rng(0).integers(1, 100, (3, 9), np.int32)
MASK = np.int32(np.arange(9) < np.array([[9], [5], [1]]))
TYPES = np.int32(np.arange(9) >= np.array([[4], [2], [9]]))
KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def bert(tiny_bert):
    return Bert.from_pretrained(tiny_bert)


def by_the_paper(weights, ids, types):
    """One unpadded sequence, a head at a time, in float64 and from the saved names."""

    def dense(name, x):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-12)
        return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    rows = {"word": ids, "token_type": types, "position": np.arange(len(ids))}
    x = sum(np.float64(weights[f"embeddings.{k}_embeddings.weight"][v]) for k, v in rows.items())
    states = [x := norm("embeddings", x)]
    for at in ("encoder.layer.0", "encoder.layer.1"):
        parts = (dense(f"{at}.attention.self.{name}", x) for name in ("query", "key", "value"))
        heads = zip(*(np.split(part, 2, axis=1) for part in parts), strict=True)
        mixed = np.hstack([special.softmax(q @ k.T / 8**0.5, axis=1) @ v for q, k, v in heads])
        x = norm(f"{at}.attention.output", x + dense(f"{at}.attention.output.dense", mixed))
        wide = dense(f"{at}.intermediate.dense", x)
        x = norm(f"{at}.output", x + dense(f"{at}.output.dense", wide * special.ndtr(wide)))
        states.append(x)
    return np.array(states), np.tanh(dense("pooler.dense", x[0]))


def test_a_padded_batch_gives_each_sequence_the_papers_states_and_poolings(bert, tiny_bert):
    output = bert(IDS, MASK, TYPES, output_hidden_states=True)
    for row, length in enumerate(MASK.sum(axis=1)):
        alone = IDS[row, :length], TYPES[row, :length]
        states, pooled = by_the_paper(load_file(tiny_bert / "model.safetensors"), *alone)
        np.testing.assert_allclose(
            np.array(output.hidden_states)[:, row, :length], states, atol=1e-5
        )
        np.testing.assert_allclose(output.pooler_output[row], pooled, atol=1e-5)
        last = states[-1]
        truths = {"cls": last[0], "pooler": pooled, "mean": last.mean(0), "max": last.max(0)}
        for pooling, truth in (
            truths | {"mean_sqrt_len_tokens": last.sum(0) / length**0.5}
        ).items():
            found = bert.embed(IDS, MASK, TYPES, pooling=pooling)[row]
            np.testing.assert_allclose(found, truth, atol=1e-5)


def test_one_sequence_needs_no_batch_mask_or_segments(bert):
    np.testing.assert_allclose(
        bert(IDS[0].tolist())[0], bert(IDS, MASK, 0 * TYPES)[0][0], atol=1e-5
    )


def loss(bert, key=KEY, mask=MASK):
    return sum(
        bert.embed(IDS, mask, TYPES, pooling=p, key=key)[:, 0].sum() for p in ("mean", "max")
    )


def flat_gradient(bert, **options):
    grads = jax.jit(jax.grad(loss))(bert, **options)
    return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(grads)])


@pytest.mark.slow
def test_rematerialisation_keeps_less_and_changes_no_gradient(bert, tiny_bert):
    remat = Bert.from_pretrained(tiny_bert, remat=True)
    np.testing.assert_allclose(flat_gradient(remat), flat_gradient(bert), atol=1e-5)

    def kept(model):
        ids = np.ones((64, 32), np.int32)
        backward = jax.eval_shape(lambda: jax.vjp(lambda m: m.embed(ids), model)[1])
        return sum(leaf.size for leaf in jax.tree.leaves(backward))

    assert kept(remat) < kept(bert) / 4


@pytest.mark.slow
def test_bfloat16_is_near_float32_and_keeps_float32_weights_and_outputs(bert, tiny_bert):
    half = Bert.from_pretrained(tiny_bert, dtype=jnp.bfloat16)
    found, exact = half.embed(IDS, MASK), bert.embed(IDS, MASK)
    assert {x.dtype for x in (found, *jax.tree.leaves(half))} == {np.dtype(np.float32)}
    assert 1e-4 < np.abs(found - exact).max() < 0.05
    jax.export.export(jax.jit(jax.grad(loss)), platforms=["cuda", "tpu"])(half)


@pytest.mark.slow
def test_a_row_of_padding_has_finite_gradients(bert):
    assert np.isfinite(flat_gradient(bert, mask=0 * MASK)).all()


@pytest.mark.slow
def test_dropout_needs_a_key_and_differs_between_rows_and_keys(bert, tiny_bert):
    same = np.tile(IDS[0], (2, 1))
    first, again, other = (bert.embed(same, key=jax.random.key(seed)) for seed in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    assert min(np.abs(first - other).max(), np.abs(first[0] - first[1]).max()) > 0.01
    without = Bert.from_pretrained(tiny_bert, dropout=0)
    np.testing.assert_array_equal(without.embed(same, key=KEY), bert.embed(same))


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_masks_have_their_rate_and_no_correlation(rate):
    size = 1 << 18
    masks = np.asarray(jax.vmap(lambda s: dropout(jnp.ones(size), rate, s))(draw_seeds(KEY, 16)))
    np.testing.assert_allclose(np.unique(masks), [0, 1 / (1 - rate)])
    scores = (masks - 1) / (rate / (1 - rate)) ** 0.5
    bound = 5.5 / size**0.5
    assert np.abs(scores.mean(axis=1)).max() < bound
    assert np.abs(np.corrcoef(scores) - np.eye(16)).max() < bound
    at_every_lag = np.fft.irfft(np.abs(np.fft.rfft(scores[0])) ** 2) / size
    assert np.abs(at_every_lag[1:]).max() < bound


@pytest.mark.slow
def test_orbax_restores_the_model_and_the_surgery_with_its_key(bert, tmp_path, usual_promotion):
    def start(seed):
        params = nnx.state(bert)  # as for any NNX model: Orbax cannot restore an `nnx.List` itself
        return params, optax.chain(pcgrad(jax.random.key(seed)), optax.adam(0.01)).init(params)

    @jax.jit
    def step(model, state):
        losses = [lambda m, sign: sign * m.embeddings.norm.bias[...].sum()] * 2
        grads = stacked_value_and_grad(losses)(model, [1.0, -2.0])[1]
        updates, state = optax.chain(pcgrad(KEY), optax.adam(0.01)).update(grads, state)
        return optax.apply_updates(model, updates), state

    saved = step(*start(7))
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "state", saved)
        checkpointer.wait_until_finished()
        restored = checkpointer.restore(tmp_path / "state", start(8))
    jax.tree.map(np.testing.assert_array_equal, step(*restored), step(*saved))


def test_copies_share_one_compilation(bert, tiny_bert):
    traces = []
    run = jax.jit(lambda model: traces.append(1) or model.embed(IDS))
    for model in (bert, Bert.from_pretrained(tiny_bert), pickle.loads(pickle.dumps(bert))):
        np.testing.assert_array_equal(run(model), run(bert))
    assert len(traces) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda bert: bert(np.ones((1, 129), int)), r"\(1, 129\).*from 1 to 128"),
        (lambda bert: bert([[1, 500]]), "holds 500.*0 to 118"),
        (lambda bert: bert([[-1]]), "holds -1"),
        (lambda bert: bert(["a text"]), "BertTokenizer"),
        (lambda bert: bert({"input_ids": IDS}), "not integers"),
        (lambda bert: bert(IDS, MASK[0]), r"attention_mask.*\(9,\).*\(3, 9\)"),
        (lambda bert: bert(IDS, MASK, 2 * TYPES), "token_type_ids` holds 2"),
        (lambda bert: bert(IDS, key=0), r"jax.random.key\(0\)"),
        (lambda bert: bert.embed(IDS, pooling="sum"), "'mean'"),
        (lambda bert: Bert(bert.config, rngs=nnx.Rngs(0), dtype="int8"), "'bfloat16'"),
        (lambda bert: BertConfig(hidden_size=100), "multiple"),
    ],
)
def test_misuse_is_named(bert, call, message):
    with pytest.raises(DvcosError, match=message):
        call(bert)
