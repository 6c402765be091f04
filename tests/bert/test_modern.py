"""ModernBERT beside a plain NumPy model of it. `parity/` holds it to transformers too."""

import json

import jax
import numpy as np
import pytest
from flax import nnx
from scipy import special

from dvcos_jax import DvcosError
from dvcos_jax.bert import Bert, BertConfig, Sequences
from dvcos_jax.bert.inputs import pack
from dvcos_jax.bert.weights import as_tensors

MODERN = {"model_type": "modernbert", "local_attention": 4, "global_attn_every_n_layers": 2}
CONFIG = BertConfig(20, 8, 3, 2, 6, 64, initializer_range=0.4, local_rope_theta=50.0, **MODERN)


@pytest.fixture(scope="module")
def bert():
    rng = np.random.default_rng(0)
    noisy = lambda p: p + np.float32(rng.normal(0, 0.1, p.shape))  # noqa: E731
    return jax.tree.map(noisy, Bert(CONFIG, rngs=nnx.Rngs(0)))


def true_states(tensors, ids):
    weights = {name.removesuffix(".weight"): np.float64(x) for name, x in tensors.items()}
    places = np.arange(len(ids))

    def norm(name, x):
        return (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True) * weights[name]

    x = norm("embeddings.norm", weights["embeddings.tok_embeddings"][ids])
    for number, (theta, reach) in enumerate([(160_000, 99), (50, 2), (160_000, 99)]):
        at = f"layers.{number}."
        qkv = (norm(at + "attn_norm", x) if number else x) @ weights[at + "attn.Wqkv"].T
        turns = np.exp(1j * np.outer(places, [1, theta**-0.5]))
        heads = []
        for q, k, v in qkv.reshape(-1, 3, 2, 4).transpose(2, 1, 0, 3):
            q, k = ((y[:, :2] + 1j * y[:, 2:]) * turns for y in (q, k))
            scores = np.where(abs(places[:, None] - places) > reach, -np.inf, (q @ k.conj().T).real)
            heads.append(special.softmax(scores / 2, axis=1) @ v)
        x = x + np.hstack(heads) @ weights[at + "attn.Wo"].T
        wide, gate = np.split(norm(at + "mlp_norm", x) @ weights[at + "mlp.Wi"].T, 2, axis=1)
        x = x + (wide * special.ndtr(wide) * gate) @ weights[at + "mlp.Wo"].T
    return norm("final_norm", x)


def test_padded_and_packed_rows_give_the_true_states(bert):
    ids, offsets = np.random.default_rng(0).integers(20, size=15), np.array([0, 6, 15])
    sequences = Sequences(ids, 0 * ids, offsets, np.zeros(2, bool), 64, 0)
    truth = np.vstack([true_states(as_tensors(bert), own) for own in np.split(ids, [6])])
    packed = pack(sequences, np.arange(2), offsets[:2], (1, 16))
    found = jax.jit(Bert.packed_states)(bert, packed, None)
    np.testing.assert_allclose(found[0, :15], truth, atol=1e-4)
    ids, mask, _ = sequences.pad()
    found = jax.jit(lambda b: b(inputs_embeds=b.word_vectors(ids), attention_mask=mask))(bert)
    np.testing.assert_allclose(found.last_hidden_state[mask == 1], truth, atol=1e-4)


def test_it_is_read_from_the_config_of_either_transformers(bert, tmp_path):
    bert.save_pretrained(tmp_path)
    assert Bert.from_pretrained(tmp_path).config == CONFIG
    stated = json.loads((tmp_path / "config.json").read_text())
    del stated["local_rope_theta"], stated["global_attn_every_n_layers"]
    full, sliding = "full_attention", "sliding_attention"
    stated |= {
        "layer_types": [full, sliding, full],
        "rope_parameters": {sliding: {"rope_theta": 50}},
    }
    (tmp_path / "config.json").write_text(json.dumps(stated))
    assert Bert.from_pretrained(tmp_path).config == CONFIG
    for change in (
        {"layer_types": [sliding, full, full]},
        {"rope_parameters": {full: {"rope_type": "yarn"}}},
        {"mlp_bias": True},
    ):
        (tmp_path / "config.json").write_text(json.dumps(stated | change))
        with pytest.raises(DvcosError, match="another architecture"):
            Bert.from_pretrained(tmp_path)


def test_ids_or_vectors_are_given_and_not_both(bert):
    for inputs in ({}, {"input_ids": [1], "inputs_embeds": np.zeros((1, 8))}):
        with pytest.raises(DvcosError, match="either `input_ids` or `inputs_embeds`"):
            bert(**inputs)
    with pytest.raises(DvcosError, match=r"must be \[batch, length, 8\]"):
        bert(inputs_embeds=np.zeros((1, 2, 7)))
