"""Lets the pool of unlabelled texts teach: their classes are guessed, and a regression learns them.

That regression joins the others in the stack. Each fold guesses anew without its held-out labels,
and the stack is fitted to true labels alone, so the guesses count for as much as they help.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse, special

from dvcos_jax.classifier.features.base import Features, Inputs, Rows
from dvcos_jax.classifier.logistic import Regressions, fit_logistic
from dvcos_jax.classifier.targets import Targets, class_blocks
from dvcos_jax.runtime.resources import thread_map

_NEIGHBOURS, _BLOCK = 10, 2048
_SHARE_OF_NEIGHBOURS, _HOPS = 0.8, 4
_SHARPNESS, _SHARPNESS_OF_NAMES, _COSINE_SCALE = 1.0, 2.0, 20.0
_HUB_SHARE, _HUB_PENALTY = 0.3, 0.5
_BALANCE, _BALANCE_STEPS = 0.7, 8
_ROUNDS = 2
_C, _TRUE_LABEL_WEIGHT = 15.0, 5.0
_PRIOR_WEIGHTS = 0.5, 1.0  # beside labels, and beside names
_SHARE_OF_THE_OTHERS = 0.5  # of their own prior weights


def teach(regressions: Regressions, inputs: Inputs, targets: Targets, C: float) -> Regressions:
    """Adds the regression that learns from `inputs.pool`, if there is one, and from the `targets`.

    It reads the encoder's vectors, or else the features that texts are compared by.
    """
    if (pool := inputs.pool) is None:
        return regressions
    kind = compared_features(regressions.features)
    rows, own = kind.transform(pool), kind.transform(inputs)
    scores = regressions.unstacked_scores(pool)
    if is_binary := targets.exclusive and not targets.softmax:
        scores = np.hstack([-scores, scores]) / 2
    share_of_names = min(2 * inputs.described / own.shape[0], 1)
    guesses = guess(scores, rows, pool.graph, share_of_names)

    chosen = sparse.eye_array(scores.shape[1], format="csr")[guesses.argmax(axis=1)]
    labels = sparse.vstack([targets.label_matrix, chosen[:, int(is_binary) :]], format="csc")
    counted = np.append(_TRUE_LABEL_WEIGHT * targets.text_weights(), guesses.max(axis=1))
    both = np.vstack([own, rows]) if isinstance(own, np.ndarray) else sparse.vstack([own, rows])

    def fit(block: slice) -> np.ndarray:
        return fit_logistic(both, labels[:, block].toarray(order="C"), C * _C, None, counted, True)[
            0
        ]

    # Its biases would repeat the guessed sizes of the classes, which are what is least known.
    weights = np.hstack(thread_map(fit, class_blocks(labels.shape[1])))
    prior = float(np.interp(share_of_names, [0, 1], _PRIOR_WEIGHTS)) / (1 + is_binary)
    others = regressions._replace(prior_weights=_SHARE_OF_THE_OTHERS * regressions.prior_weights)
    return others.with_regression(kind, weights, prior)


def compared_features(features: tuple[Features, ...]) -> Features:
    """Returns the encoder's features, or else the first kind that texts are compared by."""
    of_encoder = (kind for kind in features if kind.reads == "encoded")
    return next(of_encoder, None) or next(kind for kind in features if kind.compares_texts)


def guess(
    scores: np.ndarray, rows: Rows, graph: sparse.csr_array | None, share_of_names: float
) -> np.ndarray:
    """Turns the pool's first `scores` into probabilities, `[texts, classes]`, that suit its shape.

    They are spread among neighbours, and each class is drawn towards the mean of its likely texts.
    Some names are near to every text and some to few. So as far as the scores rest on names, a
    class loses part of the score of its best texts, and the classes' sizes are partly evened out.
    """
    scores = scores * np.float32(
        np.interp(share_of_names, [0, 1], [_SHARPNESS, _SHARPNESS_OF_NAMES])
    )
    if share_of_names:
        best = max(int(_HUB_SHARE * len(scores) / scores.shape[1]), 1)
        scores -= scores.mean(axis=1, keepdims=True)
        scores -= _HUB_PENALTY * share_of_names * np.partition(scores, -best, 0)[-best:].mean(0)

    def spread(scores: np.ndarray) -> np.ndarray:
        chances = balance(special.softmax(scores, axis=1), _BALANCE * share_of_names)
        return chances if graph is None else propagate(chances, graph)

    guesses = spread(scores)
    for _ in range(_ROUNDS - 1):
        means = rows.T @ guesses**2
        means /= np.maximum(np.linalg.norm(means, axis=0), 1e-12)
        guesses = spread(scores / 2 + rows @ (_COSINE_SCALE * means))
    return guesses


def balance(chances: np.ndarray, strength: float) -> np.ndarray:
    """Scales the classes' odds towards equal sizes, which a `strength` of 1 reaches.

    This is Sinkhorn's scaling with a loose constraint on the columns (Chizat et al. 2018).
    """
    if not strength:
        return chances
    chances = np.maximum(chances, 1e-20)
    factors = np.ones(chances.shape[1], chances.dtype)
    for _ in range(_BALANCE_STEPS):
        factors = ((1 / (chances @ factors)) @ chances) ** -strength
        factors /= factors.max()
    chances *= factors
    return chances / chances.sum(axis=1, keepdims=True)


def propagate(chances: np.ndarray, graph: sparse.csr_array) -> np.ndarray:
    """Takes a few steps of label spreading (Zhou et al. 2004)."""
    own, spread = (1 - _SHARE_OF_NEIGHBOURS) * chances, chances
    for _ in range(_HOPS):
        spread = graph @ spread
        spread *= _SHARE_OF_NEIGHBOURS
        spread += own
    return spread / spread.sum(axis=1, keepdims=True)


def with_vectors(pool: Inputs, encoded: np.ndarray) -> Inputs:
    """Gives the pool an encoder's vectors, and their graph."""
    return replace(pool, encoded=encoded, graph=neighbour_graph(encoded))


def neighbour_graph(vectors: np.ndarray) -> sparse.csr_array:
    """Links each text and its nearest, by their cubed cosine, over the roots of their degrees.

    The neighbours are sought within a block of similar texts, so the time is about linear.
    """
    vectors = vectors - vectors.mean(axis=0)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)

    def link(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        block, count = vectors[rows], min(_NEIGHBOURS, len(rows) - 1)
        cosines = block @ block.T
        np.fill_diagonal(cosines, -2)
        nearest = np.argpartition(cosines, -count, axis=1)[:, -count:]
        strengths = np.maximum(np.take_along_axis(cosines, nearest, axis=1), 0.01) ** 3
        return strengths.ravel(), rows.repeat(count), rows[nearest.ravel()]

    links = thread_map(link, _split(vectors, np.arange(len(vectors))))
    strengths, starts, ends = map(np.concatenate, zip(*links, strict=True))
    graph = sparse.csr_array((strengths, (starts, ends)), shape=(len(vectors), len(vectors)))
    graph = graph + graph.T
    scale = sparse.diags_array(graph.sum(axis=1) ** -0.5)
    return sparse.csr_array(scale @ graph @ scale)


def _split(vectors: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """Halves the rows along their first principal component, until each part fits in a block."""
    if len(rows) <= _BLOCK:
        return [rows]
    sample = vectors[rows[:: len(rows) // _BLOCK]]
    direction = np.linalg.eigh(np.cov(sample.T))[1][:, -1].astype(np.float32)
    halves = np.array_split(rows[np.argsort(vectors[rows] @ direction, kind="stable")], 2)
    return [block for half in halves for block in _split(vectors, half)]
