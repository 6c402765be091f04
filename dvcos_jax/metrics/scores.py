"""Scores of predictions. For labels, `truth` and `chosen` are boolean `[texts, classes]`.

The tests hold these to `sklearn.metrics`, which cannot score entities from their counts, and takes
a matrix of one column for a vector of two classes.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

_BINS = 15
_Z = 1.959964  # standard errors on each side of a 95% interval


def classification_scores(
    truth: np.ndarray, chosen: np.ndarray, names: Sequence[str], size: float | None = None
) -> dict[str, Any]:
    """Returns the accuracy, the macro F1, and each class's own scores, all as fractions.

    A text is right if all its labels are. The macro F1 averages over every label that is true or
    predicted somewhere. `size` is the texts' `effective_size`, if some may be copies.
    """
    hits, true, predicted = (m.sum(axis=0) for m in (truth & chosen, truth, chosen))
    met = np.flatnonzero(true + predicted)
    f1 = 2 * hits / np.maximum(true + predicted, 1)
    accuracy = float((truth == chosen).all(axis=1).mean())
    return {
        "accuracy": accuracy,
        "accuracy_interval": share_interval(accuracy, len(truth) if size is None else size),
        "macro_f1": float(f1[met].sum() / max(len(met), 1)),
        "documents": len(truth),
        "per_class": {names[c]: class_scores(hits[c], true[c], predicted[c]) for c in met.tolist()},
    }


def share_interval(share: float, size: float) -> list[float]:
    """Returns Wilson's 95% interval for a share of so many independent trials."""
    spread = _Z * (size * share * (1 - share) + _Z**2 / 4) ** 0.5
    ends = ((size * share + _Z**2 / 2 + side * spread) / (size + _Z**2) for side in (-1, 1))
    return [min(max(end, 0.0), 1.0) for end in ends]


def effective_size(families: np.ndarray) -> float:
    """Returns how many independent texts these are worth, if a family is right or wrong as one."""
    sizes = np.unique(families, return_counts=True)[1]
    return float(sizes.sum() ** 2 / max(sizes @ sizes, 1))


def difference_interval(change: np.ndarray, families: np.ndarray, are_shares: bool) -> list[float]:
    """Returns the 95% interval for the mean of paired differences. A family's may go together.

    For shares, half a text joins each cell of the table of right and wrong (Agresti and Min 2005),
    so that two models which never disagree on a few texts are not shown to be equal.
    """
    _, family, sizes = np.unique(families, return_inverse=True, return_counts=True)
    sums, weights = np.bincount(family, change), np.ones(len(sizes))
    if are_shares:
        usual = sizes.mean()
        sums, sizes = np.append(sums, [usual, -usual, 0]), np.append(sizes, [usual] * 3)
        weights = np.append(weights, [0.5, 0.5, 1])
    mean = weights @ sums / (total := weights @ sizes)
    reach = _Z * (weights @ (sums - mean * sizes) ** 2) ** 0.5 / total
    limit = 1 if are_shares else np.inf
    return np.clip([mean - reach, mean + reach], -limit, limit).tolist()


def class_scores(hits: int, true: int, predicted: int) -> dict[str, Any]:
    """Returns one class's scores, from how often it was right, true and predicted."""
    return {
        "precision": float(hits / max(predicted, 1)),
        "recall": float(hits / max(true, 1)),
        "f1": float(2 * hits / max(true + predicted, 1)),
        "documents": int(true),
    }


def tagging_scores(
    truth: np.ndarray, chosen: np.ndarray, top_is_true: np.ndarray
) -> dict[str, Any]:
    """Returns P@1 and the micro F1. P@1 is over the texts that have a tag to get right."""
    return {
        "precision_at_1": float(top_is_true.sum() / max(truth.any(axis=1).sum(), 1)),
        "micro_f1": float(2 * (truth & chosen).sum() / max(truth.sum() + chosen.sum(), 1)),
    }


def regression_scores(truth: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
    """Returns the root mean squared error, the mean absolute error and the correlations.

    A correlation is None for a constant side.
    """
    from scipy.stats import rankdata

    def correlation(a: np.ndarray, b: np.ndarray) -> float | None:
        return float(np.corrcoef(a, b)[0, 1]) if np.ptp(a) and np.ptp(b) else None

    return {
        "rmse": float(np.mean((truth - predicted) ** 2)) ** 0.5,
        "mae": float(np.abs(truth - predicted).mean()),
        "pearson": correlation(truth, predicted),
        "spearman": correlation(rankdata(truth), rankdata(predicted)),
        "documents": len(truth),
    }


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """Returns the expected calibration error of the top label, over 15 bins of equal width."""
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(confidence))
