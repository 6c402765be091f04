"""The architectures other than BERT, beside transformers and sentence-transformers."""

import jax
import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer

from dvcos_jax import DvcosWarning
from dvcos_jax.bert import Bert, BertTokenizer, SentenceEncoder, Sequences
from dvcos_jax.bert.inputs import pack
from dvcos_jax.bert.weights import as_tensors

jax.config.update("jax_default_matmul_precision", "highest")
DISTILBERT = "distilbert/distilbert-base-uncased"
MODERNBERT = "answerdotai/ModernBERT-base"
GRANITE = "ibm-granite/granite-embedding-small-english-r2"  # a ModernBERT, stored in bfloat16
MPNET = "sentence-transformers/all-mpnet-base-v2"
ROBERTA = "FacebookAI/roberta-base"
XLM_ROBERTA = "FacebookAI/xlm-roberta-base"
# A BERT with XLM-RoBERTa's tokenizer.
MULTILINGUAL_MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
THAI = ["ร้านนี้อาหารอร่อยมาก แต่รอนานไปหน่อย", " น้ำดื่มฟรีไหมคะ 555\n", "พรุ่งนี้ฝนจะตกหรือเปล่า"]
TEXTS = [
    "A man is playing the guitar.",
    "",
    "  Crème BRÛLÉE, naïve Zoë; 東京タワー и Москва 😀\tdon't <mask> <pad> co-operate!\x85 ",
    THAI[0],
    "It rained. " * 30,
]


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4)


def their_tokens(tokenizer, *inputs, max_length):
    options = {"padding": "max_length", "truncation": True, "max_length": max_length}
    return tokenizer(*inputs, return_tensors="pt", **options)


@pytest.mark.parametrize("name", [DISTILBERT, MPNET, ROBERTA, XLM_ROBERTA])
def test_a_real_checkpoint_from_pairs_of_texts_to_hidden_states(name):
    inputs = TEXTS, TEXTS[1:] + TEXTS[:1]
    with pytest.warns(DvcosWarning, match="were cut"):
        tokens = BertTokenizer.from_pretrained(name, max_length=64)(*inputs)
    given = their_tokens(transformers.AutoTokenizer.from_pretrained(name), *inputs, max_length=64)
    np.testing.assert_array_equal(tokens[:2], [given["input_ids"], given["attention_mask"]])

    ours = Bert.from_pretrained(name)
    found = jax.jit(lambda bert: bert(*tokens))(ours)
    # In float32, torch's own rounding of XLM-RoBERTa's states takes two thirds of the tolerance.
    dtype = torch.float64 if name == XLM_ROBERTA else torch.float32
    with torch.no_grad():
        truth = transformers.AutoModel.from_pretrained(name, dtype=dtype)(**given)
    real = tokens.attention_mask == 1
    assert_close(np.asarray(found.last_hidden_state)[real], truth.last_hidden_state.numpy()[real])
    assert ours.config.longest_sequence == 512
    if name in (DISTILBERT, ROBERTA):  # transformers gives this RoBERTa a random pooler.
        assert found.pooler_output is None
    else:
        assert_close(found.pooler_output, truth.pooler_output.numpy())


@pytest.mark.parametrize("name", [DISTILBERT, MODERNBERT, MPNET, ROBERTA])
def test_an_exported_tokenizer(name, tmp_path):
    BertTokenizer.from_pretrained(name).save_pretrained(tmp_path)
    exported, original = map(transformers.AutoTokenizer.from_pretrained, (tmp_path, name))
    assert exported.model_max_length == (8192 if name == MODERNBERT else 512)
    assert exported.special_tokens_map == original.special_tokens_map
    for inputs in ([TEXTS], [TEXTS, TEXTS[::-1]]):
        found, truth = (their_tokens(t, *inputs, max_length=40) for t in (exported, original))
        assert set(found) == {"input_ids", "attention_mask"}
        assert all(torch.equal(found[key], truth[key]) for key in found)


@pytest.mark.parametrize("name", [MPNET, MULTILINGUAL_MINILM, GRANITE])
def test_sentence_vectors_of_thai_and_other_scripts(name):
    texts = [*THAI, *TEXTS[:3]]
    truth = SentenceTransformer(name, device="cpu", model_kwargs={"dtype": torch.float32}).encode(
        texts
    )
    assert_close(SentenceEncoder(name).encode(texts), truth)


def test_modernbert_beyond_the_reach_of_its_local_layers():
    texts = [" ".join(TEXTS) * 2, TEXTS[0]]
    tokens = BertTokenizer.from_pretrained(MODERNBERT)(texts)
    given = their_tokens(
        transformers.AutoTokenizer.from_pretrained(MODERNBERT),
        texts,
        max_length=tokens.input_ids.shape[1],
    )
    np.testing.assert_array_equal(tokens[:2], [given["input_ids"], given["attention_mask"]])
    real = tokens.attention_mask == 1
    assert real.sum() > 200

    bert = Bert.from_pretrained(MODERNBERT)
    found = jax.jit(lambda bert: bert(*tokens).last_hidden_state)(bert)
    with torch.no_grad():
        truth = transformers.AutoModel.from_pretrained(MODERNBERT, dtype=torch.float64)(**given)
    assert_close(np.asarray(found)[real], truth.last_hidden_state.numpy()[real])


@pytest.mark.parametrize("model_type", ["bert", "modernbert", "mpnet", "roberta"])
def test_inputs_embeds(model_type, tmp_path):
    theirs = tiny_classifier(model_type, pad_token_id=1)
    words, mask = torch.randn(2, 9, 24), torch.arange(9) < torch.tensor([[9], [4]])
    found = opened(theirs, tmp_path)(inputs_embeds=words.numpy(), attention_mask=mask.numpy())
    truth = theirs.base_model(inputs_embeds=words, attention_mask=mask.int()).last_hidden_state
    assert_close(np.asarray(found.last_hidden_state)[mask], truth[mask].detach())


def tiny_classifier(model_type, **changes):
    """Returns a random classifier of transformers with two layers and 132 positions."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 50}
    sizes["hidden_dim" if model_type == "distilbert" else "intermediate_size"] = 40
    config = transformers.AutoConfig.for_model(
        model_type, max_position_embeddings=132, **sizes, **changes
    )
    model = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return model


def opened(theirs, folder, **options):
    theirs.save_pretrained(folder)
    with pytest.warns(DvcosWarning, match="a task's head"):
        return Bert.from_pretrained(folder, **options)


@pytest.mark.parametrize(
    ("model_type", "changes"), [("mpnet", {}), ("roberta", {"pad_token_id": 0})]
)
def test_a_tiny_models_gradients_through_packed_rows(model_type, changes, tmp_path):
    classifier = tiny_classifier(model_type, **changes)
    ours, theirs = opened(classifier, tmp_path, remat=True), classifier.base_model

    # The first sequence spans every bucket of MPNet's distances. The other two share a row.
    rng, pad_id = np.random.default_rng(0), theirs.config.pad_token_id
    offsets = np.cumsum([0, 130, 70, 9])
    ids = rng.integers(2, 50, offsets[-1])
    ids[[5, 140]] = pad_id
    sequences = Sequences(ids, 0 * ids, offsets, np.zeros(3, bool), 130, pad_id)
    packed = pack(sequences, np.arange(3), offsets[:-1], (2, 130))
    weights = np.float32(rng.normal(size=(3, 24)))

    def loss(bert):
        vectors = bert.embed_packed(packed, "mean", None)
        return (vectors * weights).sum(), vectors

    grads, vectors = jax.jit(jax.grad(loss, has_aux=True))(ours)
    each = torch.tensor(ids).tensor_split(offsets[1:-1].tolist())
    truth = torch.cat([theirs(one[None]).last_hidden_state.mean(1) for one in each])
    assert_close(vectors, truth.detach().numpy())

    (truth * torch.tensor(weights)).sum().backward()
    grads = as_tensors(grads)
    assert set(grads) == set(dict(theirs.named_parameters()))
    for name, parameter in theirs.named_parameters():
        # torch gives no gradient to the rows of the padding token, which these texts hold.
        is_table = name.endswith(("word_embeddings.weight", "position_embeddings.weight"))
        rows = np.arange(len(parameter)) != pad_id if is_table else slice(None)
        assert_close(grads[name][rows], parameter.grad.numpy()[rows])


@pytest.mark.parametrize("model_type", ["distilbert", "mpnet", "roberta", "xlm-roberta"])
def test_a_tiny_models_export(model_type, tmp_path):
    theirs = tiny_classifier(model_type)
    opened(theirs, tmp_path / "theirs").save_pretrained(tmp_path / "ours")
    back, faults = transformers.AutoModel.from_pretrained(
        tmp_path / "ours", output_loading_info=True
    )
    # These classifiers have no pooler to export.
    assert set(faults.pop("missing_keys")) <= {"pooler.dense.weight", "pooler.dense.bias"}
    assert not any(faults.values())
    assert type(back) is type(theirs.base_model)
    assert back.config.architectures == [type(back).__name__]
    ids = torch.randint(50, (2, 130))
    assert torch.equal(back(ids).last_hidden_state, theirs.base_model(ids).last_hidden_state)
