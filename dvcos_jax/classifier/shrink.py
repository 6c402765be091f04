"""Makes a trained model small: it keeps the n-grams that matter most, and rounds their numbers.

Each n-gram's weights, and each vector, are worth their expected squared effect on a text's score.
Those that are worth most for their bytes are kept. The rounded numbers stay in their usual arrays,
so a small model predicts as any other does, and `common.packing` makes its file small.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dvcos_jax.classifier.features.base import View
from dvcos_jax.classifier.features.ngrams import BagView, LettersView, WordsView
from dvcos_jax.classifier.model import Predictor
from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.seen import UNKNOWN
from dvcos_jax.docvec.model import Documents, Embedding
from dvcos_jax.docvec.noise import widen
from dvcos_jax.text.characters import RunWeights
from dvcos_jax.text.vocabulary import pruned

_FEWEST = 20  # of each part's n-grams
_NEAR_ENOUGH = 0.97  # of the size that was asked for
_MOST_TRIES = 12
_SHARE_FOR_SEEN = 0.15  # of the size, at most, for the record of the training texts
_BYTES_FOR_A_NAME, _BYTES_FOR_A_WEIGHT, _BYTES_FOR_A_DIMENSION = 3.0, 0.3, 0.25
_LEVELS = 127  # at most, on each side of zero
_RAREST = 0.5  # an n-gram with no vector is in about this many texts for each of the last with one


class Rounding(NamedTuple):
    """The gaps between rounded numbers, as shares of the numbers' root mean square."""

    vectors: float
    weights: float


_FINE, _COARSE = Rounding(0.1, 0.05), Rounding(1.2, 0.5)


def shrunk(model: Predictor, limit: float, size_of: Callable[[Predictor], int]) -> Predictor:
    """Returns about the best model whose saved size, by `size_of`, is at most `limit` bytes."""
    if model.pretrained is not None:
        raise DvcosError(
            "Most of this model is its encoder, which cannot be shrunk. Train one without "
            "`encoder`, or with a smaller one."
        )
    model = replace(model, seen=model.seen.within(_SHARE_FOR_SEEN * limit))
    ranks, total_bytes = _ranks(model)

    def tried(share: float, steps: Rounding = _COARSE) -> tuple[Predictor, int]:
        small = _reduced(model, [own <= share for own in ranks], steps)
        return small, size_of(small)

    best, least = tried(0)
    if least > limit:
        model = replace(model, seen=UNKNOWN)
        best, least = tried(0)
    if least > limit:
        raise DvcosError(
            f"Shrunk, this model takes at least {np.ceil(least / 1e3) / 1e3:g} MB, with hardly "
            f"an n-gram left. Raise `megabytes`, or train with fewer `dimensions`."
        )
    # The size is nearly a straight line in the share, so each try aims along the last one's line.
    fits, too_large, share = 0.0, np.inf, min((limit - least) / total_bytes, 1)
    for _ in range(_MOST_TRIES):
        small, size = tried(share)
        if size > limit:
            too_large = share
        elif share == 1:
            fine, size = tried(1, _FINE)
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


def _ranks(model: Predictor) -> tuple[list[np.ndarray], float]:
    """Ranks the features of each view, and then the vectors, and estimates the bytes of them all.

    A rank is the share of those bytes that the features which are worth more take up.
    """
    embedding = model.vector_model.embedding
    frequencies = _frequencies(model)
    parts = [
        (_worth(view, weights, frequencies), _BYTES_FOR_A_WEIGHT * weights.shape[1])
        for view, weights in zip(model.scorer.views, model.scorer.weights, strict=True)
    ]
    if embedding is not None:
        worth = frequencies[embedding.columns] * embedding.weights**2
        parts.append((worth, _BYTES_FOR_A_DIMENSION * len(embedding.start)))
    costs = np.concatenate([np.full(len(own), _BYTES_FOR_A_NAME + cost) for own, cost in parts])
    worths = np.concatenate([own / (own.sum() or 1) for own, _ in parts])
    order = np.argsort(-worths / costs, kind="stable")
    shares = np.empty(len(costs))
    shares[order] = np.cumsum(costs[order]) / costs.sum()
    ranks = np.split(np.minimum(shares, 1), np.cumsum([len(own) for own, _ in parts[:-1]]))
    for own in ranks:
        own[np.argsort(own, kind="stable")[:_FEWEST]] = 0
    return ranks, float(costs.sum())


def _frequencies(model: Predictor) -> np.ndarray:
    """Estimates how common each n-gram is, by Zipf's law. The vectors are in order of that."""
    frequencies = np.full(len(model.vector_model.vocabulary), _RAREST)
    if (embedding := model.vector_model.embedding) is not None:
        count = len(embedding.columns)
        frequencies[embedding.columns] = count / (np.arange(count) + 1 + count / 10_000)
    return frequencies


def _worth(view: View, weights: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """Returns each feature's worth. A view that is kept whole has no features to rank."""
    squares = np.einsum("ij,ij->i", weights, weights, dtype=np.float64)
    if isinstance(view, BagView):
        return squares * frequencies[view.columns]
    if isinstance(view, WordsView | LettersView):
        idf = view.idf if isinstance(view, WordsView) else view.runs.idf[:-1]
        return squares * idf**2 * np.exp(-idf)  # The exponential undoes the idf's logarithm.
    return np.empty(0)


def _reduced(model: Predictor, kept: list[np.ndarray], steps: Rounding) -> Predictor:
    """Keeps the marked features and vectors, and nothing that only describes the training texts."""
    vectors, scorer = model.vector_model, model.scorer
    by_view = list(zip(scorer.views, scorer.weights, kept, strict=False))
    wanted = [
        view.columns[own] for view, _, own in by_view if isinstance(view, BagView | WordsView)
    ]
    if vectors.embedding is not None:
        wanted.append(vectors.embedding.columns[kept[-1]])
    vocabulary, columns = pruned(vectors.vocabulary, np.concatenate([[0], *wanted]))
    columns = columns.astype(np.int32)
    embedding = vectors.embedding and _fewer_vectors(vectors.embedding, kept[-1], columns, steps)
    views, weights = zip(*(_narrower(*part, columns, steps) for part in by_view), strict=True)
    no_vectors = np.empty((0, vectors.documents.vectors.shape[1]), np.float32)
    documents = Documents.of([], no_vectors, None)
    # With words gone, a rare word would be taken for a typo of a common one.
    has_every_word = len(vocabulary.words) == len(vectors.vocabulary.words)
    return replace(
        model,
        vector_model=replace(
            vectors, vocabulary=vocabulary, embedding=embedding, documents=documents, prints=None
        ),
        scorer=scorer._replace(views=views, weights=list(weights)),
        members=sparse.csr_array((0, model.members.shape[1]), dtype=np.float32),
        inherited=None,
        speller=model.speller if has_every_word else None,
        index=None,
        familiarity=None,
        numbers=None,
        held_out=None,
        is_shrunk=True,
    )


def _narrower(
    view: Any, weights: np.ndarray, kept: np.ndarray, columns: np.ndarray, steps: Rounding
) -> tuple[View, np.ndarray]:
    if isinstance(view, BagView):
        squares = _rounded(np.sqrt(view.ratio_squares[kept]), steps.weights) ** 2
        view = BagView(columns[view.columns[kept]], squares)
    elif isinstance(view, WordsView):
        view = WordsView(columns[view.columns[kept]], _rounded(view.idf[kept], _FINE.weights))
    elif isinstance(view, LettersView):
        idf = _rounded(view.runs.idf[np.append(kept, True)], _FINE.weights)
        view = LettersView(RunWeights(view.runs.keys[kept], idf))
    else:
        return view, weights
    return view, _rounded(weights[kept], steps.weights)


def _fewer_vectors(
    embedding: Embedding, kept: np.ndarray, columns: np.ndarray, steps: Rounding
) -> Embedding:
    rows = _rounded(np.asarray(widen(embedding.ngrams[kept])), steps.vectors)
    noise = embedding.noise
    if "rows" in noise:
        noise = noise | {"rows": _rounded(noise["rows"], _FINE.vectors)}
    return replace(
        embedding,
        columns=columns[embedding.columns[kept]],
        weights=np.exp(_rounded(np.log(embedding.weights[kept] + 1e-6), _FINE.vectors)),
        ngrams=(rows.view(np.uint32) >> 16).astype(np.uint16),
        noise=noise,
    )


def _rounded(values: np.ndarray, share: float) -> np.ndarray:
    """Rounds to whole multiples of a step, which is that `share` of the root mean square."""
    if not values.any():
        return values
    step = max(share * np.sqrt(np.mean(np.square(values))), np.abs(values).max() / _LEVELS)
    return np.asarray(np.rint(values / step) * step + 0.0, np.float32)  # The sum leaves no -0.
