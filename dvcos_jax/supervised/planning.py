"""Decides, from the settings and the number of labels, which parts a classifier gets."""

import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dvcos_jax.common.copies import Hashes
from dvcos_jax.common.errors import DvcosError, DvcosWarning, listed
from dvcos_jax.common.progress import say
from dvcos_jax.common.seen import Seen
from dvcos_jax.data import holdout
from dvcos_jax.settings.classifier import SupervisedSettings
from dvcos_jax.supervised.given import Given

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
