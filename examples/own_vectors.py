"""Trains document vectors with a similarity, a noise and an optimiser of its own."""

import jax
import jax.numpy as jnp
import optax
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

from dvcos_jax import benchmark_texts
from dvcos_jax.docvec.core import PairBatch, PairSampler, Tables, count_ngrams
from dvcos_jax.docvec.objectives import pair_losses

texts, labels = benchmark_texts("demo")  # Python's docstrings, on six subjects
counts = count_ngrams(texts, max_ngram=1, min_documents=3)[1].sign()
sampler = PairSampler(counts, negatives=5, batch_size=2048, noise=counts.sum(axis=0))
start = 0.02 * jax.random.normal(jax.random.key(0), (sum(counts.shape), 32))
tables, optimizer = Tables(*jnp.split(start, [len(texts)])), optax.adam(0.01)


def similarity(document: jax.Array, ngram: jax.Array) -> jax.Array:
    return 2 * document @ ngram / jnp.sqrt(1 + ngram @ ngram)


def loss(tables: Tables, batch: PairBatch) -> jax.Array:
    documents, ngrams = tables.documents[batch.documents], tables.ngrams[batch.ngrams]
    return jnp.dot(batch.real, pair_losses(similarity, documents, ngrams[:, 0], ngrams[:, 1:]))


def step(state: tuple, batch: PairBatch) -> tuple:
    updates, kept = optimizer.update(jax.grad(loss)(state[0], batch), state[1], state[0])
    return (optax.apply_updates(state[0], updates), kept), None


state = tables, optimizer.init(tables)
for epoch in range(30):
    for batches in sampler.epoch(epoch):
        state, _ = jax.lax.scan(step, state, batches)
scores = cross_val_score(LogisticRegression(max_iter=1000), state[0].documents, labels, cv=5)
print(f"Accuracy over five folds, transductive: {scores.mean():.1%}")
