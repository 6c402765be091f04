"""One suite for both back ends. The truth is `jax.grad` of the loss written out densely."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

from dvcos_jax.docvec.backends import choose_backend, cpu, cpu_kernels, xla
from dvcos_jax.docvec.noise import widen
from dvcos_jax.docvec.objectives import Objective
from dvcos_jax.docvec.solvers import alternating
from dvcos_jax.docvec.solvers.base import SolverSettings

NEGATIVES = 2.0
OBJECTIVES = ["cosine", "dot", "l2r"]


@pytest.fixture(params=["cpu", "xla"])
def backend(request, monkeypatch):
    chosen = choose_backend(request.param)
    chosen.block_rows = 64  # several blocks
    monkeypatch.setattr(cpu, "_BLOCK_NONZEROS", 400)  # some of them short
    return chosen


def random_counts(rng, documents=21, ngrams=150):
    """Rows from empty to longer than a tile, with the columns' frequencies far apart."""
    chance = np.linspace(0, 1, documents)[:, None] * np.linspace(1, 0.1, ngrams)
    dense = (rng.random(chance.shape) < chance) * rng.uniform(0.3, 3, chance.shape)
    dense[-1] += 1
    return sparse.csr_array(dense.astype(np.float32))


def dense_loss(objective, rows, table, counts, noise_weights, penalty_weights, noise):
    def scores(others):
        return jax.vmap(jax.vmap(objective.score, (None, 0)), (0, None))(rows, others)

    if not isinstance(noise, dict):  # each row's share of draws from each row of the table
        expected = (noise * jax.nn.softplus(scores(table))).sum(axis=1)
    else:
        u = objective.scale * jax.vmap(objective.project)(rows)
        kappa = (1 + jnp.pi * jnp.einsum("id,de,ie->i", u, noise["covariance"], u) / 8) ** -0.5
        expected = jax.nn.softplus(kappa * (u @ noise["mean"])) / kappa
    penalty = objective.l2 / 2 * penalty_weights @ (rows**2).sum(axis=1)
    return (counts * jax.nn.softplus(-scores(table))).sum() + noise_weights @ expected + penalty


DENSE_GRADIENT = jax.jit(jax.value_and_grad(dense_loss, 1))


@pytest.mark.parametrize("moving", ["documents", "ngrams"])
@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize("name", OBJECTIVES)
def test_a_half_epoch_follows_jax_grad(backend, name, sampled, moving):
    rng, objective = np.random.default_rng(0), Objective.named(name, alpha=4, l2=0.05)
    settings = SolverSettings("alternating", objective, 16, NEGATIVES, sampled, 1, 1.0, 0)
    counts = random_counts(rng)

    def start(span):
        rows = rng.normal(0.1, 0.4, (span.stop - span.start, 16)).astype(np.float32)
        return rows / np.linalg.norm(rows, axis=1, keepdims=True) if name == "cosine" else rows

    documents = alternating.document_side(counts, settings, backend, start, momentum=0.0)
    ngrams = alternating.ngram_side(counts, settings, backend, start)
    dense = counts.toarray()
    lengths, totals = dense.sum(axis=1), dense.sum(axis=0)
    if moving == "documents":
        side, other, weights = documents, ngrams, (NEGATIVES * lengths, lengths)
    else:
        drawn = NEGATIVES * lengths.sum() * totals**0.75 / (totals**0.75).sum()
        side, other, weights, dense = ngrams, documents, (drawn, totals + drawn), dense.T
    assert len(side.spans) > 2

    fixed = alternating.freeze(other, side, settings, 0)
    table, before = np.asarray(widen(fixed.table))[: dense.shape[1]], side.rows()
    np.testing.assert_allclose(table, other.rows(), rtol=2**-8)
    noise = fixed.noise
    assert isinstance(noise, list if sampled else dict)
    if sampled:
        noise = np.empty(dense.shape, np.float32)
        for span, drawn in zip(side.spans, fixed.noise, strict=True):
            noise[span] = np.bincount(drawn, minlength=len(table)) / len(drawn)
    loss, gradient = DENSE_GRADIENT(objective, before, table, dense, *weights, noise)

    reported = side.improve(fixed, 0.1)
    if name == "cosine" and not sampled:
        second = np.asarray(noise["covariance"]) + np.outer(noise["mean"], noise["mean"])
        gradient = np.linalg.solve(16 * second + 0.3 * np.eye(16), gradient.T).T.astype(np.float32)
        gradient -= before * (gradient * before).sum(axis=1, keepdims=True)
    lengths = np.linalg.norm(gradient, axis=1, keepdims=True)
    expected = jax.vmap(objective.project)(before - 0.1 * gradient / np.maximum(lengths, 1e-30))
    # In bfloat16 the table's unit rows are a little off length 1, which the dense cosine undoes.
    tolerance = 1e-3 if name == "cosine" else 1e-5
    np.testing.assert_allclose(sum(reported), loss, rtol=tolerance)
    np.testing.assert_allclose(side.rows(), expected, atol=tolerance)


@pytest.mark.parametrize("width", [3, 16, 100, 128])
@pytest.mark.parametrize("scale", [0.01, 1.0, 50.0])
@pytest.mark.parametrize("name", ["cpu", "xla"])
def test_the_attraction_equals_jax_grad_at_any_width_and_score(name, width, scale):
    rng = np.random.default_rng(width)
    counts = random_counts(rng)
    rows, others = (jnp.asarray(rng.normal(size=(n, width)) / width**0.25) for n in (32, 150))
    table = np.asarray(others.astype(jnp.bfloat16).view(jnp.uint16))
    padded = np.pad(counts.toarray()[2:], ((0, 13), (0, 0)))

    def losses(rows):
        return (padded * jax.nn.softplus(-scale * rows @ widen(table).T)).sum(axis=1)

    if name == "cpu":
        (nonzeros,) = cpu_kernels.split(counts, [slice(2, 21)])
        loss, gradient = cpu_kernels.attraction(nonzeros, np.asarray(rows), table, scale)
    else:
        lengths = np.array(
            [np.pad(n, (0, 32 - len(n))) for n in np.split(np.diff(counts.indptr), [2])]
        )
        nonzeros = xla.cut(counts, lengths, np.array([0, 1]), (2, 20, 8))
        batches = jax.tree.map(lambda array: array[1], nonzeros)
        zeros = jnp.zeros(32), jnp.zeros_like(rows)
        objective = Objective(True, scale)
        loss, gradient = xla.attraction(objective, batches, rows.__getitem__, table, zeros)
    expected = jax.grad(lambda rows: losses(rows).sum())(rows)
    np.testing.assert_allclose(loss, losses(rows), rtol=2e-5)
    np.testing.assert_allclose(gradient, expected, atol=5e-5 * np.abs(expected).max())


def test_auto_takes_the_kernel_only_on_a_cpu(monkeypatch):
    for platform, name in [("cpu", "cpu"), ("gpu", "xla"), ("tpu", "xla")]:
        monkeypatch.setattr(jax, "default_backend", lambda platform=platform: platform)
        assert choose_backend("auto").name == name


def test_the_kernel_reads_past_two_to_the_31(tmp_path):
    """The files are nearly all holes."""
    first = 2**31 + 5
    columns, counts = (
        np.asarray(np.memmap(tmp_path / kind, kind, "w+", shape=first + 2))
        for kind in ("int32", "float32")
    )
    columns[first:], counts[first:] = [1, 2], [3, 4]
    table = np.asarray(jnp.eye(3, dtype=jnp.bfloat16).view(jnp.uint16))
    nonzeros = cpu_kernels.Nonzeros(np.array([first, first + 2]), columns, counts)
    loss, gradient = cpu_kernels.attraction(nonzeros, np.zeros((1, 3), np.float32), table, 1.0)
    np.testing.assert_allclose(loss, [7 * np.log(2)], rtol=1e-4)
    np.testing.assert_allclose(gradient, [[0, -1.5, -2]], atol=1e-4)
