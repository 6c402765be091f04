import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from dvcos_jax.classifier.features.ngrams import (
    CharacterFeatures,
    NaiveBayesRatios,
    largest_ratios,
    subword_basis,
)
from dvcos_jax.classifier.targets import Targets
from dvcos_jax.classifier.typos import TokenizedTexts
from dvcos_jax.data.labels import label_matrix
from dvcos_jax.text.vocabulary import build_vocabulary

quick = settings(max_examples=40, deadline=None, derandomize=True)
texts = st.lists(st.text("abé", min_size=1, max_size=6), max_size=5).map(" ".join)
VOCABULARY, _ = build_vocabulary(["a"], 1, 1)


def inputs_of(texts):
    return TokenizedTexts.of(texts, VOCABULARY).inputs(None, True, "cpu")


def amounts(text):
    """The documented rule, on strings."""
    found = Counter()
    for word, count in Counter(text.split()).items():
        edged = f" {word} "
        grams = {edged} | {edged[i : i + n] for n in (2, 3, 4) for i in range(len(edged) - n + 1)}
        found.update(dict.fromkeys(grams, (1 + math.log(count)) * len(grams) ** -0.25))
    return found


@quick
@given(st.lists(texts, min_size=1, max_size=4), texts)
def test_products_of_rows_are_the_cosines_of_the_tfidf_of_characters(known, new):
    holders = Counter(gram for text in known for gram in amounts(text))

    def unit(text):
        idf = {gram: 1 + math.log((1 + len(known)) / (1 + holders[gram])) for gram in amounts(text)}
        row = {gram: amount * idf[gram] for gram, amount in amounts(text).items()}
        return {gram: value / math.hypot(*row.values()) for gram, value in row.items()}

    expected = [sum(v * unit(text).get(gram, 0) for gram, v in unit(new).items()) for text in known]
    features = CharacterFeatures.measure(inputs_of(known).characters)
    rows, row = features.transform(inputs_of(known)), features.transform(inputs_of([new]))
    np.testing.assert_allclose((row @ rows.T).toarray()[0], expected, atol=1e-5)
    parts = features.explain(inputs_of([new]), rows[[0]].toarray()[0], VOCABULARY)
    assert parts.keys() <= set(new.split())
    assert sum(parts.values()) == pytest.approx(expected[0], abs=1e-5)


def test_two_equal_classes_get_wang_and_mannings_ratios():
    counts = sparse.csr_array([[3.0, 1, 0, 0], [1, 0, 0, 0], [0, 5, 1, 0], [0, 0, 1, 0]])
    targets, ratios = Targets(label_matrix([[0], [0], [], []], [0]), True), np.log([3, 1, 1 / 3, 1])
    (found,) = NaiveBayesRatios(counts, targets, a=2).map_blocks(np.asarray)
    np.testing.assert_allclose(found[:, 0], ratios, atol=1e-6)
    np.testing.assert_allclose(largest_ratios(counts, targets, a=2), abs(ratios), atol=1e-6)


@pytest.mark.parametrize("weighted", [False, True])
def test_many_classes_get_the_documented_ratios(weighted):
    rng = np.random.default_rng(0)
    counts = rng.poisson(0.2, (50, 30)).astype(np.float32)
    labels = (rng.random((50, 11)) < np.linspace(0, 0.5, 11)).astype(np.float32)
    weights = rng.uniform(0.5, 2, 50) if weighted else None
    targets = Targets(sparse.csr_array(labels), False, weights)
    held = (counts > 0) * targets.text_weights()[:, None]
    p, q = held.T @ labels, held.T @ (1 - labels)
    s = (p.sum(axis=0) + 1) / (held.sum() + 2)
    expected = np.log(p / s + 2) - np.log(q / (1 - s) + 2)
    blocks = NaiveBayesRatios(sparse.csr_array(counts), targets, a=2).map_blocks(np.asarray)
    np.testing.assert_allclose(np.hstack(list(blocks)), expected, atol=1e-5)
    largest = largest_ratios(sparse.csr_array(counts), targets, a=2)
    np.testing.assert_allclose(largest, np.abs(expected).max(axis=1), atol=1e-5)


def test_words_share_weight_only_through_common_letters():
    rows = subword_basis(["cooks", "cooking", "zebra"]).toarray()
    products = rows @ rows.T
    np.testing.assert_allclose(products, [[1, 0.7, 0], [0.7, 1, 0], [0, 0, 1]], atol=1e-6)
