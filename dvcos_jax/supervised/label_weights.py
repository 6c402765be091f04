"""Label weights: an n-gram that tells the classes apart counts for more in the vectors."""

import zlib
from copy import copy

import numpy as np
from scipy import sparse

from dvcos_jax.supervised.linear.regressions import RegressionRecipe
from dvcos_jax.supervised.linear.scorer import fit_scorer, scored_members
from dvcos_jax.supervised.views.naive_bayes import largest_ratios
from dvcos_jax.text.ordering import Order

_MOST_GUESSED = 200_000  # texts; they are copied several times


def label_weights(
    counts: sparse.csr_array,
    labelled: np.ndarray,
    members: sparse.csr_array,
    exclusive: bool,
    unlabelled: np.ndarray,
    recipe: RegressionRecipe,
    text_weights: np.ndarray | None = None,
) -> np.ndarray:
    """A weight for each n-gram, by its largest Naive Bayes ratio `|r|` over the classes.

    Zhang and Arefyev (2022) keep an occurrence with the chance `min(1, exp(|r| / 2) / 3)`. Such
    weights write each training text's own label into its vector. Ratios from the model's labels
    for other texts do not, so their weights can be steeper.

    `labelled` and `unlabelled` are rows of `counts`, and `members` and `text_weights` are those of
    the first.
    """
    if recipe.joined and len(unlabelled) >= len(labelled):
        others = counts[unlabelled[:: -(-len(unlabelled) // _MOST_GUESSED)]]
        guessed = _second_class(counts[labelled], members, others, recipe, text_weights)
        return np.minimum(1, np.exp(largest_ratios(others, guessed)) / 8)
    ratios = largest_ratios(counts[labelled], scored_members(members, exclusive), text_weights)
    return np.minimum(1, np.exp(ratios / 2) / 3)


def labels_checksum(
    places: np.ndarray, members: sparse.csr_array, text_weights: np.ndarray | None, C: float
) -> int:
    """Sums up what `label_weights` reads beside the counts. `places` are the texts' sorted rows."""
    total = 0
    for values in (places, members.indices, members.indptr, [C], text_weights):
        total = zlib.crc32(np.array([] if values is None else values, "<f8").tobytes(), total)
    return total


def unlabelled_rows(order: Order, prints: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """One row for each distinct text that is no copy of a labelled one, sorted by text."""
    return order.firsts[~np.isin(prints[order.firsts], prints[labelled])]


def _second_class(
    known: sparse.csr_array,
    members: sparse.csr_array,
    new: sparse.csr_array,
    recipe: RegressionRecipe,
    text_weights: np.ndarray | None,
) -> sparse.csr_array:
    """`[new texts, 1]`: 1 where the bag's regression chooses the second of two classes."""
    recipe = copy(recipe)
    recipe.use_bag = True
    no_vectors, none_new = (np.empty((rows.shape[0], 0), np.float32) for rows in (known, new))
    scorer, _, _ = fit_scorer(known, no_vectors, members, True, [], recipe, None, text_weights)
    return sparse.csr_array(scorer.scores(scorer.viewer.view(new, none_new)) > 0, dtype=np.float32)
