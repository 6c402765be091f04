"""Compares two models row by row, which shows a difference that their two intervals would hide."""

from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.copies import Hashes
from dvcos_jax.evaluation.protocols import Outcomes
from dvcos_jax.metrics.scores import difference_interval, effective_size, share_interval


def compare_rows(
    new: Outcomes, old: Outcomes, new_classes: Collection[str], old_classes: Collection[str]
) -> dict[str, Any]:
    """Takes two models' outcomes for the same rows. A model of numbers has no classes.

    The `difference` is the new accuracy less the old, or for numbers, that of the mean absolute
    errors. A row with a class that only one of the two knows counts only for that class.
    """
    families = Hashes.of(new.texts, new.truth if new_classes else None).families()
    if not new_classes:
        errors = [np.abs(np.subtract(own.chosen, own.truth)) for own in (new, old)]
        change = errors[0] - errors[1]
        against = {"documents": len(change), "mae": float(errors[1].mean())}
        return _summary(change, -change, families, False) | {"against": against}

    only_new, only_old = set(new_classes) - set(old_classes), set(old_classes) - set(new_classes)
    rows = np.flatnonzero([(only_new | only_old).isdisjoint(truth) for truth in new.truth])
    if not len(rows):
        raise DvcosError(
            "Every row has a class that only one of the models knows. Match their names with "
            "`rename`."
        )
    now, before = new.exact(), old.exact()
    change = now[rows].astype(int) - before[rows]
    tallies = {
        name: Counter(tag for row in rows[marked].tolist() for tag in new.truth[row])
        for name, marked in (
            ("fixed", change > 0),
            ("broken", change < 0),
            ("documents", change < 2),
        )
    }
    fixed, broken = tallies["fixed"], tallies["broken"]
    moved = sorted(fixed | broken, key=lambda tag: (-abs(fixed[tag] - broken[tag]), tag))
    against = {"documents": len(rows)}
    against |= _accuracy("accuracy", before[rows], families[rows])
    against |= _accuracy("new_accuracy", now[rows], families[rows])

    def apart(classes: set[str], right: np.ndarray) -> list[dict[str, Any]]:
        own = {tag: np.array([tag in truth for truth in new.truth]) for tag in sorted(classes)}
        return [
            {"class": tag, "documents": int(has.sum()), "right": int(right[has].sum())}
            for tag, has in own.items()
        ]

    return _summary(change, change, families[rows], True) | {
        "against": against,
        "moved": [{"class": tag} | {key: x[tag] for key, x in tallies.items()} for tag in moved],
        "only_new": apart(only_new, now),
        "only_old": apart(only_old, before),
    }


def _summary(
    change: np.ndarray, gain: np.ndarray, families: np.ndarray, are_shares: bool
) -> dict[str, Any]:
    return {
        "difference": float(change.mean()),
        "interval": difference_interval(change, families, are_shares),
        "fixed": int((gain > 0).sum()),
        "broken": int((gain < 0).sum()),
    }


def _accuracy(key: str, right: np.ndarray, families: np.ndarray) -> dict[str, Any]:
    share = float(right.mean())
    return {key: share, f"{key}_interval": share_interval(share, effective_size(families))}
