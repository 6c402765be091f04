import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union

from dvcos_jax import DocVectorizer, DvcosError, DvcosWarning
from dvcos_jax.bert import Bert, BertTokenizer, SentenceEncoder

TEXTS = ["cats", "", "a b c d e f g h i j", "dogs cats", "w1 w2 w3 w4"]


@pytest.fixture(scope="module")
def states(tiny_bert):
    """Each text's hidden states, worked out alone."""
    bert, tokenizer = Bert.from_pretrained(tiny_bert), BertTokenizer.from_pretrained(tiny_bert)
    return lambda texts: [np.asarray(bert(tokenizer.encode([t]).ids)[0]) for t in texts]


@pytest.fixture
def modules(edit):
    def write(pooling, *more):
        kinds = ["Transformer", "Pooling", *more]
        paths = ["", *(f"{i}_{kind}" for i, kind in enumerate(kinds) if i)]
        pairs = zip(kinds, paths, strict=True)
        edit("modules.json", [{"type": f"models.{kind}", "path": path} for kind, path in pairs])
        edit("1_Pooling/config.json", pooling)

    return write


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@pytest.mark.slow
def test_results_come_in_the_inputs_order_whatever_the_batches(tiny_bert, states):
    with pytest.warns(DvcosWarning, match="states no pooling"):
        encoder = SentenceEncoder.from_pretrained(tiny_bert, batch_tokens=24)
    truth = [rows.mean(axis=0) for rows in states(TEXTS)]
    np.testing.assert_allclose(encoder.encode(iter(TEXTS)), truth, atol=1e-5)
    assert (encoder.encode([]).shape, encoder.encode([]).dtype) == ((0, 16), np.float32)


@pytest.mark.parametrize("pooling", [{"pooling_mode_cls_token": True}, {"pooling_mode": "cls"}])
@pytest.mark.slow
def test_the_checkpoints_own_settings_apply_unless_overridden(copy, edit, modules, states, pooling):
    modules(pooling, "Normalize")
    edit("sentence_bert_config.json", {"max_seq_length": 6})
    encoder = SentenceEncoder.from_pretrained(copy)
    assert encoder.text_encoder().sequences(TEXTS).lengths.max() == 6  # in windows
    with pytest.warns(DvcosWarning, match="2 of 5 texts were cut to 6"):
        vectors = encoder.set_params(max_length=6).encode(TEXTS)
    cut = states(["cats", "", "a b c d", "dogs cats", "w1 w2"])
    np.testing.assert_allclose(vectors, unit(np.array([rows[0] for rows in cut])), atol=1e-5)
    vectors = encoder.set_params(pooling="max", normalize=False, max_length=12).encode(TEXTS)
    np.testing.assert_allclose(vectors, [rows.max(axis=0) for rows in states(TEXTS)], atol=1e-5)


@pytest.mark.slow
def test_a_prompt_two_poolings_and_a_dense_layer(copy, edit, modules, states):
    modules(
        {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}, "Dense", "Normalize"
    )
    edit("config_sentence_transformers.json", {"prompts": {"q": "q "}, "default_prompt_name": "q"})
    edit("2_Dense/config.json", {"activation_function": "torch.nn.modules.activation.Tanh"})
    weight = np.float32(np.random.default_rng(0).normal(0, 0.2, (3, 32)))
    tensors = {"linear.weight": weight, "linear.bias": np.ones(3, np.float32)}
    save_file(tensors, copy / "2_Dense/model.safetensors")
    pooled = np.array([[*rows[0], *rows.mean(0)] for rows in states(f"q {t}" for t in TEXTS)])
    vectors = SentenceEncoder(copy).encode(TEXTS)
    np.testing.assert_allclose(vectors, unit(np.tanh(pooled @ weight.T + 1)), atol=1e-5)


@pytest.mark.parametrize(
    ("pooling", "more", "named"), [("lasttoken", [], "lasttoken"), ("mean", ["LSTM"], "LSTM")]
)
def test_a_step_that_is_not_built_is_never_skipped(copy, modules, pooling, more, named):
    modules({"pooling_mode": pooling}, *more)
    with pytest.raises(DvcosError, match=named):
        SentenceEncoder.from_pretrained(copy)


def test_a_tokenizer_with_more_words_than_the_model(copy, edit):
    edit("added_tokens.json", {"birds": 119})
    with pytest.raises(DvcosError, match="gives the id 119"):
        SentenceEncoder(copy, pooling="mean").encode(["birds"])


@pytest.mark.slow
def test_in_a_union_with_document_vectors_and_pickled_whole(copy, topics):
    train, test = topics(60), topics(20, 1)
    union = make_union(
        DocVectorizer(dimensions=8, epochs=12), SentenceEncoder(copy, pooling="mean")
    )
    model = clone(make_pipeline(union, LogisticRegression())).set_output(transform="pandas")
    model.fit(pd.Series(train.texts), train.labels)
    shutil.rmtree(copy)
    model = pickle.loads(pickle.dumps(model))
    assert model[0].transform(test.texts).columns[-1] == "sentenceencoder__sentenceencoder15"
    assert model.score(test.texts, test.labels) >= 0.9


def test_a_dense_layer_in_another_format_is_named(copy, edit, modules):
    modules({}, "Dense")
    edit("2_Dense/config.json", {})
    (copy / "2_Dense/pytorch_model.bin").write_bytes(b"weights")
    with pytest.raises(
        DvcosError, match=r"no 2_Dense/model.safetensors.*pytorch_model.bin.*convert"
    ):
        SentenceEncoder(copy).fit()
