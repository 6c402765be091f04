"""What `dvcos evaluate` adds to a classifier's scores: where to abstain, and what it confuses."""

from collections import Counter
from typing import Any

import numpy as np

from dvcos_jax.evaluation.protocols import Outcomes
from dvcos_jax.supervised.coverage import CERTAINTY, chosen_coverage, coverage_curve

_POINTS = 10
_MOST_PAIRS = 10


def abstaining(
    outcomes: Outcomes, min_confidence: float | None, target_accuracy: float | None
) -> dict[str, Any]:
    """Returns the curve of accuracy against coverage, and the point on it that is asked for."""
    confidence, right = np.array(outcomes.confidence), outcomes.right()
    scores: dict[str, Any] = {}
    if min_confidence is not None or target_accuracy is not None:
        seen = sum(outcomes.seen_with_label)
        scores = chosen_coverage(confidence, right, seen, min_confidence, target_accuracy)._asdict()
    if target_accuracy is not None:
        scores |= {"target_accuracy": target_accuracy, "confidence_level": CERTAINTY}
    curve = coverage_curve(confidence, right, _POINTS)
    return scores | {"coverage_curve": [point._asdict() for point in curve]}


def confused_pairs(outcomes: Outcomes) -> list[dict[str, Any]]:
    """Lists the commonest mistakes, as a true label and the one that was predicted."""
    rows = zip(outcomes.truth, outcomes.top, strict=True)
    mistakes = Counter((tag, top) for tags, top in rows if top not in tags for tag in tags)
    commonest = sorted(mistakes.items(), key=lambda item: (-item[1], item[0]))[:_MOST_PAIRS]
    return [{"true": true, "predicted": top, "documents": n} for (true, top), n in commonest]
