"""Decides, from the settings and the number of labels, which parts a classifier gets."""

from typing import NamedTuple

import numpy as np

from dvcos_jax.common.progress import say
from dvcos_jax.settings.classifier import SupervisedSettings
from dvcos_jax.supervised.folds import stack_folds
from dvcos_jax.supervised.given import Given

# From here on, one held-out fold is enough, which label weights need. For two classes, one
# regression on all the views then does better than a stack of three.
_MANY_LABELS = 10_000
_SEQUENCE_EPOCHS = 4
_TO_STACK, _TO_CALIBRATE = 5000, 1000  # held-out texts, for three regressions and for one
_TO_CALIBRATE_TUNED = 250


class Plan(NamedTuple):
    """The choices for one fit.

    Attributes:
      labelled: the rows of the texts that have labels, sorted by text.
      folds: the places within `labelled` that are held out, in turn, to fit the stack.
      joined: whether one regression reads all the views.
      use_label_weights: whether the labels weight the n-grams while the vectors train.
      sequence_epochs: passes of the sequence network, or 0 for none.
    """

    labelled: np.ndarray
    folds: list[np.ndarray]
    joined: bool
    use_label_weights: bool
    sequence_epochs: int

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


def plan_fit(given: Given, settings: SupervisedSettings, seed: int) -> Plan:
    labelled = given.sorted_labelled_rows()
    labels = given.labels
    many_labels = len(labelled) >= _MANY_LABELS
    two_classes = labels.exclusive and len(labels.classes) == 2 and given.numbers is None
    joined = many_labels and two_classes and settings.encoder is None

    texts_to_hold_out = _TO_CALIBRATE if joined else _TO_STACK
    folds = _folds(given, labelled, texts_to_hold_out, seed)

    wants_weights = many_labels if settings.label_weights == "auto" else settings.label_weights
    trains_vectors = settings.features != "bag" and settings.vectors is None
    use_label_weights = bool(wants_weights) and trains_vectors
    sequence_epochs = _sequence_epochs(settings, many_labels)
    if use_label_weights or sequence_epochs:
        # Both learn from labels and are trained once, so only one fold can be kept from them.
        folds = folds[:1]
    if settings.fine_tune:
        # Each fold costs one more fine-tuning.
        folds = folds[: 1 if folds and len(folds[0]) >= _TO_CALIBRATE_TUNED else 2]
    return Plan(labelled, folds, joined, use_label_weights, sequence_epochs)


def plan_to_cross_validate(given: Given, seed: int) -> Plan:
    """Holds out every fold in turn, and so has no part that learns from labels only once."""
    labelled = given.sorted_labelled_rows()
    return Plan(labelled, _folds(given, labelled, None, seed), False, False, 0)


def _folds(given: Given, labelled: np.ndarray, wanted: int | None, seed: int) -> list[np.ndarray]:
    groups = [given.groups[row] for row in labelled]
    members, prints = given.targets.members[labelled], given.prints[labelled]
    # An audit must judge every row unseen, and a regressor needs no text of each band.
    keeps_classes = wanted is not None and given.numbers is None
    return stack_folds(prints, members, groups, given.labels.classes, wanted, seed, keeps_classes)


def _sequence_epochs(settings: SupervisedSettings, many_labels: bool) -> int:
    if settings.sequence_epochs != "auto":
        return int(settings.sequence_epochs)
    if many_labels:
        return _SEQUENCE_EPOCHS
    say(f"No sequence network: it helps from {_MANY_LABELS:,} labelled texts", settings.verbose)
    return 0
