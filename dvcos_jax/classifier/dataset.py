"""The `Dataset` that a fit learns from, and its `Plan`: what is held out, and which parts train."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from dvcos_jax.classifier.classification import find_classes
from dvcos_jax.classifier.regression import find_bands
from dvcos_jax.classifier.targets import Labels, Targets
from dvcos_jax.common.errors import DvcosError, DvcosWarning, listed
from dvcos_jax.common.progress import say
from dvcos_jax.data import holdout, tables
from dvcos_jax.data.arguments import (
    Texts,
    as_column,
    as_many_texts,
    as_numbers,
    as_tag_lists,
    as_training_tags,
    as_weights,
    column_names,
    remembered_columns,
)
from dvcos_jax.data.copies import Hashes, Order, order_of
from dvcos_jax.data.labels import LabelRules
from dvcos_jax.data.numeric import usual_range
from dvcos_jax.data.seen import Seen
from dvcos_jax.data.tables import COLUMN_BREAK, Corpus
from dvcos_jax.docvec.model import document_ids
from dvcos_jax.settings.estimators import SupervisedSettings

# From here on, one held-out fold is enough, which label weights need. For two classes, one
# regression on all the features then does better than a stack of three.
MANY_LABELS = 10_000
_SEQUENCE_EPOCHS = 4
_TO_STACK, _TO_CALIBRATE = 5000, 1000  # held-out texts, for three regressions and for one
_TO_CALIBRATE_TUNED = 250
_FOLDS, _HELD_OUT_SCORES = 5, 1_500_000


@dataclass(frozen=True, eq=False)
class Dataset:
    """The training data, row by row. Only `texts` and `ids` cover `unlabeled` too, after `X`."""

    texts: Sequence[str]
    ids: list[Any]
    labels: Labels
    has_label: np.ndarray  # A label may say that no tag applies.
    weights: np.ndarray | None  # with a mean of 1 over the labelled texts; `None` if all are alike
    groups: list[Any]
    rows: list[int]  # the texts' places in `X`
    columns: dict[str, Any] = field(default_factory=dict)  # see `Layout.remembered`

    @property
    def targets(self) -> Targets:
        """Each text's classes or tags, or the band of its number."""
        return Targets(self.labels.label_matrix, self.labels.exclusive, self.weights)

    def training_targets(self) -> Targets:
        """Returns what the scores are for: `targets`, or the tags that stand for numbers."""
        return self.labels.training_targets(self.weights)

    @cached_property
    def order(self) -> Order:
        return order_of(self.texts)

    @cached_property
    def labelled(self) -> np.ndarray:
        """The labelled rows, sorted so that they give one model in whatever order they come."""
        rows, places = self._by_text(np.flatnonzero(self.has_label)), self.order.places
        labels, weights = self.labels.sort_keys(), self.targets.text_weights()
        copied = np.bincount(places[rows])[places[rows]] > 1
        rows[copied] = sorted(
            rows[copied].tolist(), key=lambda row: (places[row], labels[row], weights[row])
        )
        return rows

    @property
    def hashes(self) -> Hashes:
        return self._copies[0]

    @property
    def families(self) -> np.ndarray:
        """A number for each text, which is the same for all that may be its copies."""
        return self._copies[1]

    def seen(self) -> Seen:
        """Returns the record of a model that has learnt from these texts."""
        unlabelled = np.delete(self.hashes.keys, self.labelled)
        return Seen.of_hashes(self.hashes.take(self.labelled), unlabelled)

    def sample(self, size: int, seed: int) -> "Dataset":
        """Draws so many labelled texts, and the same share of the unlabelled ones."""
        labelled = self.labelled
        if size >= len(labelled):
            return self
        rng = np.random.default_rng(seed)
        drawn = rng.permutation(labelled)[:size]
        # One text of each class joins them, so that every class still has a member.
        by_class = self.labels.label_matrix[labelled].tocsc()
        firsts = by_class.indices[by_class.indptr[:-1][np.diff(by_class.indptr) > 0]]
        drawn = np.union1d(drawn, labelled[firsts])
        others = rng.permutation(self._by_text(np.setdiff1d(np.arange(len(self.texts)), labelled)))
        rows = [*drawn.tolist(), *others[: len(others) * size // len(labelled)].tolist()]
        return Dataset(
            texts=[self.texts[row] for row in rows],
            ids=rows,
            labels=self.labels.take(drawn),
            has_label=self.has_label[drawn],
            weights=self.targets.take(drawn).weights,
            groups=[self.groups[row] for row in drawn],
            rows=[self.rows[row] for row in drawn],
        )

    @cached_property
    def _copies(self) -> tuple[Hashes, np.ndarray]:
        pairs = zip(self.labels.class_sets(), self.has_label, strict=True)
        by_text = Hashes.of(self.texts, unlabelled=len(self.texts) - len(self.rows))
        by_label = by_text.refine_by_labels([classes if has else None for classes, has in pairs])
        return by_label, by_text._replace(signatures=by_label.signatures).families()

    def _by_text(self, rows: np.ndarray) -> np.ndarray:
        return rows[np.argsort(self.order.places[rows], kind="stable")]


def read_arguments(
    X: Texts,
    y: Any,
    unlabeled: Texts | None,
    settings: SupervisedSettings,
    numeric: bool,
    groups: Iterable[Any] | None = None,
    ids: Iterable[Any] | None = None,
    sample_weight: Any = None,
) -> Dataset:
    """Checks the arguments of an estimator's `fit`, and reads the labels by the rules of `data`."""
    texts = as_training_texts(X)
    size, rules = len(texts), LabelRules.of(settings)
    labels = as_numbers(y, size, rules) if numeric else as_training_tags(y, size, rules)
    unlabeled = remembered_columns(unlabeled, column_names(X), "unlabeled", strict=False)
    more = as_many_texts([] if unlabeled is None else unlabeled, "unlabeled")
    groups = None if groups is None else as_column(groups, "groups", size)
    weights = np.ones(size) if sample_weight is None else as_weights(sample_weight, size)
    dataset = _align(texts, labels, more, groups, ids, weights, settings)
    return replace(dataset, columns=column_names(X, y))


def read_corpus_rows(corpus: Corpus, settings: SupervisedSettings, numeric: bool) -> Dataset:
    """Takes a corpus's training set and unlabelled texts. The rules have read its labels."""
    train = corpus.train
    texts = as_training_texts(train.texts)
    labels = np.array(train.labels, float) if numeric else as_tag_lists(train.labels, len(texts))
    ids = train.ids and train.ids + corpus.unlabeled_ids
    weights = np.ones(len(texts))
    dataset = _align(texts, labels, corpus.unlabeled, train.groups, ids, weights, settings)
    return replace(dataset, columns=corpus.columns)


def as_training_texts(X: Texts) -> Sequence[str]:
    if not (texts := as_many_texts(X, "X")):
        raise DvcosError("The corpus is empty: X has no texts. Give some texts to train on.")
    return texts


def width_of(texts: Sequence[str]) -> int:
    """Returns how many columns each text joins. A few texts may hold the joining mark by chance."""
    return 1 + min((text.count(COLUMN_BREAK) for text in texts[:20]), default=0)


def _align(
    texts: Sequence[str],
    y: np.ndarray | tuple[str, list[list[Any] | None], list[Any]],
    unlabeled: Sequence[str],
    groups: list[Any] | None,
    ids: Iterable[Any] | None,
    weights: np.ndarray,
    settings: SupervisedSettings,
) -> Dataset:
    """Leaves out the rows that have no use. `y` is numbers, or what `as_tag_lists` gives."""
    ids = document_ids(ids, len(texts) + len(unlabeled))
    numeric = isinstance(y, np.ndarray)
    has_label = (
        ~np.isnan(y) if isinstance(y, np.ndarray) else np.array([x is not None for x in y[1]])
    )
    kept = np.flatnonzero(weights).tolist()
    if not has_label[kept].any():
        advice = "number. Give some one" if numeric else "label. Label some"
        raise DvcosError(f"No text has a {advice}, or use DocVectorizer.")
    if settings.vectors is not None and (unused := int((~has_label[kept]).sum()) + len(unlabeled)):
        message = f"{unused:,} unlabelled texts are not used: the `vectors` are trained already."
        warnings.warn(message, DvcosWarning, stacklevel=4)
        kept, unlabeled, ids = [row for row in kept if has_label[row]], [], ids[: len(texts)]

    has_label, weights = has_label[kept], weights[kept]
    labels: Labels
    if isinstance(y, np.ndarray):
        labels, rows = find_bands(y[kept]), list(compress(kept, has_label))
        labels = replace(labels, usual_range=usual_range(y[rows], tables.take_texts(texts, rows)))
    else:
        form, tags, columns = y
        labels = find_classes(form, [tags[row] for row in kept], columns, settings.exact_labels)
    if missing := int((~has_label).sum()):
        message = f"{missing:,} of {len(kept):,} texts have no label, and only train the vectors."
        warnings.warn(message, DvcosWarning, stacklevel=4)
    of_labelled = np.sort(weights[has_label])
    return Dataset(
        texts=tables.concat_texts(tables.take_texts(texts, kept), unlabeled),
        ids=[ids[row] for row in kept] + ids[len(texts) :],
        labels=labels,
        has_label=has_label,
        weights=weights / of_labelled.mean() if np.ptp(of_labelled) else None,
        groups=[groups and groups[row] for row in kept],
        rows=kept,
    )


class Plan(NamedTuple):
    """The choices for one fit.

    Attributes:
      folds: the places within `Dataset.labelled` that are held out, in turn, to fit the stack.
      shifts: what `class_weight` adds to each class's score.
      has_many_labels: whether there are `MANY_LABELS`.
      joined: whether one regression reads all the features.
      use_label_weights: whether the labels weight the n-grams while the vectors train.
      sequence_epochs: passes of the sequence network, or 0 for none.
      ngram_folds: where the model's sources have seen too many labels to leave any `folds`, those
        that can still score the n-grams alone.
    """

    folds: list[np.ndarray]
    shifts: np.ndarray
    has_many_labels: bool = False
    joined: bool = False
    use_label_weights: bool = False
    sequence_epochs: int = 0
    ngram_folds: Sequence[np.ndarray] = ()

    def split(self, labelled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rows that are in no fold, and those of all the folds.

        The vectors and the sequence network learn only from the labels of the first, since a
        held-out label would flatter them when the stack is fitted.
        """
        places = np.concatenate([np.empty(0, int), *self.folds])
        return np.delete(labelled, places), labelled[places]


def plan_fit(
    dataset: Dataset, settings: SupervisedSettings, seed: int, inherited: Seen, has_encoder: bool
) -> Plan:
    """Plans a fit on an encoder or vectors that have seen `inherited`."""
    labelled = dataset.labelled
    shifts = _score_shifts(dataset, getattr(settings, "class_weight", None))
    many_labels = len(labelled) >= MANY_LABELS
    joined = many_labels and dataset.labels.is_binary and not has_encoder
    folds = _make_folds(dataset, _TO_CALIBRATE if joined else _TO_STACK, seed, inherited)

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
    plan = Plan(folds, shifts, many_labels, joined, use_label_weights, sequence_epochs)
    if folds or not (seen := inherited.may_know(dataset.hashes.take(labelled))).any():
        return plan
    message = f"The probabilities are only roughly calibrated. {holdout.explain_none(seen)}"
    warnings.warn(message, DvcosWarning, stacklevel=3)
    return plan._replace(ngram_folds=_make_folds(dataset, _TO_CALIBRATE, seed, Seen()))


def plan_cross_validation(dataset: Dataset, seed: int, inherited: Seen) -> Plan:
    """Holds out every fold in turn, and so has no part that learns from labels only once."""
    if not (folds := _make_folds(dataset, None, seed, inherited)):
        seen = inherited.may_know(dataset.hashes.take(dataset.labelled))
        raise DvcosError(holdout.explain_none(seen))
    return Plan(folds, _score_shifts(dataset, None))


def check_class_weight(dataset: Dataset, settings: SupervisedSettings) -> None:
    """Refuses the weight of an unknown class before the long work, and not once it is planned."""
    if isinstance(class_weight := getattr(settings, "class_weight", None), Mapping):
        dataset.labels.score_shifts(class_weight, dataset.targets)


def _score_shifts(dataset: Dataset, class_weight: Any) -> np.ndarray:
    targets = dataset.training_targets().take(dataset.labelled)
    return dataset.labels.score_shifts(class_weight, targets)


def _make_folds(
    dataset: Dataset, wanted: int | None, seed: int, inherited: Seen
) -> list[np.ndarray]:
    """Returns the places of enough folds to hold out about `wanted` texts, or else all of them."""
    labelled, labels = dataset.labelled, dataset.labels
    hashes, matrix = dataset.hashes.take(labelled), labels.label_matrix[labelled]
    units = holdout.units_of(hashes, [dataset.groups[row] for row in labelled])
    seen = inherited.may_know(hashes)
    # An audit must hold out every row.
    keeps_classes = wanted is not None and labels.keeps_classes(labelled)
    if keeps_classes and len(unsplit := holdout.unsplit_classes(units, matrix)):
        message = (
            f"These labels have only one distinct text or group, so their probabilities are rough: "
            f"{listed(labels.classes[unsplit].tolist())}. Add more texts for them."
        )
        warnings.warn(message, DvcosWarning, stacklevel=3)

    texts = max(int((~seen).sum()), 1)
    size = texts if wanted is None else min(wanted, _HELD_OUT_SCORES // matrix.shape[1] + 1)
    count = max(_FOLDS, math.ceil(texts / (2 * size)))
    fold_of = holdout.assign_folds(units, matrix, count, seed, seen, keeps_classes)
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
    say(f"No sequence network: it helps from {MANY_LABELS:,} labelled texts", settings.verbose)
    return 0
