"""What `dvcos evaluate` adds to a classifier's scores: where to abstain, and what it confuses."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from dvcos_jax.data.records import as_text
from dvcos_jax.evaluation.protocols import Outcomes
from dvcos_jax.supervised.coverage import CERTAINTY, Answers
from dvcos_jax.supervised.predictor import Predictor

_POINTS = 10
_MOST_PAIRS = 10


def abstaining(
    model: Predictor, outcomes: Outcomes, threshold: float | None, target: float | None
) -> dict[str, Any]:
    """Returns the curve of accuracy against coverage, and the point on it that is asked for."""
    names = np.array(list(map(as_text, model.labels.classes.tolist())), object)
    labels = replace(model.labels, classes=names)
    answers = Answers(labels, np.array(outcomes.probabilities), outcomes.truth)
    scores: dict[str, Any] = {}
    if target is not None:
        scores = answers.promised(target, outcomes.texts, outcomes.scored[0].is_new)._asdict()
        scores |= {"target_accuracy": target, "confidence_level": CERTAINTY}
    elif threshold is not None:
        scores = answers.at(threshold)._asdict()
    return scores | {"coverage_curve": [point._asdict() for point in answers.curve(_POINTS)]}


def confused_pairs(outcomes: Outcomes) -> list[dict[str, Any]]:
    """Lists the commonest mistakes, as a true label and the one that was predicted."""
    rows = zip(outcomes.truth, outcomes.top, strict=True)
    mistakes = Counter((tag, top) for tags, top in rows if top not in tags for tag in tags)
    commonest = sorted(mistakes.items(), key=lambda item: (-item[1], item[0]))[:_MOST_PAIRS]
    return [{"true": true, "predicted": top, "documents": n} for (true, top), n in commonest]
