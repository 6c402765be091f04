"""DistilBERT, MPNet, RoBERTa and XLM-RoBERTa, each beside a plain NumPy model of it.

The tiny checkpoints are written here in transformers' names, with no help from the records.
"""

import json
import math
import pickle
import shutil
import string
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pytest
from flax import nnx
from safetensors.numpy import load_file, save_file
from scipy import special

from dvcos_jax import DvcosError, DvcosWarning, load
from dvcos_jax.bert import Bert, BertConfig, BertTokenizer, SentenceEncoder, checkpoint
from dvcos_jax.bert.architectures import ARCHITECTURES, BERT
from dvcos_jax.bert.encoder import bert_from_stored, bert_to_stored
from dvcos_jax.bert.inputs import first_fit, pack
from dvcos_jax.bert.layers import distance_buckets
from dvcos_jax.cli.main import main
from dvcos_jax.data.seen import Seen
from dvcos_jax.multitask import Task, train

LONGEST, WIDTH, HEADS = 24, 8, 2
PIECES = ["cats", "dogs", *string.ascii_lowercase]
BERTS_WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *PIECES]
ROBERTAS_WORDS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *PIECES]
MPNETS_WORDS = ["<s>", "<pad>", "</s>", "[UNK]", "<mask>", *PIECES]
# A padding token within a text moves the positions of RoBERTa and MPNet.
TEXTS = ["cats a <pad> b c d e f g h i j k l", "dogs <pad> c", "", "dogs c"]


class Family(NamedTuple):
    config: dict
    words: list[str]
    prefix: str
    layer: str
    # The query, key, value and output, their norm, the two dense layers and theirs.
    modules: str
    tables: dict[str, tuple[int, int]]
    pretraining_head: str


SIZES = {
    "hidden_size": WIDTH,
    "num_hidden_layers": 1,
    "num_attention_heads": HEADS,
    "intermediate_size": WIDTH,
    "max_position_embeddings": LONGEST + 2,
    "layer_norm_eps": 1e-5,
}
ROBERTA = Family(
    SIZES | {"model_type": "roberta", "type_vocab_size": 1},
    ROBERTAS_WORDS,
    "roberta.",
    "encoder.layer.0.",
    "attention.self.query attention.self.key attention.self.value attention.output.dense "
    "attention.output.LayerNorm intermediate.dense output.dense output.LayerNorm",
    {"embeddings.token_type_embeddings": (1, WIDTH)},
    "lm_head.bias",
)
FAMILIES = {
    "distilbert": Family(
        {"model_type": "distilbert", "dim": WIDTH, "n_layers": 1, "n_heads": HEADS}
        | {"hidden_dim": WIDTH, "max_position_embeddings": LONGEST},
        BERTS_WORDS,
        "distilbert.",
        "transformer.layer.0.",
        "attention.q_lin attention.k_lin attention.v_lin attention.out_lin sa_layer_norm "
        "ffn.lin1 ffn.lin2 output_layer_norm",
        {},
        "vocab_projector.bias",
    ),
    "mpnet": Family(
        SIZES | {"model_type": "mpnet"},
        MPNETS_WORDS,
        "mpnet.",
        "encoder.layer.0.",
        "attention.attn.q attention.attn.k attention.attn.v attention.attn.o attention.LayerNorm "
        "intermediate.dense output.dense output.LayerNorm",
        {"encoder.relative_attention_bias": (32, HEADS)},
        "lm_head.bias",
    ),
    "roberta": ROBERTA,
    "xlm-roberta": ROBERTA._replace(config=ROBERTA.config | {"model_type": "xlm-roberta"}),
}
# XLM-RoBERTa computes what RoBERTa does.
each_computation = pytest.mark.parametrize("name", ["distilbert", "mpnet", "roberta"])
each_family = pytest.mark.parametrize("name", FAMILIES)


def random_weights(family):
    shapes = {
        "embeddings.word_embeddings": (len(family.words), WIDTH),
        "embeddings.position_embeddings": (family.config["max_position_embeddings"], WIDTH),
        **family.tables,
    }
    shapes = {f"{module}.weight": shape for module, shape in shapes.items()}
    for module in ["embeddings.LayerNorm", *(family.layer + m for m in family.modules.split())]:
        shapes[f"{module}.weight"] = (WIDTH,) if "norm" in module.lower() else (WIDTH, WIDTH)
        shapes[f"{module}.bias"] = (WIDTH,)
    rng = np.random.default_rng(0)
    return {name: np.float32(rng.normal(0, 0.5, shape)) for name, shape in shapes.items()}


def robertas_tokenizer():
    """Returns a tokenizer.json of whole words, with RoBERTa's special tokens."""
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    specials = enumerate(ROBERTAS_WORDS[:5])
    ends = {"cls": ["<s>", 0], "sep": ["</s>", 2], "trim_offsets": True, "add_prefix_space": False}
    pieces = {"unk_token": "<unk>", "continuing_subword_prefix": "##"}
    vocabulary = {word: number for number, word in enumerate(ROBERTAS_WORDS)}
    return {
        "version": "1.0",
        "added_tokens": [{"id": i, "content": t, "special": True, **flags} for i, t in specials],
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "RobertaProcessing", **ends},
        "model": {"type": "WordPiece", "vocab": vocabulary, "max_input_chars_per_word": 9} | pieces,
    }


def update(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def folder(name, tmp_path):
    """A family's checkpoint as pretraining leaves it: with a prefix and a head, and no pooler."""
    family = FAMILIES[name]
    (folder := tmp_path / name).mkdir()
    config = family.config | {"vocab_size": len(family.words)}
    (folder / "config.json").write_text(json.dumps(config))
    tensors = {family.prefix + key: array for key, array in random_weights(family).items()}
    save_file(tensors | {family.pretraining_head: np.zeros(3)}, folder / "model.safetensors")
    if family.words == ROBERTAS_WORDS:
        (folder / "tokenizer.json").write_text(json.dumps(robertas_tokenizer()))
    else:
        (folder / "vocab.txt").write_text("\n".join(family.words))
    return folder


def bucket(query, key):
    """T5's rule, for 32 buckets and distances up to 128."""
    distance = abs(key - query)
    if distance >= 8:
        distance = min(8 + int(8 * math.log2(distance / 8) / math.log2(128 / 8)), 15)
    return distance + 16 * (key > query)


def true_states(name, ids, weights=None):
    """Returns the last hidden states of one unpadded sequence, a head at a time, in float64."""
    family = FAMILIES[name]
    weights = {key: np.float64(x) for key, x in (weights or random_weights(family)).items()}
    query, key, value, output, first_norm, expand, contract, last_norm = (
        family.layer + module for module in family.modules.split()
    )

    def dense(module, x):
        return x @ weights[f"{module}.weight"].T + weights[f"{module}.bias"]

    def norm(module, x):
        variance = x.var(-1, keepdims=True) + family.config.get("layer_norm_eps", 1e-12)
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(variance)
        return x * weights[f"{module}.weight"] + weights[f"{module}.bias"]

    ids, places = np.asarray(ids), range(len(ids))
    rows = list(places) if name == "distilbert" else np.cumsum(ids != 1) * (ids != 1) + 1
    x = weights["embeddings.word_embeddings.weight"][ids]
    x = x + weights["embeddings.position_embeddings.weight"][rows]
    x = norm("embeddings.LayerNorm", x + weights.get("embeddings.token_type_embeddings.weight", 0))

    table = weights.get("encoder.relative_attention_bias.weight", np.zeros((32, HEADS)))
    buckets = np.array([[bucket(i, j) for j in places] for i in places])
    parts = (np.split(dense(module, x), HEADS, axis=1) for module in (query, key, value))
    mixed = [
        special.softmax(q @ k.T / (WIDTH / HEADS) ** 0.5 + scores[buckets], axis=1) @ v
        for q, k, v, scores in zip(*parts, table.T, strict=True)
    ]
    x = norm(first_norm, x + dense(output, np.hstack(mixed)))
    wide = dense(expand, x)
    return norm(last_norm, x + dense(contract, wide * special.ndtr(wide)))


def true_vectors(name, sequences, weights=None):
    each = np.split(sequences.ids, sequences.offsets[1:-1])
    return np.array([true_states(name, ids, weights).mean(axis=0) for ids in each])


def packed_rows(sequences, width):
    starts = np.array(first_fit(sequences.lengths.tolist(), width))
    assert (starts % width).any()
    return pack(sequences, np.arange(len(starts)), starts, (starts.max() // width + 1, width))


@each_computation
def test_padded_and_packed_pairs_get_the_true_vectors(name, folder):
    sequences = BertTokenizer.from_pretrained(folder).encode(TEXTS, ["a", "", "b c", "cats"])

    @jax.jit
    def both(bert, tokens, packed):
        return bert.embed(*tokens), bert.embed_packed(packed, "mean", None)

    for found in both(Bert.from_pretrained(folder), sequences.pad(), packed_rows(sequences, 24)):
        np.testing.assert_allclose(found, true_vectors(name, sequences), atol=1e-5)


def test_distances_fall_in_t5s_buckets():
    truth = [[bucket(query, key) for key in range(200)] for query in range(200)]
    np.testing.assert_array_equal(distance_buckets(200), truth)


@each_family
def test_a_pair_has_the_familys_special_tokens_and_no_segments(name, folder):
    tokens = BertTokenizer.from_pretrained(folder)(["cats ?"], ["a"])
    found = " ".join(FAMILIES[name].words[i] for i in tokens.input_ids[0])
    truth = {
        "distilbert": "[CLS] cats [UNK] [SEP] a [SEP] [PAD] [PAD]",
        "mpnet": "<s> cats [UNK] </s> </s> a </s> <pad>",
    }
    assert found == truth.get(name, "<s> cats <unk> </s> </s> a </s> <pad>")
    assert not tokens.token_type_ids.any()


@pytest.mark.parametrize("name", ["roberta"])
def test_berts_tokenizer_gives_no_second_segment_to_an_encoder_with_one(folder):
    ends = {"type": "BertProcessing", "cls": ["<s>", 0], "sep": ["</s>", 2]}
    update(folder / "tokenizer.json", post_processor=ends)
    tokens = BertTokenizer.from_pretrained(folder)(["cats"], ["dogs"])
    assert tokens.input_ids.tolist() == [[0, 5, 2, 6, 2, 1, 1, 1]]
    assert not tokens.token_type_ids.any()


@each_family
def test_the_length_limit_leaves_out_the_positions_of_padding(folder):
    assert BertTokenizer.from_pretrained(folder).max_length == LONGEST
    with pytest.raises(DvcosError, match=f"from 5 to {LONGEST}"):
        BertTokenizer.from_pretrained(folder, max_length=LONGEST + 1)
    with pytest.raises(DvcosError, match=f"from 1 to {LONGEST}"):
        Bert.from_pretrained(folder)(np.zeros(LONGEST + 1, np.int32))


@each_family
def test_a_tasks_head_is_left_out_and_the_rest_is_exported_and_stored(name, folder, tmp_path):
    head = "pre_classifier.bias" if name == "distilbert" else "classifier.out_proj.bias"
    file = folder / "model.safetensors"
    save_file(load_file(file) | {head: np.zeros(2)}, file)
    with pytest.warns(DvcosWarning, match=head):
        bert = Bert.from_pretrained(folder)
    tokenizer = BertTokenizer.from_pretrained(folder)

    fields, arrays = bert_to_stored(bert, tokenizer, Seen())
    restored = bert_from_stored(json.loads(json.dumps(fields)), arrays, "model")
    for part in pickle.loads(pickle.dumps(restored)):
        part.save_pretrained(out := tmp_path / "out")
    np.testing.assert_equal(load_file(out / "model.safetensors"), random_weights(FAMILIES[name]))
    assert FAMILIES[name].config.items() <= json.loads((out / "config.json").read_text()).items()
    assert BertTokenizer.from_pretrained(out) == tokenizer
    exported = json.loads((out / "tokenizer_config.json").read_text())
    assert exported["model_input_names"] == ["input_ids", "attention_mask"]
    assert {exported["pad_token"], exported["unk_token"]} < set(FAMILIES[name].words[:4])


def test_distilbert_never_has_a_pooler():
    config = BertConfig(10, WIDTH, 1, HEADS, WIDTH, model_type="distilbert")
    assert nnx.eval_shape(lambda: Bert(config, rngs=nnx.Rngs(0))).pooler is None


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"model_type": "mpnet"}, "`pad_token_id` must be 1 for mpnet, not 0"),
        ({"model_type": "distilbert", "layer_norm_eps": 1e-5}, "`layer_norm_eps` must be 1e-12"),
        ({"model_type": "roberta", "pad_token_id": None}, "pad_token_id.*from 0 to 510"),
    ],
)
def test_a_config_that_transformers_would_compute_otherwise_is_refused(fields, message):
    with pytest.raises(DvcosError, match=message):
        replace(BertConfig(), **fields)


@pytest.mark.parametrize("name", ["mpnet"])
@pytest.mark.parametrize(
    "change", [{"model_type": "deberta"}, {"relative_attention_num_buckets": 64}]
)
def test_another_architecture_is_refused_before_its_weights_are_fetched(
    folder, change, monkeypatch
):
    update(folder / "config.json", **change)
    fetched = []
    monkeypatch.setattr(checkpoint, "_commit_of", lambda *_: None)
    monkeypatch.setattr(checkpoint, "_download", lambda *call: fetched.extend(call[2]) or folder)
    examples = ["cats", "dogs"], [0, 1]
    task = Task("pet", "classification", examples, examples)
    for opening in (
        Bert.from_pretrained,
        SentenceEncoder.from_pretrained,
        lambda name: train([task], encoder=name),
    ):
        with pytest.raises(DvcosError, match=r"^me/tiny has another architecture[^\n]*$"):
            opening("me/tiny")
    assert fetched
    assert not any("safetensors" in pattern for pattern in fetched)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["roberta"])
def test_padding_on_the_left_moves_no_position(name, folder):
    states = Bert.from_pretrained(folder)([1, 1, 0, 5, 2], [0, 0, 1, 1, 1]).last_hidden_state
    np.testing.assert_allclose(states[2:], true_states(name, [0, 5, 2]), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mpnet"])
def test_the_command_embeds_texts_of_the_longest_length(name, folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    texts = ["dogs c", " ".join(string.ascii_lowercase[: LONGEST - 2])]
    Path("texts.txt").write_text("\n".join(texts))
    main(["embed", name, "texts.txt", "--pooling", "mean", "--out", "vectors.npy"])
    truth = true_vectors(name, BertTokenizer.from_pretrained(folder).encode(texts))
    np.testing.assert_allclose(np.load("vectors.npy"), truth, atol=1e-5)


@pytest.mark.slow
@each_computation
def test_multitask_tunes_every_weight_on_pairs_and_saves_them(name, folder, toy_examples, tmp_path):
    examples = toy_examples(16)["pair_classification"]
    task = Task("same", "pair_classification", examples, examples)
    options = {"pairs": "joint", "remat": True, "dtype": "bfloat16", "weight_decay": 0}
    train([task], encoder=folder, steps=3, learning_rate=0.01, **options).save(tmp_path / "model")
    shutil.rmtree(folder)

    model = load(tmp_path / "model")
    model.bert.save_pretrained(tmp_path / "out")
    tuned = load_file(tmp_path / "out" / "model.safetensors")
    for key, initial in random_weights(FAMILIES[name]).items():
        # The keys' bias adds the same to all of a query's scores, so it has no gradient.
        if not key.endswith(("key.bias", "k.bias", "k_lin.bias")):
            assert np.abs(tuned[key] - initial).max() > 1e-3, key
    truth = true_vectors(name, model.tokenizer.encode(TEXTS), tuned)
    np.testing.assert_allclose(model.embed(TEXTS), truth, atol=1e-5)


# A toy architecture needs only its record and its line in the table.
TOY_KEYS = {"hidden_size": "dim", "num_hidden_layers": "depth", "max_position_embeddings": "places"}
TOY = replace(
    BERT,
    model_class="ToyModel",
    config_keys=TOY_KEYS,
    weight_prefix="toy.",
    layer_prefix="blocks.{}.",
    module_names={**BERT.module_names, "attention.query": "q", "embeddings.positions": "places"},
    special_tokens={role: f"<{role}>" for role in BERT.special_tokens},
    has_segments=False,
    positions_skip_padding=True,
)
TOY_TEXTS = ["cats a b", "dogs c"]


@pytest.fixture
def toy(copy, monkeypatch):
    """The tiny BERT as a toy's checkpoint, which gives single texts the same vectors."""
    monkeypatch.setitem(ARCHITECTURES, "toy", TOY)
    config = json.loads((copy / "config.json").read_text())
    config = {TOY_KEYS.get(key, key): value for key, value in config.items()}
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


def toy_vectors(folder):
    return SentenceEncoder(folder, pooling="mean").encode(TOY_TEXTS)


@pytest.mark.slow
def test_a_new_architecture_loads(toy, tiny_bert):
    np.testing.assert_allclose(toy_vectors(toy), toy_vectors(tiny_bert), atol=1e-5)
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
    np.testing.assert_array_equal(toy_vectors(out), toy_vectors(toy))


@pytest.mark.slow
def test_a_multitask_model_keeps_its_architecture(toy, tmp_path):
    examples = TOY_TEXTS, [0, 1]
    task = Task("pet", "classification", examples, examples)
    train([task], encoder=toy, frozen=True, steps=1).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.bert.config.model_type == "toy"
    np.testing.assert_allclose(model.embed(TOY_TEXTS), toy_vectors(toy), atol=1e-5)


def test_an_unknown_model_type_is_refused():
    with pytest.raises(DvcosError, match="model_type"):
        BertConfig(model_type="toy")
