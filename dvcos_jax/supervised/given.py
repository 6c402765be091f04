"""Checks the arguments of `DocClassifier.fit`, and lines them up row by row."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data import spool
from dvcos_jax.data.frames import names_of, remembered_columns
from dvcos_jax.data.inputs import Texts, as_column, as_many_texts
from dvcos_jax.estimators.base import document_ids
from dvcos_jax.supervised.labels import Labels, as_tag_lists, read_labels
from dvcos_jax.text.ordering import Order


class Given(NamedTuple):
    """`texts` and `ids` cover `X` and then `unlabeled`. The other columns cover only `X`."""

    texts: Sequence[str]
    ids: list[Any]
    labels: Labels
    members: sparse.csr_array  # `[texts, classes]`
    labelled: np.ndarray  # whether each text has an answer, which may be that no tag applies
    groups: list[Any]
    weights: np.ndarray | None  # with a mean of 1 over the labelled texts; `None` if all are equal

    def sorted_labelled_rows(self, order: Order) -> np.ndarray:
        """Sorted, the same rows give the same model in whatever order they come."""
        tags = np.split(self.members.indices, self.members.indptr[1:-1])
        weights = np.ones(len(tags)) if self.weights is None else self.weights

        def key(row: int) -> tuple[Any, ...]:
            return order.places[row], tags[row].tolist(), weights[row]

        return np.array(sorted(np.flatnonzero(self.labelled).tolist(), key=key))


def read_given(
    texts: Sequence[str],
    X: Texts,
    y: Any,
    unlabeled: Texts | None,
    groups: Iterable[Any] | None,
    ids: Iterable[Any] | None,
    sample_weight: Any,
) -> Given:
    """`texts` are those of `X`. The rows of weight 0 are left out, as if they were never given."""
    size = len(texts)
    form, tags, columns = as_tag_lists(y, size)
    unlabeled = [] if unlabeled is None else remembered_columns(unlabeled, names_of(X), "unlabeled")
    more = as_many_texts(unlabeled, "unlabeled")
    ids = document_ids(ids, size + len(more))
    groups = [None] * size if groups is None else as_column(groups, "groups", size)
    weights = np.ones(size) if sample_weight is None else as_weights(sample_weight, size)

    kept = np.flatnonzero(weights).tolist()
    labels, members, labelled = read_labels(form, [tags[row] for row in kept], columns)
    weights = weights[kept]
    return Given(
        spool.joined(spool.taken(texts, kept), more),
        [ids[row] for row in kept] + ids[size:],
        labels,
        members,
        labelled,
        [groups[row] for row in kept],
        weights / np.sort(weights[labelled]).mean() if np.ptp(weights[labelled]) else None,
    )


def as_weights(sample_weight: Any, texts: int) -> np.ndarray:
    """Checks `sample_weight`, which is one number for each text or one for all."""
    if np.isscalar(sample_weight):
        sample_weight = [sample_weight] * texts
    given = as_column(sample_weight, "values of sample_weight", texts)
    try:
        weights = np.array(given, np.float64).reshape(texts)
    except (TypeError, ValueError) as error:
        raise DvcosError(f"sample_weight must hold one number for each text: {error}.") from error
    if len(wrong := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        raise DvcosError(
            f"sample_weight[{wrong[0]}] is {weights[wrong[0]]}. Make it a number of at least 0."
        )
    if not weights.any():
        raise DvcosError("Every sample_weight is zero. Give some texts a positive weight.")
    return weights
