"""Logistic regressions, each class against the rest: one on each view, or one on them all."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dvcos_jax.common.threads import thread_map
from dvcos_jax.supervised.linear.logistic import fit_logistic, log_odds
from dvcos_jax.supervised.views.naive_bayes import Ratios
from dvcos_jax.supervised.views.spelling import spellings
from dvcos_jax.supervised.views.viewer import Viewer, Views, centre_and_scale
from dvcos_jax.text.columns import take_columns
from dvcos_jax.text.vocabulary import document_frequencies

_BAG, _WORDS, _VECTORS = range(3)
_C_APART = {_BAG: 10.0, _WORDS: 10.0, _VECTORS: 3.0}
_C_JOINED = {_BAG: 7.0, _WORDS: 0.5, _VECTORS: 3.0}
BAG_MIN_DOCUMENTS = 2
MOST_WEIGHTS = 1 << 26  # in one view, over all classes; beyond it, the rarest n-grams stay out
_SMOOTHING_APART, _SMOOTHING_JOINED = 1.0, 2.0
_MOST_WORDS_TO_SPELL = 1_500_000  # (text, word) pairs; each becomes about ten


class Regressions(NamedTuple):
    viewer: Viewer
    weights: list[np.ndarray]  # for each view, `[features, classes]`
    biases: np.ndarray  # `[classes, regressions]`, over and above the log odds of the class
    covers: np.ndarray  # `[views, regressions]`: 1 where the regression reads the view

    def scores(self, counts: sparse.csr_array, vectors: np.ndarray) -> np.ndarray:
        """`[texts, classes, regressions]`."""
        views = self.viewer.view(counts, vectors)
        products = [view @ weights for view, weights in zip(views, self.weights, strict=True)]
        return np.stack(products, axis=-1) @ self.covers + self.biases


class RegressionRecipe:
    """What all fits to parts of one corpus share. `words` name the first columns of its counts."""

    def __init__(
        self, counts: sparse.csr_array, words: Sequence[str], use_bag: bool, joined: bool, C: float
    ) -> None:
        self.words, self.use_bag, self.joined = len(words), use_bag, joined
        affordable = np.count_nonzero(counts.indices < len(words)) <= _MOST_WORDS_TO_SPELL
        self.spellings = spellings(words) if use_bag and affordable else None
        # For each regression, the views that it reads and the inverse penalty on each.
        plans = [_C_JOINED] if joined else [{view: c} for view, c in _C_APART.items()]
        self.plans = [{view: C * c for view, c in plan.items()} for plan in plans]


def fit_regressions(
    counts: sparse.csr_array,
    vectors: np.ndarray,
    members: sparse.csr_array,
    recipe: RegressionRecipe,
    text_weights: np.ndarray | None = None,
) -> Regressions:
    texts, classes = members.shape
    counted = np.ones(texts) if text_weights is None else text_weights
    frequencies = document_frequencies(counts) * recipe.use_bag
    bag_columns = _commonest(frequencies, BAG_MIN_DOCUMENTS, classes)
    word_columns = _commonest(frequencies[: recipe.words], 1, classes)
    smoothing = _SMOOTHING_JOINED if recipe.joined else _SMOOTHING_APART
    ratios = Ratios(take_columns(counts, bag_columns), members, smoothing, text_weights)
    bag_scale = 1.0
    squares = np.asarray(sum(np.square(b).sum(axis=1) for b in ratios) / classes, np.float32)
    if recipe.joined:  # one scale for all bags, so a text with more evidence leans more on its bag
        bag_scale = (1 + float(frequencies[bag_columns] @ squares) / texts) ** -0.5
        squares = np.zeros_like(squares)
    viewer = Viewer(
        bag_columns,
        squares,
        word_columns,
        np.asarray(1 + np.log((1 + texts) / (1 + frequencies[word_columns])), np.float32),
        *centre_and_scale(vectors),
    )
    spelled = None if recipe.spellings is None else recipe.spellings[word_columns]
    features, widths = _features(viewer.view(counts, vectors), spelled, recipe)
    sizes = len(bag_columns), len(word_columns), vectors.shape[1]
    weights = [np.zeros((size, classes), np.float32) for size in sizes]
    biases, by_class = np.zeros((classes, len(features)), np.float32), members.tocsc()

    def fit(job: tuple[int, slice]) -> None:
        number, block = job
        plan, inside = recipe.plans[number], by_class[:, block].toarray() > 0
        C, lengths = max(plan.values()), [widths[view] for view in plan]
        # Scaling a view by the root of a number multiplies its own C by that number.
        scales = np.sqrt(np.array(list(plan.values())) / C, dtype=np.float32)
        factors = np.repeat(np.outer(scales, np.ones(inside.shape[1], np.float32)), lengths, axis=0)
        if _BAG in plan:
            factors[: widths[_BAG]] *= bag_scale * ratios.of(block)
        found, bias = fit_logistic(features[number], inside, C, factors, counted)
        for view, part in zip(plan, np.split(found, np.cumsum(lengths)[:-1]), strict=True):
            by_word = view == _WORDS and spelled is not None
            weights[view][:, block] = spelled @ part if by_word else part
        biases[block, number] = bias - log_odds(counted @ inside, counted.sum())

    used = [number for number, rows in enumerate(features) if rows.nnz]
    thread_map(fit, [(number, block) for number in used for block in ratios.blocks])
    covers = [[view in plan for plan in recipe.plans] for view in range(len(weights))]
    return Regressions(viewer, weights, biases, np.array(covers, np.float32))


def _features(
    views: Views, spelled: sparse.csr_array | None, recipe: RegressionRecipe
) -> tuple[list[sparse.csr_array], list[int]]:
    """The rows that each regression reads, and the width that each view takes in them."""
    words = views.words if spelled is None else views.words @ spelled
    parts = views.bag, words, sparse.csr_array(views.vectors)
    joined = [sparse.hstack([parts[view] for view in plan], format="csr") for plan in recipe.plans]
    return joined, [part.shape[1] for part in parts]


def _commonest(frequencies: np.ndarray, least: int, classes: int) -> np.ndarray:
    columns = np.flatnonzero(frequencies >= least)
    kept = np.argsort(-frequencies[columns], kind="stable")[: MOST_WEIGHTS // classes]
    return np.sort(columns[kept]).astype(np.int32)
