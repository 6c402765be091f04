"""One suite for both back ends. The truth is `jax.grad` of the loss written out densely."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export
from scipy import sparse

from dvcos_jax.docvec import alternating, step
from dvcos_jax.docvec.backends import choose_backend, widen, xla
from dvcos_jax.docvec.noise import Moments, Sample
from dvcos_jax.docvec.objectives import Objective
from dvcos_jax.docvec.solver import Settings

NEGATIVES = 2.0
OBJECTIVES = ["cosine", "dot", "l2r"]


@pytest.fixture(params=["cpu", "xla"])
def backend(request):
    chosen = choose_backend(request.param)
    chosen.block_rows, chosen.block_nonzeros = 64, 400  # several blocks, some of them short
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

    if isinstance(noise, Sample):
        expected = jax.nn.softplus(scores(noise.rows)).mean(axis=1)
    else:
        u = objective.scale * jax.vmap(objective.project)(rows)
        kappa = (1 + jnp.pi * jnp.einsum("id,de,ie->i", u, noise.covariance, u) / 8) ** -0.5
        expected = jax.nn.softplus(kappa * (u @ noise.mean)) / kappa
    penalty = objective.l2 / 2 * penalty_weights @ (rows**2).sum(axis=1)
    return (counts * jax.nn.softplus(-scores(table))).sum() + noise_weights @ expected + penalty


@pytest.mark.parametrize("moving", ["documents", "ngrams"])
@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize("name", OBJECTIVES)
def test_a_half_epoch_follows_jax_grad(backend, name, sampled, moving):
    rng, objective = np.random.default_rng(0), Objective.named(name, alpha=4, l2=0.05)
    settings = Settings("alternating", objective, 16, NEGATIVES, sampled, 1, 1.0, 0)
    counts = random_counts(rng)

    def start(span):
        rows = rng.normal(0.1, 0.4, (span.stop - span.start, 16)).astype(np.float32)
        return np.asarray(jax.vmap(objective.project)(rows))

    documents = alternating.document_side(counts, settings, backend, start, momentum=0.0)
    ngrams = alternating.ngram_side(counts, settings, backend, start)
    dense = counts.toarray()
    lengths, totals = dense.sum(axis=1), dense.sum(axis=0)
    if moving == "documents":
        side, other, weights = documents, ngrams, (NEGATIVES * lengths, lengths)
    else:
        drawn = NEGATIVES * lengths.sum() * totals**0.75 / (totals**0.75).sum()
        side, other, weights, dense = ngrams, documents, (drawn, totals + drawn), dense.T
    assert len(side.blocks) > 2

    fixed = alternating.freeze(other, side, settings, rng)
    table, before = np.asarray(widen(fixed.table)), side.rows()
    np.testing.assert_allclose(table, other.rows(), rtol=2**-8)
    noise = fixed.noise(side.blocks[0])
    assert isinstance(noise, Sample if sampled else Moments)
    loss, gradient = jax.value_and_grad(dense_loss, 1)(
        objective, before, table, dense, *weights, noise
    )

    reported = side.improve(fixed._replace(noise=lambda _: noise), 0.1)
    if name == "cosine" and not sampled:
        second = np.asarray(noise.covariance) + np.outer(noise.mean, noise.mean)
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
def test_the_attraction_equals_jax_grad_at_any_width_and_score(backend, width, scale):
    rng = np.random.default_rng(width)
    counts = random_counts(rng)
    rows, others = (jnp.asarray(rng.normal(size=(n, width)) / width**0.25) for n in (32, 150))
    table = backend.table([(others, 150)])
    padded = np.pad(counts.toarray()[2:], ((0, 13), (0, 0)))

    def losses(rows):
        return (padded * jax.nn.softplus(-scale * rows @ widen(table).T)).sum(axis=1)

    nonzeros = backend.prepare(counts, [slice(0, 2), slice(2, 21)])[1]
    loss, gradient = backend.attraction(nonzeros, rows, table, Objective(True, scale))
    expected = jax.grad(lambda rows: losses(rows).sum())(rows)
    np.testing.assert_allclose(loss, losses(rows), rtol=2e-5)
    np.testing.assert_allclose(gradient, expected, atol=5e-5 * np.abs(expected).max())


def test_auto_takes_the_kernel_only_on_a_cpu(monkeypatch):
    for platform, name in [("cpu", "cpu"), ("gpu", "xla"), ("tpu", "xla")]:
        monkeypatch.setattr(jax, "default_backend", lambda platform=platform: platform)
        assert choose_backend("auto").name == name


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_the_xla_path_lowers_for_accelerators(platform):
    (pieces,) = choose_backend("xla").prepare(
        random_counts(np.random.default_rng(0)), [slice(0, 21)]
    )
    rows, ones = jnp.ones((32, 16)), jnp.ones(32)

    def half_epoch(rows, table):
        pull = xla._attraction(pieces, rows, table, Objective(True, 4.0))
        noise, state = Moments(rows[0], jnp.eye(16)), step.State(rows, rows)
        return step.step(
            Objective(True, 4.0), noise, state, step.Weights(ones, ones), pull, 0.1, 0.7
        )

    lower = export.export(jax.jit(lambda *a: half_epoch(*a)[0].rows), platforms=[platform])
    assert lower(rows, jnp.ones((150, 16), jnp.uint16)).out_avals[0].shape == (32, 16)
