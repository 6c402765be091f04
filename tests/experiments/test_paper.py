"""The paper's scripts, on a toy corpus."""

import numpy as np
import pytest
from scipy import sparse

from dvcos_jax import DocVectorizer
from dvcos_jax.data.tables import Corpus
from experiments import (
    epoch_speed,
    future_work,
    table2,
    table4,
)
from experiments.shared import paper_runs, timing


@pytest.fixture
def corpus(topics):
    return Corpus(topics(60), topics(60, seed=1))


def small():
    return DocVectorizer(dimensions=16, epochs=12)


def test_the_default_grid_is_the_papers():
    sizes = [len(table2.search(name, table2.GRID, 500)) for name in ("dot", "l2r", "cosine")]
    assert sizes == [40, 120, 120]
    dot, *swapped = (model.get_params() for model in table2.control().values())
    assert swapped == [dot | {"objective": "cosine", "alpha": alpha} for alpha in (1, 6)]


@pytest.mark.parametrize("peak", [(0.25, 40), (8, 1), (2, 2)])
def test_the_search_finds_a_lone_peak_and_scores_no_point_twice(peak):
    ladders, start = paper_runs.SEARCHES["alternating"]["dot"]
    tried = []

    def score(point):
        tried.append(point)
        return -np.sum(np.log(np.divide(point, peak)) ** 2)

    assert paper_runs.climb(list(ladders.values()), start, score) == peak
    assert len(set(tried)) == len(tried)
    assert set(paper_runs.neighbours(list(ladders.values()), peak)) <= set(tried)


def test_a_shuffle_stays_within_its_groups():
    groups = np.arange(200) % 4
    order = table4.shuffled(groups, np.random.default_rng(0))
    assert (groups[order] == groups).all()
    assert sorted(order) == [*range(200)]
    assert np.mean(order == np.arange(200)) < 0.1


@pytest.mark.slow
def test_the_measures_find_the_toy_topics(corpus, tmp_path):
    geometry = paper_runs.run(tmp_path / "runs.json", small(), corpus, tmp_path / "checkpoints")
    assert geometry["same"] > geometry["different"]
    assert np.shape(geometry["points"]) == (120, 2)
    assert list(geometry["curve"]) == [str(epoch) for epoch in range(1, 13)]


def test_relatedness_rises_with_the_cosine(corpus):
    texts = corpus.train.texts
    pairs = [(texts[i], texts[i + 1 + i % 2]) for i in range(50)]
    assert (
        future_work.relatedness(small().set_params(max_ngram=1), [], pairs, np.arange(50) % 2)
        > 0.3  # two standard errors
    )


@pytest.mark.slow
def test_speed_counts_each_occurrence():
    model = DocVectorizer(solver="sgd", dimensions=16, max_ngram=2, min_documents=2)
    assert timing.sgd_speed(model, ["a b a", "a b c"])["pairs"] == 7  # 3 a, 2 b, 2 a b


def test_the_floor_counts_each_nonzero_from_both_sides(monkeypatch):
    monkeypatch.setattr(epoch_speed, "matrix_rate", lambda: 1.0)
    found = epoch_speed.floor(sparse.csr_array(np.eye(3, 5, dtype=np.float32)))
    assert found["arithmetic_seconds"] == 2 * 3 * (2 * 128 + 2 * 128)
    assert found["epoch_floor_seconds"] == found["arithmetic_seconds"] + 3 * (3 + 5) * 2 * 128**2
