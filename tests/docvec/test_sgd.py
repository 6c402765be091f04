"""The paper's solver, against the updates that its appendices print."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse, stats
from scipy.special import expit

from dvcos_jax import DocClassifier, DocVectorizer, DvcosError, DvcosWarning
from dvcos_jax.docvec.backends import choose_backend
from dvcos_jax.docvec.core import PairBatch, Tables, pairs, take_steps
from dvcos_jax.docvec.core.pairs import Pairs
from dvcos_jax.docvec.objectives import Objective
from dvcos_jax.docvec.solvers import sgd
from dvcos_jax.docvec.solvers.base import SolverSettings

ALPHA, LAMBDA = 6.0, 0.01
COUNTS = sparse.csr_array(np.array([[3, 1, 0, 0], [0, 0, 0, 0], [9, 0, 2, 1]], np.float32))
norm = np.linalg.norm


def pairs_of(counts, negatives, batch_size):
    noise, device = counts.sum(axis=0, dtype=float) ** 0.75, jax.devices()[0]
    return Pairs(counts, noise, negatives, batch_size, 0, device, pairs.chunk_pairs(device))


def appendix_step(name, documents, ngrams, d, ws, rate):
    """Equations 11 to 21 for one pair. `ws` has the true n-gram and then the negatives."""
    v, old = documents[d].copy(), ngrams.copy()
    for place, w in enumerate(ws):
        u, target = old[w], place == 0
        if name == "cosine":
            size = norm(u) * norm(v)
            error = ALPHA * (expit(ALPHA * u @ v / size) - target)
            ngrams[w] -= rate * error * (v - u * (u @ v) / (u @ u)) / size
            documents[d] -= rate * error * (u - v * (u @ v) / (v @ v)) / size
        else:
            error = expit(u @ v) - target
            ngrams[w] -= rate * (error * v + LAMBDA * u * (name == "l2r"))
            documents[d] -= rate * error * u
    documents[d] -= rate * LAMBDA * v * (name == "l2r")


@pytest.mark.parametrize(("name", "rate"), [("cosine", 1e-3), ("dot", 0.25), ("l2r", 0.25)])
def test_a_run_at_batch_size_one_is_the_appendix_pair_by_pair(name, rate, monkeypatch):
    monkeypatch.setattr(pairs, "_CHUNK_PAIRS", 7)  # so that an epoch ends within a chunk
    objective, epochs = Objective.named(name, alpha=ALPHA, l2=LAMBDA), 6
    settings = SolverSettings("sgd", objective, 5, 1.0, True, epochs, rate, 0, batch_size=1)
    monkeypatch.setattr(sgd, "warn_of_no_fit", lambda *_: None)
    _, ours = sgd.train(COUNTS, settings, choose_backend("cpu"), lambda *_: None)

    rng = np.random.default_rng(0)
    documents, ngrams = (sgd.random_rows(rows, 5, rng).astype(float) for rows in COUNTS.shape)
    source, start = pairs_of(COUNTS, 1, 1), documents.copy()
    for epoch in range(epochs):
        for chunk, size in source.epoch(epoch):
            chunk = jax.device_get(chunk)
            for (d,), (ws,) in zip(chunk.documents[:size], chunk.ngrams, strict=False):
                appendix_step(name, documents, ngrams, d, ws, rate * (1 - epoch / epochs))
    assert norm(documents - start) > 0.05  # far more than the tolerance
    np.testing.assert_allclose(ours, documents, atol=1e-4)
    assert ours.dtype == np.float32


def test_a_batch_adds_its_updates_and_leaves_padding_and_other_rows_alone():
    rng = np.random.default_rng(0)
    before = Tables(*(rng.normal(size=(rows, 5)).astype(np.float32) for rows in (4, 9)))
    chunk = PairBatch(
        np.array([[0, 0, 2, 3]]),
        np.array([[[1, 2, 2], [1, 3, 1], [4, 1, 5], [6, 7, 7]]]),
        np.float32([[1, 1, 1, 0]]),
    )
    expected = [table.copy() for table in before]
    for d, ws in zip(chunk.documents[0, :3], chunk.ngrams[0], strict=False):
        alone = [table.copy() for table in before]
        appendix_step("l2r", *alone, d, ws, 0.1)
        expected = [
            total + new - old for total, new, old in zip(expected, alone, before, strict=True)
        ]
    rates = Tables(jnp.full(4, 0.1), jnp.full(9, 0.1))
    tables = jax.tree.map(jnp.array, before)
    after, _ = take_steps(Objective(False, l2=LAMBDA), tables, chunk, 1, rates)
    np.testing.assert_allclose(np.vstack(after), np.vstack(expected), atol=1e-6)
    np.testing.assert_array_equal(after.ngrams[6:], before.ngrams[6:])


def step_arguments(rows):
    def shaped(*shape, dtype=jnp.float32):
        return jax.ShapeDtypeStruct(shape, dtype)

    chunk = PairBatch(shaped(4, 8, dtype=jnp.int32), shaped(4, 8, 6, dtype=jnp.int32), shaped(4, 8))
    tables, rates = (Tables(*[shaped(rows, *width)] * 2) for width in ([16], []))
    return tables, chunk, 4, rates


@pytest.mark.parametrize("objective", [Objective(True, ALPHA), Objective(False, l2=LAMBDA)])
def test_the_tables_are_updated_in_place(objective):
    compiled = sgd._take_steps_in_place.lower(objective, *step_arguments(100_000)).compile()
    memory = compiled.memory_analysis()
    assert memory.alias_size_in_bytes == 2 * 100_000 * 16 * 4
    assert memory.temp_size_in_bytes < 100_000
    assert not re.search(r"f32\[100000,16\]\S* copy", compiled.as_text())


@pytest.mark.parametrize("total", [1, 2, 3, 64, 65, 1000])
def test_the_shuffle_is_a_permutation(total):
    found = pairs.shuffled(jnp.arange(total), jnp.int32(total), jax.random.key(total))
    assert sorted(found.tolist()) == list(range(total))


def test_shuffled_neighbours_are_unrelated_and_each_key_gives_another_order():
    first, second = (
        np.asarray(pairs.shuffled(jnp.arange(50_000), jnp.int32(50_000), jax.random.key(seed)))
        for seed in (0, 1)
    )
    for a, b in [(first, second), (first[1:], first[:-1]), (first, np.arange(50_000))]:
        for digit in (lambda x: x // 5000, lambda x: x % 8):
            table = stats.contingency.crosstab(digit(a), digit(b)).count
            assert stats.chi2_contingency(table).pvalue > 0.001


def test_more_pairs_than_32_bits_can_count_are_refused():
    with pytest.raises(DvcosError, match=r"sgd takes up to.*'alternating'"):
        drawn(2**28 * COUNTS)


def drawn(counts, negatives=3):
    """An epoch's rows: the document, its n-gram and the negatives."""
    chunks = pairs_of(counts, negatives, 4).epoch(0)
    return np.vstack(
        [np.dstack([c.documents, c.ngrams])[np.asarray(c.real) > 0] for c, _ in chunks]
    )


def test_an_epoch_has_each_pair_shuffled_and_negatives_by_the_power_of_their_counts(monkeypatch):
    monkeypatch.setattr(pairs, "_CHUNK_PAIRS", 999)
    rows, found = drawn(500 * COUNTS), np.zeros(COUNTS.shape)
    np.add.at(found, (rows[:, 0], rows[:, 1]), 1)
    np.testing.assert_array_equal(found, 500 * COUNTS.toarray())
    assert abs(stats.pearsonr(np.arange(len(rows)), rows[:, 0])[0]) < 0.05
    chances, negatives = np.array([12, 1, 2, 1]) ** 0.75, np.bincount(rows[:, 2:].ravel())
    assert stats.chisquare(negatives, chances / chances.sum() * negatives.sum()).pvalue > 0.01


def test_a_weighted_count_is_kept_on_average():
    counts = sparse.csr_array(np.tile(np.float32([0.3, 2.5]), (4000, 1)))
    np.testing.assert_allclose(np.bincount(drawn(counts)[:, 1]) / 4000, [0.3, 2.5], atol=0.03)


def test_the_start_is_the_papers():
    rows = sgd.random_rows(40, 500, np.random.default_rng(0))
    assert stats.kstest(rows.ravel(), stats.uniform(-0.001, 0.002).cdf).pvalue > 0.01


@pytest.mark.parametrize(
    ("objective", "column"),
    [
        ("dot", (10, 0.25, True)),
        ("l2r", (20, 0.025, False)),
        ("cosine", (120, 0.001, False)),
    ],
)
def test_the_preset_is_table_2(objective, column):
    model = DocClassifier.from_preset("paper", objective=objective, max_ngram=2)
    assert (model.epochs, model.learning_rate, model.annealing) == column
    assert (model.solver, model.dimensions, model.negatives, model.max_ngram) == ("sgd", 500, 5, 2)
    assert not model.label_weights
    assert DocVectorizer.from_preset("paper").alpha == 6
    with pytest.raises(DvcosError, match="Leave out `solver` or `preset`"):
        DocVectorizer.from_preset("paper", solver="alternating")


@pytest.mark.parametrize("objective", ["cosine", "dot", "l2r"])
def test_the_defaults_learn_a_small_corpus_and_embed_new_texts(topics, objective):
    train, test, epochs = topics(60), topics(60, seed=1), []
    model = DocClassifier(solver="sgd", objective=objective, features="vectors", dimensions=16)
    model.fit(train.texts, train.labels, callback=epochs.append)
    assert model.score(test.texts, test.labels) > 0.9
    trained, anew = epochs[-1].vectors, model.transform(train.texts)
    assert np.mean((trained * anew).sum(1) / norm(trained, axis=1) / norm(anew, axis=1)) > 0.9
    np.testing.assert_allclose(model.transform(train.texts[7:8]), anew[7:8], atol=1e-5)


def test_large_batches_do_not_overshoot(topics):
    """Each word is in a batch about 15 times. With their updates summed, the loss explodes."""
    settings = {"objective": "dot", "batch_size": 512, "learning_rate": 0.5, "max_ngram": 1}
    model = DocVectorizer(solver="sgd", dimensions=16, negatives=2, **settings).fit(
        topics(120).texts
    )
    assert model.loss_curve_[-1] < 1.8


def test_a_seed_gives_one_model_whatever_the_order(topics):
    texts, model = topics(60).texts, DocVectorizer(solver="sgd", dimensions=16, epochs=5)
    first = model.fit_transform(texts)
    np.testing.assert_array_equal(model.fit(texts[::-1]).transform(texts), first)
    assert not np.allclose(model.set_params(random_state=1).fit_transform(texts), first)


def test_a_rate_too_high_is_named(topics):
    texts, model = topics(60).texts, DocVectorizer(solver="sgd", dimensions=16, epochs=5)
    with pytest.warns(DvcosWarning, match="no better than zeros.*`learning_rate`"):
        model.set_params(learning_rate=100).fit(texts)
    with pytest.raises(DvcosError, match=r"diverged.*Lower `learning_rate`, which is 100"):
        model.set_params(objective="dot").fit(texts)
    with pytest.warns(DvcosWarning, match="exploded.*Lower `learning_rate`"):
        model.set_params(learning_rate=1, backend="xla").fit(texts)


def test_one_ngram_is_enough_to_run():
    model = DocVectorizer(solver="sgd", dimensions=16).fit(["a b", "a c"])
    assert np.isfinite(model.transform(["a"])).all()
