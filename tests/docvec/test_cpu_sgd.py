"""The CPU's kernel of `sgd`, against the JAX step, and the partition of its pairs."""

from itertools import pairwise

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse, stats

from dvcos_jax import DocVectorizer
from dvcos_jax.docvec.backends import cpu_sgd
from dvcos_jax.docvec.backends.cpu_sgd import Steps, descend, new_table
from dvcos_jax.docvec.core import PairBatch, Tables, take_steps
from dvcos_jax.docvec.objectives import Objective
from dvcos_jax.runtime import resources

COUNTS = sparse.csr_array(np.random.default_rng(0).poisson(0.7, (12, 9)).astype(np.float32))
CHANCES = np.arange(1, 10) / 45


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(cpu_sgd, "_PAIRS_IN_A_BLOCK", 8)


def tables_of(starts):
    tables = [new_table(*start.shape) for start in starts]
    for table, start in zip(tables, starts, strict=True):
        table[:, : start.shape[1]] = start
    return tables


@pytest.mark.parametrize("width", [13, pytest.param(500, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["cosine", "dot", "l2r"])
def test_the_kernel_takes_the_steps_of_jax(name, width):
    rng, objective = np.random.default_rng(0), Objective.named(name, alpha=6, l2=0.1)
    starts = [rng.normal(size=(rows, width)).astype(np.float32) / width**0.5 for rows in (4, 9)]
    documents = rng.integers(4, size=40)
    ngrams = np.array([rng.permutation(9)[:4] for _ in documents], np.int32)
    batches = PairBatch(documents[:, None], ngrams[:, None], np.ones((40, 1), np.float32))
    rates = Tables(jnp.full(4, 0.05), jnp.full(9, 0.05))
    expected, loss = take_steps(objective, Tables(*starts), batches, 40, rates)

    tables = tables_of(starts)
    steps = Steps(documents, np.ones(40, bool), 4 * np.arange(41), ngrams.ravel())
    assert descend(objective, *tables, steps, 0.05) == pytest.approx(float(loss), rel=1e-4)
    np.testing.assert_allclose(np.vstack(tables)[:, :width], np.vstack(expected), atol=1e-4)
    assert not np.vstack(tables)[:, width:].any()


def test_a_step_with_no_pair_only_repels_and_spares_the_document_its_penalty():
    tables = tables_of([np.float32([[1, 0]]), np.float32([[0, 2]])])
    steps = Steps(np.array([0]), np.array([False]), np.array([0, 1]), np.int32([0]))
    loss = descend(Objective.named("l2r", l2=0.5), *tables, steps, 0.1)
    assert loss == pytest.approx(np.log(2) + 0.5 * 4 / 2, abs=1e-4)
    np.testing.assert_allclose(np.vstack(tables)[:, :2], [[1, -0.1], [-0.05, 1.9]], atol=1e-5)


def count_steps(counts, epochs):
    """Counts the pairs and the negatives of each document and n-gram, and checks the blocks."""
    partition, found = cpu_sgd.Partition(counts, CHANCES, 3, 0), np.zeros((2, *counts.shape))
    for blocks in (blocks for epoch in range(epochs) for blocks in partition.rounds(epoch)):
        assert len(blocks) > 1
        all_steps = [partition.steps(block) for block in blocks]
        for field in ("documents", "ngrams"):
            rows = np.concatenate([np.unique(getattr(steps, field)) for steps in all_steps])
            assert len(set(rows)) == len(rows)
        for steps in all_steps:
            for row, has_pair, span in zip(*steps[:2], pairwise(steps.offsets), strict=True):
                ngrams = steps.ngrams[slice(*span)]
                assert 0 < len(set(ngrams)) == len(ngrams)
                found[0, row, ngrams[: int(has_pair)]] += 1
                found[1, row, ngrams[int(has_pair) :]] += 1
    return found / epochs


def test_an_epoch_has_each_pair_once_and_each_document_its_share_of_the_noise(small_blocks):
    pairs, negatives = count_steps(COUNTS, 40)
    np.testing.assert_array_equal(pairs, COUNTS.toarray())
    np.testing.assert_allclose(negatives.sum(axis=1), 3 * COUNTS.sum(axis=1), atol=0.5)
    expected = np.outer(negatives.sum(axis=1), CHANCES)
    assert stats.chisquare(40 * negatives.ravel(), 40 * expected.ravel()).pvalue > 0.01


def test_a_weighted_count_is_kept_on_average(small_blocks):
    np.testing.assert_allclose(count_steps(0.6 * COUNTS, 60)[0], 0.6 * COUNTS.toarray(), atol=0.2)


def test_any_number_of_threads_gives_one_model(topics, small_blocks, monkeypatch):
    def fitted(cores):
        monkeypatch.setattr(resources, "cores", lambda: cores)
        model = DocVectorizer(solver="sgd", dimensions=16, epochs=3, backend="cpu")
        return model.fit_transform(topics(60).texts)

    np.testing.assert_array_equal(fitted(1), fitted(5))
