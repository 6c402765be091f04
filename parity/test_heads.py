"""Models with heads, in both directions, beside transformers and sentence-transformers."""

import jax
import numpy as np
import pytest
import torch
import transformers
from scipy import special
from sentence_transformers import SentenceTransformer
from transformers import AutoTokenizer

from dvcos_jax import DocClassifier, export, load
from dvcos_jax.bert.inference import token_states
from dvcos_jax.bert.inputs import Sequences
from dvcos_jax.bert.model import words_of
from dvcos_jax.multitask import Task, train

jax.config.update("jax_default_matmul_precision", "highest")
pytestmark = pytest.mark.filterwarnings("ignore::dvcos_jax.DvcosWarning")
FAMILIES = ["bert", "distilbert", "roberta", "xlm-roberta", "mpnet", "modernbert"]
TEXTS = ["a b c d e f g h i j", "k l", "m n o p", "q", "r s t u v w", "x y z"]
PAIRS = list(zip(TEXTS, TEXTS[2:] + TEXTS[:2], strict=True))
LABELS = ["no", "yes", "maybe"] * 2
TAGS = [[LABELS[len(word + text) % 3] for word in text.split()] for text in TEXTS]
QUICK = {"steps": 3, "learning_rate": 1e-2, "head_learning_rate": 0.1}


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4)


def their_logits(folder, loader, inputs):
    """Runs a model as its users would, and requires that every weight had a place."""
    if loader == "SentenceTransformer":
        return SentenceTransformer(str(folder), device="cpu").encode(inputs)
    model, faults = getattr(transformers, loader).from_pretrained(folder, output_loading_info=True)
    assert not faults["missing_keys"]
    assert all("pooler" in key or "position_ids" in key for key in faults["unexpected_keys"])
    sides = [inputs] if isinstance(inputs[0], str) else map(list, zip(*inputs, strict=True))
    tokens = AutoTokenizer.from_pretrained(folder)(*sides, padding=True, return_tensors="pt")
    with torch.no_grad():
        logits = model(**tokens).logits.numpy()
    if logits.ndim == 2:
        return logits
    firsts = [
        np.diff([-1 if w is None else w for w in tokens.word_ids(n)], prepend=-1) > 0
        for n in range(len(inputs))
    ]
    return logits[np.array(firsts)]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_classifier_comes_in_trains_on_and_goes_out(family, tiny, tmp_path):
    names = dict(enumerate(LABELS[:3]))
    source = tiny(tmp_path / "in", family, "SequenceClassification", id2label=names)
    model, loader = load(source), "AutoModelForSequenceClassification"
    assert model.classes() == LABELS[:3]
    for inputs in (TEXTS, PAIRS):
        truth = special.softmax(their_logits(source, loader, inputs), axis=1)
        assert_close(model.predict_proba(inputs), truth)

    task = Task("t", "pair_classification", (PAIRS, LABELS), (PAIRS[::-1], LABELS))
    still = train([task], encoder=source, steps=1, learning_rate=1e-9, head_learning_rate=1e-9)
    assert_close(still.predict_proba(PAIRS), truth[:, [2, 0, 1]])
    tuned = train([task], encoder=source, **QUICK)
    assert export(tuned, tmp_path / "out") == loader
    truth = special.softmax(their_logits(tmp_path / "out", loader, PAIRS), axis=1)
    assert_close(tuned.predict_proba(PAIRS), truth)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_tagger_comes_in_and_a_new_one_goes_out(family, tiny, tmp_path):
    source, loader = (
        tiny(tmp_path / "in", family, "TokenClassification"),
        "AutoModelForTokenClassification",
    )
    truth = special.softmax(their_logits(source, loader, TEXTS), axis=1)
    assert_close(np.concatenate(load(source).predict_proba(TEXTS)), truth)

    dev = ["b a", "z y x"], [["no", "yes"], ["maybe"] * 3]
    tuned = train([Task("t", "token_classification", (TEXTS, TAGS), dev)], encoder=source, **QUICK)
    assert tuned.spec("t").temperature != 1
    assert export(tuned, tmp_path / "out") == loader
    truth = special.softmax(their_logits(tmp_path / "out", loader, TEXTS), axis=1)
    assert_close(np.concatenate(tuned.predict_proba(TEXTS)), truth)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_masked_language_model_keeps_its_head_both_ways(family, tiny, tmp_path):
    source = tiny(tmp_path / "in", family, "MaskedLM")
    model = train(
        [Task("t", "masked_lm", TEXTS)],
        encoder=source,
        steps=1,
        learning_rate=1e-9,
        head_learning_rate=1e-9,
    )
    assert export(model, tmp_path / "out") == "AutoModelForMaskedLM"
    ids, head = np.array([2, 7, 4, 9, 10, 4, 12, 13, 3]), model.heads["t"]
    states = token_states(
        model.bert, Sequences(ids, 0 * ids, np.array([0, 9]), np.zeros(1, bool), 32, 1), False
    )
    ours = head.logits(jax.vmap(head)(states[:, None], None), words_of(model.bert), np.float32)
    for folder in (source, tmp_path / "out"):
        theirs = transformers.AutoModelForMaskedLM.from_pretrained(folder)
        assert_close(ours, theirs(torch.tensor(ids[None])).logits[0].detach())


@pytest.mark.parametrize(
    ("pooling", "loader"),
    [
        ("mean", "SentenceTransformer"),
        ("cls", "SentenceTransformer"),
        ("pooler", "AutoModelForSequenceClassification"),
    ],
)
def test_each_kind_of_head_goes_out_under_each_pooling(pooling, loader, tiny, tmp_path):
    source = tiny(tmp_path / "in", "bert", "SequenceClassification")
    tags = [["a"], ["a", "b"], [], ["b"], ["a"], []]
    tasks = [
        Task("class", "classification", (TEXTS, LABELS), (["b a", "z y x"], LABELS[:2])),
        Task("tags", "multilabel", (TEXTS, tags)),
        Task("score", "scored_pairs", (PAIRS, [1, 2, 3, 4, 5, 2]), pairs="joint"),
        Task("search", "positive_pairs", PAIRS),
    ]
    model = train(tasks, encoder=source, pooling=pooling, schedule="interleaved", **QUICK)
    for task, inputs, read in (
        ("class", TEXTS, lambda logits: special.softmax(logits, axis=1)),
        ("tags", TEXTS, special.expit),
        ("score", PAIRS, lambda logits: 1 + 4 * special.expit(logits[:, 0])),
    ):
        assert export(model, tmp_path / task, task=task) == loader
        predict = model.predict if task == "score" else model.predict_proba
        assert_close(predict(inputs, task), read(their_logits(tmp_path / task, loader, inputs)))
    assert export(model, tmp_path / "search", task="search") == "SentenceTransformer"
    assert_close(
        model.embed(TEXTS), their_logits(tmp_path / "search", "SentenceTransformer", TEXTS)
    )


def test_a_classifiers_tuned_encoder(tmp_path):
    name = "intfloat/e5-small-v2"  # which has a prompt
    texts = ["a fine film", "a dull film", "what a joy", "what a bore"]
    model = DocClassifier(encoder=name, fine_tune=True).fit(texts, ["good", "bad"] * 2)
    model.save(tmp_path / "model")
    loader = export(tmp_path / "model", tmp_path / "out")
    from dvcos_jax.bert import SentenceEncoder

    ours = SentenceEncoder(tmp_path / "model").encode(texts)
    assert_close(ours, their_logits(tmp_path / "out", loader, texts))
    assert np.abs(ours - SentenceEncoder(name).encode(texts)).max() > 1e-3


def test_real_models_from_hugging_face():
    texts = ["Angela Merkel flew to New York", "It was a dull , dull film"]
    pairs = [("how big is Oslo", "Oslo has 700,000 people."), ("how big is Oslo", "Cats nap.")]
    sequences = "AutoModelForSequenceClassification"
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    assert_close(
        load(name).predict_proba(texts),
        special.softmax(their_logits(name, sequences, texts), axis=1),
    )
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    assert_close(load(name).predict(pairs), their_logits(name, sequences, pairs)[:, 0])
    name = "dslim/bert-base-NER"
    truth = special.softmax(their_logits(name, "AutoModelForTokenClassification", texts), axis=1)
    assert_close(np.concatenate(load(name).predict_proba(texts)), truth)
