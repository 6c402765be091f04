"""A toy architecture needs only its record and its line in the table."""

import json
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from dvcos_jax import DvcosError, load
from dvcos_jax.bert import Bert, BertConfig, BertTokenizer, SentenceEncoder
from dvcos_jax.bert.architectures import ARCHITECTURES, BERT
from dvcos_jax.multitask import Task, train

KEYS = {"hidden_size": "dim", "num_hidden_layers": "depth", "max_position_embeddings": "places"}
TOY = replace(
    BERT,
    model_class="ToyModel",
    config_keys={**BERT.config_keys, **KEYS},
    weight_prefix="toy.",
    layer_prefix="blocks.{}.",
    module_names={**BERT.module_names, "attention.query": "q", "embeddings.positions": "places"},
    special_tokens={role: f"<{role}>" for role in BERT.special_tokens},
    has_segments=False,
    positions_skip_padding=True,
)
TEXTS = ["cats a b", "dogs c"]


@pytest.fixture
def toy(copy, monkeypatch):
    """The tiny BERT as a toy's checkpoint, which gives single texts the same vectors."""
    monkeypatch.setitem(ARCHITECTURES, "toy", TOY)
    config = json.loads((copy / "config.json").read_text())
    config = {KEYS.get(key, key): value for key, value in config.items()}
    config |= {"model_type": "toy", "places": 130, "pad_token_id": 1}
    (copy / "config.json").write_text(json.dumps(config))

    tensors = load_file(copy / "model.safetensors")
    positions = tensors.pop("embeddings.position_embeddings.weight")
    positions += tensors.pop("embeddings.token_type_embeddings.weight")[0]
    tensors["places.weight"] = np.pad(positions, ((2, 0), (0, 0)))

    def renamed(name):
        return "toy." + name.replace("encoder.layer", "blocks").replace("attention.self.query", "q")

    save_file({renamed(name): x for name, x in tensors.items()}, copy / "model.safetensors")
    words = (copy / "vocab.txt").read_text()
    for role, token in BERT.special_tokens.items():
        words = words.replace(token, TOY.special_tokens[role])
    (copy / "vocab.txt").write_text(words)
    return copy


def vectors(folder):
    return SentenceEncoder(folder, pooling="mean").encode(TEXTS)


@pytest.mark.slow
def test_a_new_architecture_loads(toy, tiny_bert):
    np.testing.assert_allclose(vectors(toy), vectors(tiny_bert), atol=1e-5)
    assert BertTokenizer.from_pretrained(toy).max_length == 128
    with pytest.raises(DvcosError, match="from 1 to 128"):
        Bert.from_pretrained(toy)(np.ones(129, np.int32))


def test_a_new_architecture_is_exported_in_its_own_names(toy, tmp_path):
    out = tmp_path / "out"
    Bert.from_pretrained(toy).save_pretrained(out)
    BertTokenizer.from_pretrained(toy).save_pretrained(out)
    config = json.loads((out / "config.json").read_text())
    assert (config["architectures"], config["dim"]) == (["ToyModel"], 16)
    assert "blocks.1.q.weight" in load_file(out / "model.safetensors")
    assert json.loads((out / "tokenizer_config.json").read_text())["cls_token"] == "<cls_token>"
    np.testing.assert_array_equal(vectors(out), vectors(toy))


@pytest.mark.slow
def test_a_multitask_model_keeps_its_architecture(toy, tmp_path):
    examples = TEXTS, [0, 1]
    task = Task("pet", "classification", examples, examples)
    train([task], encoder=toy, frozen=True, steps=1).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.bert.config.model_type == "toy"
    np.testing.assert_allclose(model.embed(TEXTS), vectors(toy), atol=1e-5)


def test_an_unknown_model_type_is_refused():
    with pytest.raises(DvcosError, match="model_type"):
        BertConfig(model_type="toy")
