"""Confidence thresholds: which labels are given at one, how good those are, and which to choose.

A text is covered if it gets an answer, and right if the answer is its label, or its whole set of
tags. No tag at all is an answer, unless every training text had a tag.
"""

import warnings
from collections.abc import Collection, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from dvcos_jax.classifier.classification import ClassLabels
from dvcos_jax.common.errors import DvcosWarning
from dvcos_jax.data.copies import Hashes
from dvcos_jax.settings.fields import Rule

CERTAINTY = 0.95  # that a chosen threshold meets its target on new texts of the same kind
_DIGITS = 6  # of a threshold, as of the probabilities that `dvcos predict` writes
_STARTS = (0.05, 0.25, 0.5)  # shares of the texts
# The thresholds that are tried for tags. Of two that cover as much, the earlier is chosen.
_FOR_TAGS = (0.0, 0.5, 0.4, 0.6, 0.3, 0.7, 0.8, 0.9, 0.95)
_NOT_NEW = (
    "No threshold is promised, since the model has learnt these texts' labels, or a teacher's "
    "answers to them, or cannot tell whether it has. Score other texts; or for a shrunk model, "
    "shrink the whole one again, with more `megabytes`."
)


class Coverage(NamedTuple):
    """What happens at one threshold.

    Attributes:
      min_confidence: the threshold, for `predict_top`. It is `None` if none meets the target.
      coverage: the share of the texts that get an answer.
      covered_accuracy: the share of those that are right, or `None` if there are none.
    """

    min_confidence: float | None
    coverage: float
    covered_accuracy: float | None


_NO_THRESHOLD = Coverage(None, 0.0, None)


def check_abstaining(min_confidence: Any, target_accuracy: Any) -> None:
    threshold = Rule(lambda x: isinstance(x, Real) and 0 <= float(x) <= 1, "from 0 to 1")
    if min_confidence is not None:
        threshold.check("min_confidence", min_confidence)
    target = Rule(lambda x: isinstance(x, Real) and 0 < float(x) < 1, "above 0 and under 1")
    if target_accuracy is not None:
        target.check("target_accuracy", target_accuracy)


class Answers(NamedTuple):
    """A model's `probabilities` for some texts, and the `truth` as a list of labels for each.

    Only the texts that are `admitted`, as familiar enough, can be covered. By default all are.
    """

    labels: ClassLabels
    probabilities: np.ndarray
    truth: Sequence[Collection[Any]]
    admitted: np.ndarray | None = None

    def outcomes(self, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        """Says of each text whether it is covered at the threshold, and whether it is right."""
        marks = self.labels.apply_threshold(self.probabilities, threshold)
        classes = self.labels.classes
        pairs = zip(marks, self.truth, strict=True)
        right = np.array([set(classes[row].tolist()) == set(true) for row, true in pairs])
        covered = np.logical_or(marks.any(axis=1), not self.labels.always_tagged)
        return covered if self.admitted is None else covered & self.admitted, right

    def at(self, threshold: float) -> Coverage:
        return _coverage(threshold, *self.outcomes(threshold))

    def curve(self, points: int) -> list[Coverage]:
        """Measures a range of thresholds, the lowest first."""
        if not self.labels.exclusive:
            return list(map(self.at, sorted(_FOR_TAGS)))
        curve = coverage_curve(self.probabilities.max(axis=1), self.outcomes(0)[1], points)
        return curve if self.admitted is None else [self.at(x.min_confidence or 0) for x in curve]

    def for_accuracy(self, target: float, texts: Sequence[str], is_new: np.ndarray) -> Coverage:
        """Finds a threshold that gives the target accuracy on new texts, or warns of why none does.

        Copies among the `texts` are one piece of evidence. `is_new` marks those whose answers the
        model is known not to have learnt.
        """
        rows = np.unique(
            Hashes.of(texts, list(map(frozenset, self.truth))).families(), return_index=True
        )[1]
        rows = rows[(is_new if self.admitted is None else is_new & self.admitted)[rows]]
        distinct = Answers(self.labels, self.probabilities[rows], [self.truth[row] for row in rows])
        if len(rows) and (threshold := distinct._threshold_for(target)) is not None:
            return self.at(threshold)
        tries = len(_STARTS if self.labels.exclusive else _FOR_TAGS)
        message = (
            f"No threshold is sure to give an accuracy of {target:g} from these {len(rows):,} "
            f"distinct texts. It takes at least {texts_to_show(target, tries):,} confident ones, "
            f"all right. Lower `target_accuracy`, or score more texts."
        )
        warnings.warn(message if is_new.any() else _NOT_NEW, DvcosWarning, stacklevel=3)
        return _NO_THRESHOLD

    def _threshold_for(self, target: float) -> float | None:
        if self.labels.exclusive:
            confidence = self.probabilities.max(axis=1)
            return coverage_for(confidence, self.outcomes(0)[1], target).min_confidence
        # A higher threshold drops true tags too, so a few fixed ones share the risk.
        covers = {}
        for threshold in _FOR_TAGS:
            covered, right = self.outcomes(threshold)
            if _passes(right[covered].sum(), covered.sum(), target, len(_FOR_TAGS)):
                covers[threshold] = covered.sum()
        return max(covers, key=covers.__getitem__, default=None)


def coverage_at(confidence: np.ndarray, right: np.ndarray, threshold: float) -> Coverage:
    """`confidence` is each text's highest probability, and `right` says if that label is true."""
    return _coverage(threshold, confidence.astype(float) >= threshold, right)


def _coverage(threshold: float, covered: np.ndarray, right: np.ndarray) -> Coverage:
    accuracy = float(right[covered].mean()) if covered.any() else None
    return Coverage(float(threshold), float(covered.mean()), accuracy)


def coverage_curve(confidence: np.ndarray, right: np.ndarray, points: int) -> list[Coverage]:
    """Returns the thresholds that cover evenly spaced shares of the texts, the most first."""
    quantiles = np.quantile(confidence, np.arange(points) / points, method="inverted_cdf")
    return [coverage_at(confidence, right, least) for least in np.unique(_rounded_down(quantiles))]


def coverage_for(confidence: np.ndarray, right: np.ndarray, target: float) -> Coverage:
    """Finds the lowest threshold whose accuracy is at least `target`, with `CERTAINTY`.

    A threshold passes if the Clopper-Pearson bound on its accuracy meets the target. Trying every
    threshold would let one pass by luck. So the search goes down from each of a few fixed starts,
    which share the risk, and stops at the first that fails (Angelopoulos et al. 2021).
    """
    thresholds, places = np.unique(-_rounded_down(confidence), return_inverse=True)
    covered, hits = np.cumsum(np.bincount(places)), np.cumsum(np.bincount(places, right))
    passes = _passes(hits, covered, target, len(_STARTS))
    fewest = texts_to_show(target)
    lowest = -1
    for share in _STARTS:
        start = int(np.searchsorted(covered, max(share * len(right), fewest)))
        if run := int(np.cumprod(passes[start:]).sum()):
            lowest = max(lowest, start + run - 1)
    if lowest < 0:
        return _NO_THRESHOLD
    return coverage_at(confidence, right, -thresholds[lowest])


def texts_to_show(target: float, tries: int = len(_STARTS)) -> int:
    """Returns how many texts, all of them right, it takes to show that accuracy."""
    return int(np.ceil(np.log((1 - CERTAINTY) / tries) / np.log(target)))


def _passes(hits: Any, covered: Any, target: float, tries: int) -> Any:
    return special.bdtrc(hits - 1, covered, target) <= (1 - CERTAINTY) / tries


def _rounded_down(confidence: np.ndarray) -> np.ndarray:
    return np.floor(np.asarray(confidence, np.float64) * 10**_DIGITS) / 10**_DIGITS
