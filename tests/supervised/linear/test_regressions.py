import numpy as np
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression

from dvcos_jax.classifier.features import ngrams
from dvcos_jax.classifier.features.base import Inputs, RegressionRecipe, spellings
from dvcos_jax.classifier.features.dense import centre_and_scale
from dvcos_jax.classifier.logistic import fit_regressions
from dvcos_jax.classifier.targets import Targets, membership


def test_two_equal_classes_get_wang_and_mannings_ratios():
    counts = sparse.csr_array([[3.0, 1, 0, 0], [1, 0, 0, 0], [0, 5, 1, 0], [0, 0, 1, 0]])
    members, ratios = Targets(membership([[0], [0], [], []], [0]), True), np.log([3, 1, 1 / 3, 1])
    (found,) = ngrams.Ratios(counts, members, a=2).summaries(np.asarray)
    np.testing.assert_allclose(found[:, 0], ratios, atol=1e-6)
    np.testing.assert_allclose(ngrams.largest_ratios(counts, members), abs(ratios), atol=1e-6)


@pytest.mark.parametrize("joined", [False, True])
def test_the_folded_weights_equal_scikit_learns_regressions_on_the_views(joined):
    rng = np.random.default_rng(0)
    inside = np.arange(200) % 2 == 1
    counts = rng.poisson(0.3 + 0.3 * np.outer(inside, rng.random(30))).astype(np.float32)
    vectors = (rng.normal(3, 1, (200, 4)) + 0.5 * inside[:, None]).astype(np.float32)
    rows = sparse.csr_array(counts)
    members = Targets(sparse.csr_array(inside[:, None], dtype=np.float32), exclusive=True)

    ((ratios,),) = ngrams.Ratios(rows, members, a=1 + joined).summaries(np.transpose)
    bag, centred = (counts > 0) * ratios, vectors - vectors.mean(axis=0)
    squares = np.square(bag).sum(axis=1, keepdims=True)
    views = [
        bag / np.sqrt(1 + (squares.mean() if joined else squares)),
        TfidfTransformer(sublinear_tf=True).fit_transform(counts[:, :10]).toarray(),
        centred / np.linalg.norm(centred, axis=1).mean(),
    ]
    recipe = RegressionRecipe(words=10, use_bag=True, joined=joined, C=0.5)
    inputs = Inputs(rows, vectors)
    found = fit_regressions(inputs, members, recipe).scores(inputs)[:, 0]
    # For each regression, the views that it reads and the inverse penalty on each.
    plans = [{0: 3.5, 1: 0.25, 2: 1.5}] if joined else [{0: 5}, {1: 5}, {2: 1.5}]
    for scores, plan in zip(found.T, plans, strict=True):
        features = np.hstack([*(views[v] * C**0.5 for v, C in plan.items()), np.ones((200, 1))])
        features[:, -1] *= max(plan.values()) ** 0.5  # our bias is penalised too
        peer = LogisticRegression(fit_intercept=False, solver="newton-cholesky")
        expected = peer.fit(features, inside).decision_function(features)
        np.testing.assert_allclose(scores, expected, atol=0.02)


def test_words_share_weight_only_through_common_letters():
    rows = spellings(["cooks", "cooking", "zebra"]).toarray()
    products = rows @ rows.T
    np.testing.assert_allclose(products, [[1, 0.7, 0], [0.7, 1, 0], [0, 0, 1]], atol=1e-6)


def test_vectors_that_differ_only_by_rounding_are_not_magnified():
    vectors = np.random.default_rng(0).normal(0.3, 1e-7, (30, 8)).astype(np.float32)
    assert centre_and_scale(vectors)[1] == 0
