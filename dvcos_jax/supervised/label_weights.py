"""Label weights: an n-gram that tells the classes apart counts for more in the vectors."""

import math
import zlib

import numpy as np
from scipy import sparse

from dvcos_jax.supervised.inputs import Inputs
from dvcos_jax.supervised.linear.scorer import fit_scorer
from dvcos_jax.supervised.targets import Targets
from dvcos_jax.supervised.views.naive_bayes import largest_ratios
from dvcos_jax.supervised.views.protocol import RegressionRecipe
from dvcos_jax.text.ordering import Order

_MOST_GUESSED = 200_000  # texts; they are copied several times


def label_weights(
    counts: sparse.csr_array,
    labelled: np.ndarray,
    targets: Targets,
    unlabelled: np.ndarray,
    recipe: RegressionRecipe,
) -> np.ndarray:
    """Returns a weight for each n-gram, by its largest Naive Bayes ratio `|r|` over the classes.

    Zhang and Arefyev (2022) keep an occurrence with the chance `min(1, exp(|r| / 2) / 3)`. Such
    weights write each training text's own label into its vector. Ratios from the model's guesses
    for other texts do not, so where there are enough of those, the weights can be steeper.

    `labelled` and `unlabelled` are rows of `counts`, and `targets` are those of the first.
    """
    if recipe.joined and len(unlabelled) >= len(labelled):
        others = counts[unlabelled[:: math.ceil(len(unlabelled) / _MOST_GUESSED)]]
        guesses = _guess_two_classes(counts[labelled], targets, others, recipe)
        return np.minimum(1, np.exp(largest_ratios(others, guesses)) / 8)
    ratios = largest_ratios(counts[labelled], targets.scored())
    return np.minimum(1, np.exp(ratios / 2) / 3)


def labels_checksum(places: np.ndarray, targets: Targets, C: float) -> int:
    """Sums up what `label_weights` reads beside the counts. `places` are the texts' sorted rows."""
    members = targets.members
    weights = np.empty(0) if targets.weights is None else targets.weights
    total = 0
    for values in (places, members.indices, members.indptr, [C], weights):
        total = zlib.crc32(np.array(values, "<f8").tobytes(), total)
    return total


def unlabelled_rows(order: Order, prints: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """Returns one row for each distinct text that is no copy of a labelled one, sorted by text."""
    return order.firsts[~np.isin(prints[order.firsts], prints[labelled])]


def _guess_two_classes(
    known: sparse.csr_array, targets: Targets, new: sparse.csr_array, recipe: RegressionRecipe
) -> Targets:
    """Labels the `new` texts by a regression on the counts of the `known` ones."""
    recipe = recipe._replace(use_bag=True)
    scorer = fit_scorer(Inputs.without_vectors(known), targets, [], recipe).scorer
    is_second_class = scorer.scores(scorer.rows(Inputs.without_vectors(new))) > 0
    return Targets(sparse.csr_array(is_second_class, dtype=np.float32), exclusive=True)
