"""What a model gets right if it answers only where its confidence reaches a threshold.

`confidence` has the probability of each text's likeliest label, and `right` says if that is true.
"""

import warnings
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from dvcos_jax.common.errors import DvcosWarning
from dvcos_jax.settings.rules import Rule

CERTAINTY = 0.95  # that a chosen threshold meets its target on new texts of the same kind
_DIGITS = 6  # of a threshold, as of the probabilities that `dvcos predict` writes
_STARTS = (0.05, 0.25, 0.5)  # shares of the texts


class Coverage(NamedTuple):
    """What happens at one threshold.

    Attributes:
      min_confidence: the threshold, for `predict_top`. It is `None` if none meets the target.
      coverage: the share of the texts whose likeliest label reaches it.
      covered_accuracy: the share of those that are right, or `None` if there are none.
    """

    min_confidence: float | None
    coverage: float
    covered_accuracy: float | None


def check_abstaining(min_confidence: Any, target_accuracy: Any) -> None:
    threshold = Rule(lambda x: isinstance(x, Real) and 0 <= float(x) <= 1, "from 0 to 1")
    if min_confidence is not None:
        threshold.check("min_confidence", min_confidence)
    target = Rule(lambda x: isinstance(x, Real) and 0 < float(x) < 1, "above 0 and under 1")
    if target_accuracy is not None:
        target.check("target_accuracy", target_accuracy)


def chosen_coverage(
    confidence: np.ndarray,
    right: np.ndarray,
    seen: int,
    threshold: float | None,
    target: float | None,
) -> Coverage:
    """Measures the threshold, or else finds one for the target, and warns if there is none.

    Training has `seen` so many of the texts, with their labels.
    """
    if target is None:
        return coverage_at(confidence, right, threshold or 0)
    if 10 * seen > len(right):
        message = (
            f"Training saw {seen:,} of these {len(right):,} texts with their labels, so the "
            f"threshold is too low for new texts. Choose it on texts that training did not see."
        )
        warnings.warn(message, DvcosWarning, stacklevel=3)
    found = coverage_for(confidence, right, target)
    if found.min_confidence is None:
        message = (
            f"No threshold is sure to give an accuracy of {target:g} from these {len(right):,} "
            f"texts. It takes at least {texts_to_show(target):,} confident ones, all right. "
            f"Lower `target_accuracy`, or score more texts."
        )
        warnings.warn(message, DvcosWarning, stacklevel=3)
    return found


def coverage_at(confidence: np.ndarray, right: np.ndarray, threshold: float) -> Coverage:
    covered = confidence >= threshold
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
    risk = (1 - CERTAINTY) / len(_STARTS)
    passes = special.bdtrc(hits - 1, covered, target) <= risk
    fewest = texts_to_show(target)
    lowest = -1
    for share in _STARTS:
        start = int(np.searchsorted(covered, max(share * len(right), fewest)))
        if run := int(np.cumprod(passes[start:]).sum()):
            lowest = max(lowest, start + run - 1)
    if lowest < 0:
        return Coverage(None, 0.0, None)
    return coverage_at(confidence, right, -thresholds[lowest])


def texts_to_show(target: float) -> int:
    """Returns how many texts, all of them right, it takes to show that accuracy."""
    return int(np.ceil(np.log((1 - CERTAINTY) / len(_STARTS)) / np.log(target)))


def _rounded_down(confidence: np.ndarray) -> np.ndarray:
    return np.floor(np.asarray(confidence, np.float64) * 10**_DIGITS) / 10**_DIGITS
