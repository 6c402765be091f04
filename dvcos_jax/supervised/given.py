"""Checks the arguments of a supervised `fit`, and lines them up row by row."""

import warnings
from collections.abc import Iterable, Sequence
from itertools import compress, pairwise
from typing import Any, NamedTuple

import numpy as np

from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.data import spool
from dvcos_jax.data.frames import column_names, remembered_columns
from dvcos_jax.data.inputs import Texts, as_column, as_many_texts
from dvcos_jax.data.label_rules import LabelRules
from dvcos_jax.data.numeric import usual_range
from dvcos_jax.docvec.vectors.documents import document_ids
from dvcos_jax.supervised.labels import Labels, as_training_tags, read_labels, warn_of_unlabelled
from dvcos_jax.supervised.numbers import as_numbers, knots_of, read_bands, tags_of
from dvcos_jax.supervised.targets import Targets
from dvcos_jax.text.ordering import Order, order_of


class Given(NamedTuple):
    """The training data. Its first three fields cover `unlabeled` too, after `X`."""

    texts: Sequence[str]
    ids: list[Any]
    order: Order
    labels: Labels
    targets: Targets  # Its weights have a mean of 1 over the labelled texts.
    labelled: np.ndarray  # whether each text has an answer, which may be that no tag applies
    groups: list[Any]
    rows: list[int]  # the places in `X` of the texts that come from it
    numbers: np.ndarray | None  # a regressor's, whose labels and targets are then their bands
    usual_range: tuple[float, float] = (-np.inf, np.inf)  # of those numbers

    def usual_numbers(self) -> np.ndarray:
        """Returns a regressor's numbers, with each far-out one as the nearest usual one."""
        assert self.numbers is not None
        return np.clip(self.numbers, *self.usual_range)

    def knots(self) -> np.ndarray:
        return knots_of(self.usual_numbers()[self.labelled])

    def learnt(self) -> Targets:
        """Returns what the model's scores are for: the classes, or a regressor's tags."""
        if self.numbers is None:
            return self.targets
        return Targets(tags_of(self.numbers, self.knots()), False, self.targets.weights)

    def label_sets(self) -> list[tuple[int, ...] | None]:
        """Returns the classes of each text of `X`, or a regressor's bands, or `None`."""
        members = self.targets.members
        tags, spans = members.indices.tolist(), pairwise(members.indptr.tolist())
        pairs = zip(spans, self.labelled, strict=True)
        return [tuple(tags[start:stop]) if has else None for (start, stop), has in pairs]

    def sample(self, size: int, seed: int) -> "Given":
        """Draws so many labelled texts, and the same share of the unlabelled ones."""
        labelled = self.sorted_labelled_rows()
        if size >= len(labelled):
            return self
        rng = np.random.default_rng(seed)
        members = self.targets.members
        drawn = rng.permutation(labelled)[:size]
        # One text of each class joins them, so that every class still has a member.
        by_class = members[labelled].tocsc()
        firsts = by_class.indices[by_class.indptr[:-1][np.diff(by_class.indptr) > 0]]
        drawn = np.union1d(drawn, labelled[firsts])
        others = np.setdiff1d(np.arange(len(self.texts)), labelled)
        others = rng.permutation(others[np.argsort(self.order.places[others], kind="stable")])
        rows = [*drawn.tolist(), *others[: len(others) * size // len(labelled)].tolist()]
        texts = [self.texts[row] for row in rows]
        return Given(
            texts=texts,
            ids=rows,
            order=order_of(texts),
            labels=self.labels,
            targets=self.targets.take(drawn),
            labelled=self.labelled[drawn],
            groups=[self.groups[row] for row in drawn],
            rows=[self.rows[row] for row in drawn],
            numbers=None if self.numbers is None else self.numbers[drawn],
            usual_range=self.usual_range,
        )

    def sorted_labelled_rows(self) -> np.ndarray:
        """Sorts the labelled rows, so that they give the same model in whatever order they come."""
        members = self.targets.members
        tags, starts = members.indices.tolist(), members.indptr.tolist()
        places, weights = self.order.places.tolist(), self.targets.text_weights().tolist()
        numbers = [0] * len(weights) if self.numbers is None else self.numbers.tolist()

        def key(row: int) -> tuple[Any, ...]:
            return places[row], tags[starts[row] : starts[row + 1]], numbers[row], weights[row]

        rows = np.flatnonzero(self.labelled)
        # Python's sort is quick once only the copies of a text are out of order.
        nearly_sorted = rows[np.argsort(self.order.places[rows], kind="stable")]
        return np.array(sorted(nearly_sorted.tolist(), key=key))

    def class_shifts(self, class_weight: Any) -> np.ndarray:
        """Returns what `class_weight` adds to each class's score."""
        if class_weight is None:
            return np.zeros(len(self.labels.classes))
        sizes = self.targets.take(self.sorted_labelled_rows()).class_sizes()
        return self.labels.log_weights(class_weight, sizes, int(self.labelled.sum()))


def read_given(
    texts: Sequence[str],
    X: Texts,
    y: Any,
    unlabeled: Texts | None,
    groups: Iterable[Any] | None,
    ids: Iterable[Any] | None,
    sample_weight: Any,
    numeric: bool,
    labelled_only: bool,
    settings: Any = None,
) -> Given:
    """Checks the arguments. `texts` are those of `X`, and the rows of weight 0 are left out.

    `settings` are the estimator's, which say how to read the labels.
    """
    size, rules = len(texts), LabelRules.of(settings)
    numbers = as_numbers(y, size, rules) if numeric else None
    if numbers is None:
        form, tags, columns = as_training_tags(y, size, rules)
        answered = np.array([row is not None for row in tags])
    else:
        answered = ~np.isnan(numbers)
    unlabeled = remembered_columns(unlabeled, column_names(X), "unlabeled", strict=False)
    more = as_many_texts([] if unlabeled is None else unlabeled, "unlabeled")
    ids = document_ids(ids, size + len(more))
    groups = [None] * size if groups is None else as_column(groups, "groups", size)
    weights = np.ones(size) if sample_weight is None else as_weights(sample_weight, size)

    kept = np.flatnonzero(weights).tolist()
    if labelled_only and answered[kept].any():
        if unused := len(more) + int((~answered[kept]).sum()):
            message = (
                f"{unused:,} unlabelled texts are not used: the `vectors` are trained already."
            )
            warnings.warn(message, DvcosWarning, stacklevel=3)
        kept, more, ids = [row for row in kept if answered[row]], [], ids[:size]
    labelled, span = answered[kept], (-np.inf, np.inf)
    if numbers is None:
        labels, members = read_labels(form, [tags[row] for row in kept], columns)
    else:
        numbers = numbers[kept]
        labels, members = read_bands(numbers)
        warn_of_unlabelled(labelled)
        span = usual_range(numbers[labelled], spool.taken(texts, list(compress(kept, labelled))))
    weights = weights[kept]
    relative = weights / np.sort(weights[labelled]).mean() if np.ptp(weights[labelled]) else None
    all_texts = spool.joined(spool.taken(texts, kept), more)
    return Given(
        texts=all_texts,
        ids=[ids[row] for row in kept] + ids[size:],
        order=order_of(all_texts),
        labels=labels,
        targets=Targets(members, labels.exclusive, relative),
        labelled=labelled,
        groups=[groups[row] for row in kept],
        rows=kept,
        numbers=numbers,
        usual_range=span,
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
