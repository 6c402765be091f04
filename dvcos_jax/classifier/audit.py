"""Finds doubtful labels, by setting each beside what a model that never saw it predicts."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from dvcos_jax.classifier.dataset import Dataset
from dvcos_jax.classifier.fit import FitRun, fit
from dvcos_jax.settings.estimators import SupervisedSettings


class Suspect(NamedTuple):
    """One labelled text, as `audit` sees it.

    Attributes:
      row: its place in `X`.
      doubt: the probability that a model which never saw the text gives to other labels. For tags
        it is that of the most doubtful tag, and for a number it is the size of the error.
      likelier: that model's label, tags or number, or `None` if it agrees with the given label.
      conflicting: the other labels that copies of the text have.
    """

    row: int
    doubt: float
    likelier: Any
    conflicting: list[Any]


def audit(dataset: Dataset, settings: SupervisedSettings, seed: int) -> list[Suspect]:
    """Lists every labelled text, the most doubtful first."""
    model = fit(dataset, settings, FitRun(seed, cross_validate=True))
    assert model.out_of_fold is not None
    rows = model.out_of_fold.rows
    doubts, likelier, own = model.labels.doubts(model.out_of_fold)
    keys = dataset.hashes.keys[rows].tolist()
    of_copies: dict[int, list[Any]] = defaultdict(list)
    for key, label in zip(keys, own, strict=True):
        if label not in of_copies[key]:
            of_copies[key].append(label)
    return [
        Suspect(
            dataset.rows[rows[place]],
            float(doubts[place]),
            likelier[place],
            [label for label in of_copies[keys[place]] if label != own[place]],
        )
        for place in np.lexsort((rows, -doubts)).tolist()
    ]
