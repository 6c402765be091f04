"""The `Plan` of a fit: what is held out, which unlabelled texts teach, and which parts train."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dvcos_jax.classifier.dataset import Dataset
from dvcos_jax.common.errors import DvcosError, DvcosWarning, listed
from dvcos_jax.common.progress import say
from dvcos_jax.data import holdout
from dvcos_jax.data.seen import Seen
from dvcos_jax.settings.estimators import SupervisedSettings

# From here on, one held-out fold is enough, which label weights need. For two classes, one
# regression on all the features then does better than a stack of three.
MANY_LABELS = 10_000
_SEQUENCE_EPOCHS = 4
_TO_STACK, _TO_CALIBRATE = 5000, 1000  # held-out texts, for three regressions and for one
_TO_CALIBRATE_TUNED = 250
_FOLDS, _HELD_OUT_SCORES = 5, 1_500_000
FEW_LABELS = 5000  # Below this, an encoder and a pool are worth their time.
LARGEST_POOL = 100_000  # texts
_MOST_CHARACTERS, _MOST_CHARACTERS_TO_ENCODE = 5_000_000, 20_000_000
_MOST_SCORES = 1 << 25  # texts times classes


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
      pool: the unlabelled rows whose classes are guessed, to learn from.
    """

    folds: list[np.ndarray]
    shifts: np.ndarray
    has_many_labels: bool = False
    joined: bool = False
    use_label_weights: bool = False
    sequence_epochs: int = 0
    ngram_folds: Sequence[np.ndarray] = ()
    pool: np.ndarray = np.empty(0, int)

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
    pool = _choose_pool(dataset, has_encoder, seed, settings.verbose)
    plan = Plan(folds, shifts, many_labels, joined, use_label_weights, sequence_epochs, (), pool)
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


def _choose_pool(dataset: Dataset, has_encoder: bool, seed: int, verbose: bool) -> np.ndarray:
    """Returns the rows that teach, which are none where they would not help."""
    labels, labelled = dataset.labels, len(dataset.labelled)
    has_classes = labels.noun == "label" and (labels.exclusive or not labelled)
    if not has_classes or labelled >= FEW_LABELS or dataset.size < 2 * labelled:
        return np.empty(0, int)
    rows = dataset.distinct_unlabelled()
    lengths = np.array([len(dataset.prose[row].strip()) for row in rows.tolist()], int)
    drawn = np.random.default_rng(seed).permutation(np.flatnonzero(lengths))
    if len(drawn) < len(dataset.examples):
        return np.empty(0, int)
    characters = _MOST_CHARACTERS_TO_ENCODE if has_encoder else _MOST_CHARACTERS
    affordable = int(lengths[drawn].cumsum().searchsorted(characters)) + 1
    size = min(len(drawn), LARGEST_POOL, _MOST_SCORES // len(labels.classes), affordable)
    sample = f"a sample of {size:,} of the " if size < len(drawn) else ""
    say(f"Guessing the classes of {sample}{len(drawn):,} unlabelled texts, to learn from", verbose)
    return rows[np.sort(drawn[:size])]


def check_class_weight(dataset: Dataset, settings: SupervisedSettings) -> None:
    """Refuses the weight of an unknown class before the long work, and not once it is planned."""
    if isinstance(class_weight := getattr(settings, "class_weight", None), Mapping):
        dataset.labels.score_shifts(class_weight, dataset.targets)


def _score_shifts(dataset: Dataset, class_weight: Any) -> np.ndarray:
    targets = dataset.of_examples(dataset.training_targets())
    return dataset.labels.score_shifts(class_weight, targets)


def _make_folds(
    dataset: Dataset, wanted: int | None, seed: int, inherited: Seen
) -> list[np.ndarray]:
    """Returns the places of enough folds to hold out about `wanted` texts, or else all of them."""
    labelled, labels = dataset.labelled, dataset.labels
    if not len(labelled):
        return []
    hashes, matrix = dataset.hashes.take(labelled), labels.label_matrix[labelled]
    units = holdout.units_of(hashes, [dataset.groups[row] for row in labelled])
    seen = inherited.may_know(hashes)
    # An audit must hold out every row, and a declared class keeps its description.
    keeps_classes = wanted is not None and not dataset.described and labels.keeps_classes(labelled)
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
    folds = [rows for rows in folds if 0 < len(rows) < len(dataset.examples)]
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
