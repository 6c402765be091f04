"""Ours beside transformers and sentence-transformers. `make parity` runs these."""

import jax
import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from dvcos_jax import DvcosWarning
from dvcos_jax.bert import Bert, BertTokenizer, SentenceEncoder
from dvcos_jax.bert.weights import as_tensors
from dvcos_jax.multitask import Task, train

jax.config.update("jax_default_matmul_precision", "highest")
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = [
    "A man is playing the guitar.",
    "",
    "  Crème BRÛLÉE, naïve Zoë; 東京タワー и Москва 😀\tdon't [MASK] co-operate!\x85 ",
    "Unbelievably, antidisestablishmentarianism outlasted " + "x" * 120,
    "It rained. " * 30,
]
LONG = "The committee met again, and agreed on nothing. " * 80


def assert_close(ours, theirs, tolerance=1e-4):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)


def assert_same_outputs(ours, theirs, tokens):
    found = jax.jit(lambda bert: bert(*tokens, output_hidden_states=True))(ours)
    with torch.no_grad():
        truth = theirs(*(torch.tensor(x).long() for x in tokens), output_hidden_states=True)
    real = tokens.attention_mask == 1
    for our_layer, their_layer in zip(found.hidden_states, truth.hidden_states, strict=True):
        assert_close(np.asarray(our_layer)[real], their_layer.numpy()[real])
    assert_close(found.pooler_output, truth.pooler_output.numpy())


def assert_same_tokens(ours, theirs, *inputs):
    with pytest.warns(DvcosWarning, match="were cut"):
        tokens = ours(*inputs)
    truth = theirs(*inputs, padding="max_length", truncation=True, max_length=ours.max_length)
    for name, array in tokens._asdict().items():
        np.testing.assert_array_equal(array, truth[name], name)


@pytest.mark.parametrize("name", ["bert-base-uncased", "google-bert/bert-base-cased", MINILM])
def test_every_layer_and_the_pooler_on_padded_texts_and_pairs(name):
    ours, theirs = Bert.from_pretrained(name), transformers.BertModel.from_pretrained(name)
    tokenizer = BertTokenizer.from_pretrained(name)
    assert_same_outputs(ours, theirs, tokenizer(TEXTS))
    assert_same_outputs(ours, theirs, tokenizer(TEXTS, TEXTS[1:] + TEXTS[:1]))


# The last has only a vocab.txt.
@pytest.mark.parametrize("name", [MINILM, "google-bert/bert-base-cased", "dslim/bert-base-NER"])
@pytest.mark.parametrize("max_length", [None, 20])
def test_tokens_as_loaded_and_as_exported(name, max_length, tmp_path):
    ours = BertTokenizer.from_pretrained(name, max_length=max_length)
    ours.save_pretrained(tmp_path)
    texts = [*TEXTS, LONG]
    for source in (name, tmp_path):
        theirs = transformers.AutoTokenizer.from_pretrained(source)
        assert_same_tokens(ours, theirs, texts)
        assert_same_tokens(ours, theirs, texts * 2, texts[::-1] + texts)


@pytest.mark.parametrize("activation", ["gelu", "gelu_new", "relu"])
def test_a_tiny_models_gradients_and_its_export(activation, tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 24, "num_hidden_layers": 3, "num_attention_heads": 4, "vocab_size": 50}
    config = transformers.BertConfig(**sizes, intermediate_size=40, hidden_act=activation)
    theirs = transformers.BertModel(config).eval()
    for parameter in theirs.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    theirs.save_pretrained(tmp_path / "theirs", max_shard_size="40KB")
    ours = Bert.from_pretrained(tmp_path / "theirs")

    rng = np.random.default_rng(0)
    mask = np.int64(np.arange(11) < np.array([[11], [6], [2]]))
    tokens = rng.integers(1, 50, mask.shape) * mask, mask, rng.integers(0, 2, mask.shape)
    weights = np.float32(rng.normal(size=(3, 11, 24)) * mask[..., None])

    def loss(output, weights):
        return (output.last_hidden_state * weights).sum() + (output.pooler_output**2).sum()

    loss(theirs(*map(torch.tensor, tokens)), torch.tensor(weights)).backward()
    grads = as_tensors(jax.jit(jax.grad(lambda bert: loss(bert(*tokens), weights)))(ours))
    assert set(grads) == set(dict(theirs.named_parameters()))
    for name, parameter in theirs.named_parameters():
        assert_close(grads[name], parameter.grad.numpy())

    ours.save_pretrained(tmp_path / "ours")
    back, faults = transformers.AutoModel.from_pretrained(
        tmp_path / "ours", output_loading_info=True
    )
    assert not any(faults.values())
    inputs = list(map(torch.tensor, tokens))
    assert torch.equal(back(*inputs).pooler_output, theirs(*inputs).pooler_output)


def assert_same_vectors(name, prompt=None):
    """Ours has the peer's limit, and cuts there as the peer does once that limit is stated."""
    theirs, encoder = SentenceTransformer(str(name), device="cpu"), SentenceEncoder(name)
    limit = encoder.text_encoder().tokenizer.max_length
    with pytest.warns(DvcosWarning, match="were cut"):
        ours = encoder.set_params(max_length=limit).encode([*TEXTS, LONG])
    assert_close(ours, theirs.encode([*TEXTS, LONG], prompt=prompt))


@pytest.mark.parametrize(("name", "prompt"), [(MINILM, None), ("intfloat/e5-small-v2", "query: ")])
def test_sentence_vectors_as_loaded_and_as_exported(name, prompt, tmp_path):
    """E5's model card asks for the prompt. Its export states it, so the peer needs no telling."""
    assert_same_vectors(name, prompt)
    Bert.from_pretrained(name).save_pretrained(tmp_path)
    BertTokenizer.from_pretrained(name).save_pretrained(tmp_path)
    assert_same_vectors(tmp_path)


def test_sentence_vectors_of_a_newly_saved_pipeline(tmp_path):
    poolings = ("mean_sqrt_len_tokens", "cls", "max")
    steps = [
        modules.Transformer(MINILM, max_seq_length=40),
        modules.Pooling(384, poolings),
        modules.Dense(3 * 384, 32),
        modules.Normalize(),
    ]
    options = {"prompts": {"q": "query: "}, "default_prompt_name": "q", "truncate_dim": 20}
    SentenceTransformer(modules=steps, **options).save(str(tmp_path), create_model_card=False)
    assert_same_vectors(tmp_path)


@pytest.mark.parametrize("pooling", ["max", "pooler"])
def test_an_exported_multitask_encoder_keeps_its_pooling(tmp_path, pooling):
    examples = ["a good film", "a bad film"], [1, 0]
    task = Task("mood", "classification", examples, examples)
    model = train([task], encoder=MINILM, pooling=pooling, frozen=True, steps=1)
    model.bert.save_pretrained(tmp_path)
    model.tokenizer.save_pretrained(tmp_path)
    theirs = SentenceTransformer(str(tmp_path)).encode(examples[0])
    np.testing.assert_allclose(model.embed(examples[0]), theirs, atol=1e-4)
