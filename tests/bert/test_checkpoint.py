import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from dvcos_jax import DvcosError, DvcosWarning
from dvcos_jax.bert import Bert

QUERY = "encoder.layer.1.attention.self.query.weight"


@pytest.fixture
def tensors(tiny_bert):
    return load_file(tiny_bert / "model.safetensors")


@pytest.fixture
def load(copy):
    def with_tensors(tensors, **options):
        save_file(tensors, copy / "model.safetensors")
        return Bert.from_pretrained(copy, **options)

    return with_tensors


def assert_same(bert, folder):
    jax.tree.map(np.testing.assert_array_equal, bert, Bert.from_pretrained(folder))


def test_an_export_has_the_same_tensors_and_the_usual_permissions(tiny_bert, tensors, tmp_path):
    Bert.from_pretrained(tiny_bert).save_pretrained(out := tmp_path / "a" / "b")
    np.testing.assert_equal(load_file(out / "model.safetensors"), tensors)
    assert (out / "model.safetensors").stat().st_mode == (out / "config.json").stat().st_mode


def test_old_names_and_pretraining_heads(load, tensors, tiny_bert):
    def old(name):
        return f"bert.{name}".replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")

    more = {"cls.predictions.bias": np.zeros(3), "bert.embeddings.position_ids": np.arange(4)}
    assert_same(load({old(name): array for name, array in tensors.items()} | more), tiny_bert)


def test_shards(copy, edit, tensors, tiny_bert):
    (copy / "model.safetensors").unlink()
    places = {name: f"model-{i % 2}.safetensors" for i, name in enumerate(tensors)}
    for file in set(places.values()):
        save_file({k: v for k, v in tensors.items() if places[k] == file}, copy / file)
    edit("model.safetensors.index.json", {"weight_map": places})
    assert_same(Bert.from_pretrained(copy), tiny_bert)
    (copy / "model-1.safetensors").unlink()
    with pytest.raises(DvcosError, match=r"model-1\.safetensors"):
        Bert.from_pretrained(copy)


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
def test_sixteen_bit_weights_load_as_float32(load, tensors, dtype):
    bert = load({name: array.astype(dtype) for name, array in tensors.items()})
    kernel = bert.layers[1].attention.query.kernel[...]
    np.testing.assert_array_equal(kernel, np.float32(tensors[QUERY].astype(dtype)).T, strict=True)


def test_no_pooler_is_never_a_random_one(load, tensors):
    bert = load({name: array for name, array in tensors.items() if "pooler" not in name})
    assert bert([1, 2]).pooler_output is None
    with pytest.raises(DvcosError, match="no pooler"):
        bert.embed([1, 2], pooling="pooler")


def test_every_fault_of_the_weights_is_named_at_once(load, tensors):
    tensors["renamed"] = tensors.pop(QUERY)
    tensors["pooler.dense.bias"] = np.zeros(3, np.float32)
    tensors["embeddings.LayerNorm.bias"] = np.full(16, np.nan, np.float32)
    tensors["embeddings.LayerNorm.weight"] = np.ones(16, np.int8)
    faults = (
        rf"Missing: '{QUERY}'.*Unknown.*'renamed'.*\(3,\) for \(16,\).*Norm.bias'.*Norm.weight'"
    )
    with pytest.raises(DvcosError, match=faults):
        load(tensors)


def test_extra_weights_are_skipped_aloud_or_on_request(load, tensors, tiny_bert):
    with pytest.warns(DvcosWarning, match=r"classifier\.bias"):
        load(tensors | {"classifier.bias": np.zeros(2)})
    assert_same(load(tensors | {"mine.bias": np.zeros(2)}, ignore=["mine."]), tiny_bert)
    with pytest.raises(DvcosError, match="Unknown"):
        load(tensors | {f"bert.{QUERY}": tensors[QUERY]})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "deberta"}, "another architecture.*'deberta'.*'roberta' or 'xlm-roberta'"),
        ({"position_embedding_type": "relative_key"}, "relative_key"),
        ({"is_decoder": True}, "is_decoder"),
        ({"hidden_act": "geglu"}, "config.json.*hidden_act.*geglu"),
        ({"hidden_size": "16"}, "config.json.*hidden_size"),
        ({"num_hidden_layers": 1}, r"Unknown.*layer\.1"),
        ([], "Cannot read config.json"),
    ],
)
def test_another_architecture_is_refused(copy, edit, change, message):
    edit("config.json", change)
    with pytest.raises(DvcosError, match=message):
        Bert.from_pretrained(copy)


@pytest.mark.parametrize("file", ["config.json", "model.safetensors"])
def test_a_cut_or_missing_file_is_named(copy, file):
    (copy / file).write_bytes((copy / file).read_bytes()[:-9])
    with pytest.raises(DvcosError, match=f"Cannot read {file}"):
        Bert.from_pretrained(copy)
    with pytest.raises(DvcosError, match="not a folder"):
        Bert.from_pretrained(str(copy / file))
    (copy / file).unlink()
    with pytest.raises(DvcosError, match=f"has no {file}"):
        Bert.from_pretrained(copy)


@pytest.mark.parametrize(
    ("name", "message"),
    [("nobody/nothing", "cannot be downloaded.*network"), ("./no/such", "neither a folder nor")],
)
def test_a_name_that_cannot_be_fetched(name, message):
    with pytest.raises(DvcosError, match=message):
        Bert.from_pretrained(name)


def test_an_export_leaves_other_peoples_config_alone(tiny_bert, tmp_path):
    (tmp_path / "config.json").write_text('{"port": 80}')
    with pytest.raises(DvcosError, match="not be replaced"):
        Bert.from_pretrained(tiny_bert).save_pretrained(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["config.json"]


def test_a_cached_name_loads_offline_and_without_torch(copy, tmp_path):
    cached, commit = tmp_path / "hub" / "models--me--tiny", "a" * 40
    (cached / "refs").mkdir(parents=True)
    (cached / "refs" / "main").write_text(commit)
    copy.rename((cached / "snapshots").mkdir() or cached / "snapshots" / commit)
    code = (
        "import sys; from dvcos_jax.bert import Bert; Bert.from_pretrained('me/tiny');"
        "assert not {'torch', 'transformers', 'numba'} & set(sys.modules)"
    )
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path / "hub")}
    subprocess.run([sys.executable, "-c", code], check=True, env=environment)


def test_a_mirror_that_cannot_list_its_branch_gives_the_commit_of_its_config(
    tiny_bert, monkeypatch
):
    def snapshot(name, revision, **_):
        return tiny_bert if revision == tiny_bert.name else tiny_bert / "incomplete"

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot)
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", lambda _: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda _, file, **__: tiny_bert / file)
    assert Bert.from_pretrained("me/tiny").config.num_hidden_layers == 2


def test_weights_that_are_not_cached_offline_are_not_blamed_on_their_format(copy, monkeypatch):
    (copy / "model.safetensors").unlink()
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: copy)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(DvcosError, match="HF_HUB_OFFLINE is set"):
        Bert.from_pretrained("me/tiny")


def test_weights_that_are_not_cached_are_not_tried_again_without_a_network(copy, monkeypatch):
    def unreachable(_):
        raise ConnectionError("No route to host")

    def snapshot(name, allow_patterns, **_):
        assert "model.safetensors" not in allow_patterns
        return copy

    (copy / "model.safetensors").unlink()
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", unreachable)
    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot)
    with pytest.raises(DvcosError, match=r"^The weights of me/tiny are not cached.*No route"):
        Bert.from_pretrained("me/tiny")
