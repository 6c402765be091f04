"""The public inputs of a loop of one's own, and the vectors that a fitted model gives back."""

import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer

from dvcos_jax import DocVectorizer, DvcosError, benchmark_texts, load
from dvcos_jax.docvec.core import PairSampler, count_ngrams


def test_the_counts_are_scikit_learns(topics):
    texts, new = topics(30).texts, topics(5, 1).texts
    ngrams, counts = count_ngrams(texts, max_ngram=2, min_documents=3)
    peer = CountVectorizer(ngram_range=(1, 2), min_df=3).fit(texts)
    columns = [peer.vocabulary_[ngram] for ngram in ngrams]
    assert len(columns) == len(peer.vocabulary_)
    for ours, rows in ((counts, texts), (ngrams.count(new), new)):
        np.testing.assert_array_equal(ours.toarray(), peer.transform(rows).toarray()[:, columns])


def test_an_epoch_has_each_pair_and_draws_from_the_users_noise():
    counts = np.array([[90_000, 0, 20_000], [5, 40_000, 0]])
    chunks = list(PairSampler(counts, negatives=1, noise=[1, 0, 3]).epoch(0))
    documents, ngrams, real = (np.concatenate(part) for part in zip(*chunks, strict=True))
    found = np.zeros_like(counts)
    np.add.at(found, (documents[real > 0], ngrams[real > 0, 0]), 1)
    np.testing.assert_array_equal(found, counts)
    assert (len(chunks), real.mean() > 0.98) == (2, True)
    shares = np.bincount(ngrams[real > 0, 1]) / counts.sum()
    np.testing.assert_allclose(shares, [0.25, 0, 0.75], atol=0.005)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PairSampler([1, 2]), r"not \[documents, n-grams\]"),
        (lambda: PairSampler([[1, -2]]), "at least 0"),
        (lambda: PairSampler([[1, 2]], noise=[1]), r"for each n-gram: \(2,\)"),
        (lambda: count_ngrams(["a", "b"]), "Lower `min_documents`"),
        (lambda: benchmark_texts("demo", "unlabeled"), "no unlabeled texts"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(DvcosError, match=message):
        call()


def test_the_ngrams_of_a_topic_lie_near_its_texts(classifier):
    ngrams, vectors = classifier.ngram_vectors()
    leaning = vectors @ np.subtract(*classifier.transform(["catsx1 catsx2", "dogsx1 dogsx2"]))
    by_word = {name: x for name, x in zip(ngrams, leaning, strict=True) if " " not in name}
    assert all((x > 0) == ("cats" in name) for name, x in by_word.items() if "x" in name)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=0.01)


@pytest.mark.parametrize("solver", ["alternating", pytest.param("sgd", marks=pytest.mark.slow)])
def test_the_noise_follows_its_exponent(solver, topics, tmp_path):
    settings = {"dimensions": 16, "max_ngram": 1, "solver": solver, "epochs": 12}
    texts = [f"{text} {'the ' * 30}" for text in topics(40).texts]
    DocVectorizer(**settings, noise_exponent=0).fit(texts).save(tmp_path)
    model = load(tmp_path)
    assert model.noise_exponent == 0
    noise, vectors = model._vector_model.embedding.noise, model.ngram_vectors()[1]
    np.testing.assert_allclose(noise["mean"], vectors.mean(axis=0), atol=0.003)
