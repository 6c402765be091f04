"""Checks the arguments of a supervised `fit`, and lines them up row by row."""

import math
import warnings
from collections.abc import Iterable, Sequence
from itertools import compress, pairwise
from typing import Any, NamedTuple

import numpy as np

from dvcos_jax.classifier.regression import as_numbers, knots_of, read_bands, tags_of
from dvcos_jax.classifier.targets import (
    Labels,
    Targets,
    as_training_tags,
    read_labels,
    warn_of_unlabelled,
)
from dvcos_jax.common.errors import DvcosError, DvcosWarning, listed
from dvcos_jax.common.progress import say
from dvcos_jax.data import holdout, tables
from dvcos_jax.data.arguments import (
    Texts,
    as_column,
    as_many_texts,
    column_names,
    remembered_columns,
)
from dvcos_jax.data.copies import Hashes
from dvcos_jax.data.labels import LabelRules
from dvcos_jax.data.numeric import usual_range
from dvcos_jax.data.seen import Seen
from dvcos_jax.docvec.model import document_ids
from dvcos_jax.settings.estimators import SupervisedSettings
from dvcos_jax.text.counts import Order, order_of

# FROM supervised.given:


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
        span = usual_range(numbers[labelled], tables.taken(texts, list(compress(kept, labelled))))
    weights = weights[kept]
    relative = weights / np.sort(weights[labelled]).mean() if np.ptp(weights[labelled]) else None
    all_texts = tables.joined(tables.taken(texts, kept), more)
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


# FROM supervised.planning: Decides, from the settings and the number of labels, which parts a
# classifier gets.

# From here on, one held-out fold is enough, which label weights need. For two classes, one
# regression on all the views then does better than a stack of three.
_MANY_LABELS = 10_000
_SEQUENCE_EPOCHS = 4
_TO_STACK, _TO_CALIBRATE = 5000, 1000  # held-out texts, for three regressions and for one
_TO_CALIBRATE_TUNED = 250
_FOLDS, _HELD_OUT_SCORES = 5, 1_500_000


class Plan(NamedTuple):
    """The choices for one fit.

    Attributes:
      hashes: those of all the texts.
      families: a number for each text, which is one for all that may be its copies.
      labelled: the rows of the texts that have labels, sorted by text.
      folds: the places within `labelled` that are held out, in turn, to fit the stack.
      joined: whether one regression reads all the views.
      use_label_weights: whether the labels weight the n-grams while the vectors train.
      sequence_epochs: passes of the sequence network, or 0 for none.
      ngram_folds: where the model's sources have seen too many labels to leave any `folds`, those
        that can still judge the n-grams alone.
    """

    hashes: Hashes
    families: np.ndarray
    labelled: np.ndarray
    folds: list[np.ndarray]
    joined: bool
    use_label_weights: bool
    sequence_epochs: int
    ngram_folds: Sequence[np.ndarray] = ()

    @property
    def held_out(self) -> np.ndarray:
        """The rows of all the folds' texts."""
        return self.labelled[self._held_places()]

    @property
    def not_held_out(self) -> np.ndarray:
        """The rows whose labels the vectors and the sequence network may learn from.

        A held-out label would flatter them when the stack is fitted.
        """
        return np.delete(self.labelled, self._held_places())

    def _held_places(self) -> np.ndarray:
        return np.concatenate([np.empty(0, int), *self.folds])


def plan_fit(
    given: Given, settings: SupervisedSettings, seed: int, inherited: Seen, has_encoder: bool
) -> Plan:
    """Plans a fit on an encoder or vectors that have seen `inherited`."""
    labelled, (hashes, families) = given.sorted_labelled_rows(), _hashed(given)
    labels = given.labels
    many_labels = len(labelled) >= _MANY_LABELS
    two_classes = labels.exclusive and len(labels.classes) == 2 and given.numbers is None
    joined = many_labels and two_classes and not has_encoder

    texts_to_hold_out = _TO_CALIBRATE if joined else _TO_STACK
    folds = _folds(given, hashes, labelled, texts_to_hold_out, seed, inherited)

    wants_weights = many_labels if settings.label_weights == "auto" else settings.label_weights
    trains_vectors = settings.features != "bag" and settings.vectors is None
    use_label_weights = bool(wants_weights) and trains_vectors
    sequence_epochs = _sequence_epochs(settings, many_labels)
    if use_label_weights or sequence_epochs:
        # Both learn from labels and are trained once, so only one fold can be kept from them.
        folds = folds[:1]
    if settings.fine_tune and has_encoder:
        # Each fold costs one more fine-tuning.
        folds = folds[: 1 if folds and len(folds[0]) >= _TO_CALIBRATE_TUNED else 2]
    plan = Plan(hashes, families, labelled, folds, joined, use_label_weights, sequence_epochs)
    if folds or not (seen := inherited.may_know(hashes.take(labelled))).any():
        return plan
    message = f"The probabilities are only roughly calibrated. {holdout.why_none(seen)}"
    warnings.warn(message, DvcosWarning, stacklevel=3)
    return plan._replace(ngram_folds=_folds(given, hashes, labelled, _TO_CALIBRATE, seed, Seen()))


def plan_to_cross_validate(given: Given, seed: int, inherited: Seen) -> Plan:
    """Holds out every fold in turn, and so has no part that learns from labels only once."""
    labelled, (hashes, families) = given.sorted_labelled_rows(), _hashed(given)
    if not (folds := _folds(given, hashes, labelled, None, seed, inherited)):
        raise DvcosError(holdout.why_none(inherited.may_know(hashes.take(labelled))))
    return Plan(hashes, families, labelled, folds, False, False, 0)


def _hashed(given: Given) -> tuple[Hashes, np.ndarray]:
    hashes = Hashes.of(given.texts)
    judged = hashes.judged_by(given.label_sets())
    return judged, hashes._replace(signatures=judged.signatures).families()


def _folds(
    given: Given,
    hashes: Hashes,
    labelled: np.ndarray,
    wanted: int | None,
    seed: int,
    inherited: Seen,
) -> list[np.ndarray]:
    """Returns the places of enough folds to hold out about `wanted` texts, or else all of them."""
    hashes, members = hashes.take(labelled), given.targets.members[labelled]
    units = holdout.units_of(hashes, [given.groups[row] for row in labelled])
    seen = inherited.may_know(hashes)
    # An audit must judge every row unseen, and a regressor needs no text of each band.
    keeps_classes = wanted is not None and given.numbers is None
    keeps_classes &= given.labels.exclusive or not holdout.has_long_tail(members)
    if keeps_classes and len(unsplit := holdout.unsplit_classes(units, members)):
        message = (
            f"These labels have only one distinct text or group, so their probabilities are rough: "
            f"{listed(given.labels.classes[unsplit].tolist())}. Add more texts for them."
        )
        warnings.warn(message, DvcosWarning, stacklevel=3)

    texts = max(int((~seen).sum()), 1)
    size = texts if wanted is None else min(wanted, _HELD_OUT_SCORES // members.shape[1] + 1)
    count = max(_FOLDS, math.ceil(texts / (2 * size)))
    fold_of = holdout.assign_folds(units, members, count, seed, seen, keeps_classes)
    needed = min(count, math.ceil(size * count / texts))
    folds = [np.flatnonzero(fold_of == fold) for fold in range(needed)]
    folds = [rows for rows in folds if 0 < len(rows) < len(labelled)]
    if seen.any() and folds:
        message = (
            f"The model given as `encoder` or `vectors` may have learnt the labels of "
            f"{seen.sum():,} of these {len(seen):,} texts, so only the others are held out."
        )
        warnings.warn(message, DvcosWarning, stacklevel=3)
    return folds


def _sequence_epochs(settings: SupervisedSettings, many_labels: bool) -> int:
    if settings.sequence_epochs != "auto":
        return int(settings.sequence_epochs)
    if many_labels:
        return _SEQUENCE_EPOCHS
    say(f"No sequence network: it helps from {_MANY_LABELS:,} labelled texts", settings.verbose)
    return 0
