from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

from dvcos_jax import DocVectorizer, DvcosError, DvcosWarning
from dvcos_jax.docvec import noise
from dvcos_jax.docvec.backends import choose_backend, xla
from dvcos_jax.docvec.core import steps
from dvcos_jax.docvec.noise import widen
from dvcos_jax.docvec.objectives import Objective, pair_losses
from dvcos_jax.docvec.solvers import alternating
from dvcos_jax.docvec.solvers.base import SolverSettings
from dvcos_jax.runtime import resources
from dvcos_jax.text.vocabulary import build_vocabulary

COSINE = SolverSettings("alternating", Objective(True, 4.0), 16, 2.0, False, 32, 1.0, 0)
DOT = replace(COSINE, objective=Objective(False), sampled_noise=True)
L2R = replace(DOT, objective=Objective(False, l2=0.01))


@pytest.fixture(scope="module")
def counts(docstrings):
    counts = build_vocabulary(docstrings.train.texts[::4], 2, 3)[1].sqrt()
    return counts[np.diff(counts.indptr) > 0]


def train(counts, settings, backend="cpu"):
    losses = []
    chosen = choose_backend(backend)
    return (
        *alternating.train(counts, settings, chosen, lambda end: losses.append(end.losses[-1])),
        losses,
    )


def cosines(a, b):
    return (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def chances(counts):
    weights = counts.sum(axis=0).astype(np.float64) ** 0.75
    return weights / weights.sum()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "sampled"), [("cosine", False), ("dot", True), ("l2r", True)])
def test_both_back_ends_reach_the_same_vectors(counts, name, sampled):
    objective = Objective.named(name, alpha=4, l2=0.01)
    settings = replace(COSINE, objective=objective, sampled_noise=sampled, epochs=12)
    (trained, vectors, losses), (_, twins, twin_losses) = (
        train(counts, settings, backend) for backend in ("cpu", "xla")
    )
    assert losses[-1] < 0.85 * losses[0]
    np.testing.assert_allclose(losses, twin_losses, rtol=5e-3)
    assert cosines(vectors, twins).mean() > 0.99
    embedded = [
        alternating.embed(counts, trained, settings, choose_backend(b)) for b in ("cpu", "xla")
    ]
    assert cosines(*embedded).min() > 0.999


@pytest.mark.parametrize("settings", [COSINE, DOT], ids=["cosine", "dot"])
def test_the_reported_loss_is_the_papers_in_expectation(counts, settings):
    trained, vectors, losses = train(counts, settings)
    rng, pairs, table = np.random.default_rng(0), counts.tocoo(), widen(trained.ngrams)
    drawn = rng.choice(pairs.nnz, 100_000, p=pairs.data / pairs.data.sum(dtype=np.float64))
    negatives = table[rng.choice(len(table), (100_000, 2), p=chances(counts))]
    papers = pair_losses(
        settings.objective, vectors[pairs.row[drawn]], table[pairs.col[drawn]], negatives
    )
    assert losses[-1] == pytest.approx(float(papers.mean()), rel=0.03)


def test_the_closed_form_is_near_the_exact_sum_on_a_trained_model(counts):
    trained, vectors, _ = train(counts, COSINE)
    table, weights = widen(trained.ngrams), chances(counts).astype(np.float32)

    def exact(query):
        return weights @ jax.nn.softplus(jnp.asarray(table) @ query)

    (ours, slopes), (truth, true_slopes) = (
        jax.vmap(jax.value_and_grad(f))(4 * vectors)
        for f in (steps.noise_term(trained.noise).expected_softplus, exact)
    )
    assert float(ours.mean()) == pytest.approx(float(truth.mean()), rel=0.03)
    assert cosines(slopes, true_slopes).min() > 0.99


def test_plain_steps_hold_then_fall_to_a_tenth():
    settings = replace(DOT, epochs=6, learning_rate=2.0)
    lengths = np.outer([1, 1, 1, 0.7, 0.4, 0.1], [0.8, 0.3])
    np.testing.assert_allclose(alternating.schedule(settings), lengths)
    held = alternating.schedule(replace(settings, annealing=False))
    np.testing.assert_allclose(held, lengths[[0] * 6])


def test_a_rare_ngram_takes_a_share_of_a_dot_products_step():
    small, large = np.array([1.0, 2, 4997]), np.array([10.0, 1000, 1e7])
    np.testing.assert_allclose(alternating._step_shares(small), [0.5, 1, 1])
    np.testing.assert_allclose(alternating._step_shares(large), [0.01, 1, 1])


def test_whitened_steps_fall_geometrically():
    settings = replace(COSINE, epochs=3, learning_rate=0.5)
    lengths = np.array([[1, 0.4], np.sqrt([0.1, 0.012]), [0.1, 0.03]])
    np.testing.assert_allclose(alternating.schedule(settings), lengths)
    held = alternating.schedule(replace(settings, annealing=False))
    np.testing.assert_allclose(held, lengths[[1] * 3])


def test_whitening_lowers_the_loss_of_the_same_steps(counts, monkeypatch):
    settings = replace(COSINE, epochs=10, dimensions=64)
    whitened = train(counts, settings)[2][-1]
    monkeypatch.setattr(noise, "invert_second_moment", lambda **_: np.eye(64, dtype=np.float32))
    assert whitened < train(counts, settings)[2][-1]


@pytest.mark.parametrize(("settings", "floor"), [(COSINE, 0.999), (L2R, 0.95), (DOT, 0.85)])
def test_a_training_text_is_embedded_on_its_trained_vector(counts, settings, floor):
    """A dot product's vectors stop short on purpose: see `EMBEDDING_STEPS`."""
    trained, vectors, _ = train(counts, settings)
    embedded = alternating.embed(counts, trained, settings, choose_backend("cpu"))
    assert cosines(embedded, vectors).mean() > floor


@pytest.mark.parametrize("backend", ["cpu", "xla"])
@pytest.mark.parametrize("settings", [COSINE, DOT], ids=["cosine", "dot"])
def test_a_vector_does_not_depend_on_the_batch(counts, settings, backend):
    trained, _, _ = train(counts, replace(settings, epochs=8))

    def embed(rows):
        return alternating.embed(rows, trained, settings, choose_backend(backend))

    together, order = embed(counts), np.random.default_rng(0).permutation(counts.shape[0])
    np.testing.assert_allclose(embed(counts[order]), together[order], atol=1e-5)
    np.testing.assert_allclose(embed(counts[[300]]), together[[300]], atol=1e-5)
    assert not embed(sparse.csr_array((1, counts.shape[1]), dtype=np.float32)).any()


@pytest.mark.parametrize("settings", [COSINE, DOT], ids=["cosine", "dot"])
def test_the_seed_decides_the_model_and_the_threads_do_not(counts, settings, monkeypatch):
    settings = replace(settings, epochs=4)
    first = train(counts, settings)[1]
    monkeypatch.setattr(resources, "cores", lambda: 5)
    np.testing.assert_array_equal(train(counts, settings)[1], first)
    assert cosines(train(counts, replace(settings, seed=1))[1], first).mean() < 0.9


def test_more_epochs_compile_nothing_more(counts):
    def compilations():
        programs = xla.add_attraction, xla.step_block, xla.table_of, xla.weighted_sums
        return sum(f._cache_size() for f in programs)

    settings, before = replace(COSINE, dimensions=7, epochs=8), compilations()
    train(counts, settings, "xla")
    assert compilations() == before + 8  # each of the four functions, once for each table
    train(counts, replace(settings, epochs=12), "xla")
    assert compilations() == before + 8


@pytest.mark.parametrize(("settings", "rate"), [(COSINE, 1e3), (DOT, 1e3), (DOT, 1e30)])
def test_divergence_names_the_setting(counts, settings, rate):
    with pytest.raises(DvcosError, match=r"diverged.*`learning_rate`"):
        train(counts, replace(settings, learning_rate=rate, epochs=8))


def test_a_penalty_that_flattens_the_vectors_is_named(counts):
    with pytest.warns(DvcosWarning, match="no better than zeros.*lower `l2`"):
        train(counts, replace(L2R, objective=Objective(False, l2=1.0)))


def test_texts_that_share_all_their_common_ngrams_do_not_blame_the_learning_rate():
    texts = [f"the rare{n}" for n in range(20)]
    vectors = DocVectorizer(dimensions=300, random_state=0).fit_transform(texts)
    assert np.isfinite(vectors).all()
