"""Makes a trained model small: it keeps the n-grams that matter most, and quantises their numbers.

The importance of a feature's weights, or of an n-gram's vector, is its expected squared effect on a
text's score. Those with the most for their bytes are kept. The quantised numbers stay in their
usual arrays, so a small model predicts as any other does, and packing them makes its file small.
An encoder is rounded to int8 first, and if that is enough, nothing else changes.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dvcos_jax.classifier.features.base import quantize
from dvcos_jax.classifier.model import Model
from dvcos_jax.classifier.stack import LinearModel
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.seen import UNKNOWN
from dvcos_jax.docvec.model import Documents, Embedding, VectorModel
from dvcos_jax.docvec.noise import widen
from dvcos_jax.predictor.decoders import NO_POLICY
from dvcos_jax.text.vocabulary import prune_vocabulary

_FEWEST = 20  # of each part's n-grams
_NEAR_ENOUGH = 0.97  # of the size that was asked for
_MOST_TRIES = 12
_SHARE_FOR_SEEN = 0.15  # of the size, at most, for the record of the training texts
_BYTES_FOR_A_NAME, _BYTES_FOR_A_WEIGHT, _BYTES_FOR_A_DIMENSION = 3.0, 0.3, 0.25
_RAREST = 0.5  # an n-gram with no vector is in about this many texts for each of the last with one


class _Steps(NamedTuple):
    """The steps that `quantize` is given."""

    vectors: float
    weights: float


_FINE, _COARSE = _Steps(0.1, 0.05), _Steps(1.2, 0.5)


def shrink_model(
    model: Model,
    limit: float,
    size_of: Callable[[Model], int],
    frequencies: np.ndarray | None = None,
    weight_step: float = _COARSE.weights,
) -> Model:
    """Returns about the best model whose saved size, by `size_of`, is at most `limit` bytes.

    `frequencies` says how common each n-gram is, where that is known.
    """
    remedy = "train with fewer `dimensions`"
    model = replace(model, labels=replace(model.labels, policy=NO_POLICY))  # It held for the whole.
    if model.encoder is not None:
        model = replace(model, encoder=model.encoder.shrink())
        if size_of(model) <= limit:
            return model
        remedy = "train with a smaller `encoder` or none"
    model = replace(model, seen=model.seen.within(_SHARE_FOR_SEEN * limit))
    ranks, total_bytes = _rank(model.linear, model.vector_model, frequencies)
    coarse = _COARSE._replace(weights=weight_step)

    def attempt(share: float, steps: _Steps = coarse) -> tuple[Model, int]:
        small = _reduce(model, [own <= share for own in ranks], steps)
        return small, size_of(small)

    best, least = attempt(0)
    if least > limit:
        model = replace(model, seen=UNKNOWN)
        best, least = attempt(0)
    if least > limit:
        raise DvcosError(
            f"Shrunk, this model takes at least {np.ceil(least / 1e3) / 1e3:g} MB, with hardly "
            f"an n-gram left. Raise `megabytes`, or {remedy}."
        )
    # The size is nearly a straight line in the share, so each try aims along the last one's line.
    fits, too_large, share = 0.0, np.inf, min((limit - least) / total_bytes, 1)
    for _ in range(_MOST_TRIES):
        small, size = attempt(share)
        if size > limit:
            too_large = share
        elif share == 1:
            fine, size = attempt(1, _FINE)
            return fine if size <= limit else small
        else:
            best, fits = small, share
            if size >= _NEAR_ENOUGH * limit:
                break
        aim = (1 + _NEAR_ENOUGH) / 2 * limit
        share = min(share * (aim - least) / max(size - least, 1), 1)
        if not fits < share < too_large:
            share = (fits + min(too_large, 1)) / 2
    return best


def _rank(
    linear: LinearModel, vector_model: VectorModel, frequencies: np.ndarray | None
) -> tuple[list[np.ndarray], float]:
    """Ranks the features of each kind, and then the vectors, and estimates the bytes of them all.

    A rank is the share of those bytes that the more important features take up.
    """
    frequencies = _estimate_frequencies(vector_model) if frequencies is None else frequencies
    parts = []  # each one's importances, and the bytes of one entry
    for kind, weights in zip(linear.features, linear.weights, strict=True):
        squares = np.einsum("ij,ij->i", weights, weights, dtype=np.float64)
        cost = _BYTES_FOR_A_WEIGHT * weights.shape[1]
        parts.append((kind.importances(squares, frequencies), cost))
    if (embedding := vector_model.embedding) is not None:
        cost = _BYTES_FOR_A_DIMENSION * len(embedding.start)
        parts.append((frequencies[embedding.columns] * embedding.weights**2, cost))
    costs = np.concatenate([np.full(len(own), _BYTES_FOR_A_NAME + cost) for own, cost in parts])
    importances = np.concatenate([own / (own.sum() or 1) for own, _ in parts])
    order = np.argsort(-importances / costs, kind="stable")
    shares = np.empty(len(costs))
    shares[order] = np.cumsum(costs[order]) / costs.sum()
    ranks = np.split(np.minimum(shares, 1), np.cumsum([len(own) for own, _ in parts[:-1]]))
    for own in ranks:
        own[np.argsort(own, kind="stable")[:_FEWEST]] = 0
    return ranks, float(costs.sum())


def _estimate_frequencies(vector_model: VectorModel) -> np.ndarray:
    """Estimates how common each n-gram is, by Zipf's law. The vectors are in order of that."""
    frequencies = np.full(len(vector_model.vocabulary), _RAREST)
    if (embedding := vector_model.embedding) is not None:
        count = len(embedding.columns)
        frequencies[embedding.columns] = count / (np.arange(count) + 1 + count / 10_000)
    return frequencies


def _reduce(model: Model, kept: list[np.ndarray], steps: _Steps) -> Model:
    """Keeps the marked features and vectors, and nothing that only describes the training texts."""
    vectors, linear = model.vector_model, model.linear
    wanted = [kind.ngram_columns(own) for kind, own in zip(linear.features, kept, strict=False)]
    if vectors.embedding is not None:
        wanted.append(vectors.embedding.columns[kept[-1]])
    vocabulary, columns = prune_vocabulary(vectors.vocabulary, np.concatenate([[0], *wanted]))
    columns = columns.astype(np.int32)
    embedding = vectors.embedding and _reduce_vectors(vectors.embedding, kept[-1], columns, steps)
    no_vectors = np.empty((0, vectors.documents.vectors.shape[1]), np.float32)
    documents = Documents.of([], no_vectors, None)
    # With words gone, a rare word would be taken for a typo of a common one.
    has_every_word = len(vocabulary.words) == len(vectors.vocabulary.words)
    return replace(
        model.stripped(),
        vector_model=replace(
            vectors, vocabulary=vocabulary, embedding=embedding, documents=documents, prints=None
        ),
        linear=_reduce_features(linear, kept, columns, steps.weights),
        speller=model.speller if has_every_word else None,
    )


def _reduce_features(
    linear: LinearModel, kept: list[np.ndarray], columns: np.ndarray, step: float
) -> LinearModel:
    features, weights = list(linear.features), list(linear.weights)
    for place, own in enumerate(kept[: len(features)]):
        if len(own):  # A kind with no importances is kept whole.
            features[place] = features[place].shrink(own, columns, step)
            weights[place] = quantize(weights[place][own], step)
    return linear._replace(features=tuple(features), weights=weights)


def _reduce_vectors(
    embedding: Embedding, kept: np.ndarray, columns: np.ndarray, steps: _Steps
) -> Embedding:
    rows = quantize(np.asarray(widen(embedding.table[kept])), steps.vectors)
    noise = embedding.noise
    if "rows" in noise:
        noise = noise | {"rows": quantize(noise["rows"], _FINE.vectors)}
    return replace(
        embedding,
        columns=columns[embedding.columns[kept]],
        weights=np.exp(quantize(np.log(embedding.weights[kept] + 1e-6), _FINE.vectors)),
        ngrams=(rows.view(np.uint32) >> 16).astype(np.uint16),
        noise=noise,
    )
