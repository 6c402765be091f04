"""Weights each n-gram by how well it tells the classes apart, before the vectors train."""

import math
import zlib

import numpy as np
from scipy import sparse

from dvcos_jax.classifier.dataset import Dataset
from dvcos_jax.classifier.features import ngrams
from dvcos_jax.classifier.features.base import FeatureOptions, Inputs
from dvcos_jax.classifier.plan import Plan
from dvcos_jax.classifier.stack import fit_linear_model
from dvcos_jax.classifier.targets import Targets
from dvcos_jax.data.copies import Order
from dvcos_jax.runtime.resources import thread_map
from dvcos_jax.text.counts import row_blocks

# Each class's share of guesses that are left out, the ratios' smoothing, and the weights' divisor.
_GUESSES = 0.25, 4, 10
_GUESSES_OF_AN_EARLIER_RUN = 0, 2, 8  # which a checkpoint of format 1 or 2 must finish with
_MOST_GUESSED = 200_000  # texts


def weigh_ngrams(
    dataset: Dataset,
    counts: sparse.csr_array,
    plan: Plan,
    options: FeatureOptions,
    is_earlier_run: bool,
) -> tuple[np.ndarray, int]:
    """Returns the weights from the labels outside the folds, and a checksum of those labels."""
    rows, _ = plan.split(dataset.labelled)
    targets = dataset.targets.take(rows)
    unlabelled = unlabelled_rows(dataset.order, dataset.hashes.keys, dataset.labelled)
    weights = label_weights(counts, rows, targets, unlabelled, options, is_earlier_run)
    return weights, _checksum(dataset.order.places[rows], targets, options.settings.C)


def label_weights(
    counts: sparse.csr_array,
    labelled: np.ndarray,
    targets: Targets,
    unlabelled: np.ndarray,
    options: FeatureOptions,
    is_earlier_run: bool = False,
) -> np.ndarray:
    """Returns a weight for each n-gram, by its largest Naive Bayes ratio `|r|` over the classes.

    Zhang and Arefyev (2022) keep an occurrence with the chance `min(1, exp(|r| / 2) / 3)`. Such
    weights write each training text's own label into its vector. Ratios from the model's guesses
    for other texts do not, so where there are enough of those, the weights can be steeper.

    `labelled` and `unlabelled` are rows of `counts`, and `targets` are those of the first.
    """
    if not (options.joined and len(unlabelled) >= len(labelled)):
        ratios = ngrams.largest_ratios(counts, targets.scored(), 2, labelled)
        return np.minimum(1, np.exp(ratios / 2) / 3)
    others = unlabelled[:: math.ceil(len(unlabelled) / _MOST_GUESSED)]
    options = options._replace(use_bag=True)
    linear = fit_linear_model(Inputs.without_vectors(counts[labelled]), targets, [], options).model

    def guess(rows: np.ndarray) -> np.ndarray:
        return linear.scores(linear.transform(Inputs.without_vectors(counts[rows])))[:, 0]

    scores = np.concatenate(thread_map(guess, row_blocks(counts, others)))
    doubtful_share, a, divisor = _GUESSES_OF_AN_EARLIER_RUN if is_earlier_run else _GUESSES
    is_sure = np.ones(len(scores), bool)
    for side in (scores > 0, scores <= 0):
        if len(margins := np.abs(scores[side])):
            is_sure[side] = margins >= np.quantile(margins, doubtful_share)
    guesses = Targets(sparse.csr_array(scores[is_sure, None] > 0, dtype=np.float32), exclusive=True)
    ratios = ngrams.largest_ratios(counts, guesses, a, others[is_sure])
    return np.minimum(1, np.exp(ratios) / divisor)


def unlabelled_rows(order: Order, keys: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """Returns one row for each distinct text that is no copy of a labelled one, sorted by text."""
    return order.firsts[~np.isin(keys[order.firsts], keys[labelled])]


def _checksum(places: np.ndarray, targets: Targets, C: float) -> int:
    """Sums up what `label_weights` reads beside the counts. `places` are the texts' sorted rows."""
    matrix = targets.label_matrix
    weights = np.empty(0) if targets.weights is None else targets.weights
    total = 0
    for values in (places, matrix.indices, matrix.indptr, [C], weights):
        total = zlib.crc32(np.array(values, "<f8").tobytes(), total)
    return total
