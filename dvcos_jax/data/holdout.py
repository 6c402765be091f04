"""The one rule for holding labelled examples out, in both halves.

Copies, near copies and the rows of a group make a unit, which stays on one side of every split.
Every class keeps a training row. No unit is held out if the model's sources have seen its label.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from dvcos_jax.data.copies import Example, Hashes
from dvcos_jax.data.tables import is_missing

NEVER_HELD_OUT = -1
_MOST_PINNED = 0.2
FEWEST_UNSEEN = 20  # units that are worth holding out, where the others were seen


def units_of(
    examples: Sequence[Example] | Hashes, groups: Sequence[Any] | None = None
) -> np.ndarray:
    """Names each row's unit by the least of its fingerprints, whatever the order of the rows."""
    hashes = examples if isinstance(examples, Hashes) else Hashes.of(examples)
    numbers: dict[Any, int] = {}
    numbered = [-1 if is_missing(g) else numbers.setdefault(g, len(numbers)) for g in groups or ()]
    family = hashes.families(np.array(numbered) if numbers else None)
    names = np.full(family.max(initial=0) + 1, np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(names, family, hashes.prints)
    return names[family]


def hold_out(
    units: np.ndarray,
    labels: sparse.csr_array | None,
    size: int,
    seed: int,
    seen: np.ndarray | None = None,
) -> np.ndarray:
    """Marks about `size` rows to hold out, or none if no unit can go. See `assign_folds`."""
    free = len(units) - (0 if seen is None else int(seen.sum()))
    folds = assign_folds(units, labels, max(2, math.ceil(free / size)), seed, seen)
    held = (folds >= 0) & (folds == folds[folds >= 0].min(initial=len(folds)))
    return held & ~held.all()


def assign_folds(
    units: np.ndarray,
    labels: sparse.csr_array | None,
    folds: int,
    seed: int,
    seen: np.ndarray | None = None,
    keeps_classes: bool = True,
) -> np.ndarray:
    """Gives each row a fold, or `NEVER_HELD_OUT`. The rows' order makes no difference.

    Whole units are assigned, the largest first. Each class is spread evenly, and a unit of several
    classes counts for its rarest.

    Args:
      units: what `units_of` gives.
      labels: a `label_matrix`, or None if there are no classes.
      seen: whether each row's label is known already to what the model is built on.
      keeps_classes: whether every class must keep a row outside each fold.
    """
    if labels is None:
        labels, keeps_classes = sparse.csr_array(np.ones((len(units), 1), np.float32)), False
    unit = np.unique(units, return_inverse=True)[1]
    by_unit = _indicator(unit).T @ labels
    sizes = np.bincount(unit)
    rarity = 1 / np.maximum(labels.sum(axis=0), 1)
    stratum = _largest_columns(sparse.csr_array(by_unit * rarity[None, :]))
    pinned = (by_unit[:, unsplit_classes(units, labels)].sum(axis=1) > 0) & keeps_classes
    if seen is not None and seen.any():
        pinned[unit[seen]] = True
        pinned |= (~pinned).sum() < FEWEST_UNSEEN
    draw = np.random.default_rng(seed).permutation(len(sizes))

    order = np.lexsort((draw, -sizes))
    order = order[~pinned[order]]
    fold_of = np.full(len(sizes), NEVER_HELD_OUT)
    fold_of[order] = _deal(stratum[order].tolist(), sizes[order].tolist(), len(rarity), folds)

    if keeps_classes:  # The units of a class may have met in one fold, for their other classes.
        by_class = sparse.csc_array(by_unit > 0)
        for own in np.split(by_class.indices, by_class.indptr[1:-1]):
            if len(own) and not np.ptp(fold_of[own]):
                fold_of[own[sizes[own].argmin()]] = NEVER_HELD_OUT
    return fold_of[unit]


def _deal(strata: list[int], sizes: list[int], classes: int, folds: int) -> list[int]:
    """Gives each unit in turn the fold with the least of its class, and then the least in all."""
    in_class, in_all = [[0] * folds for _ in range(classes)], [0] * folds
    emptiest: list[list[int]] = [[] for _ in range(classes)]
    dealt = []
    for stratum, size in zip(strata, sizes, strict=True):
        own, tied = in_class[stratum], emptiest[stratum]
        if not tied:  # Ties go to the last fold, so that the first gets none of the largest units.
            least = min(own)
            tied += [fold for fold in reversed(range(folds)) if own[fold] == least]
        fold = min(tied, key=in_all.__getitem__)
        tied.remove(fold)
        own[fold] += size
        in_all[fold] += size
        dealt.append(fold)
    return dealt


def _largest_columns(matrix: sparse.csr_array) -> np.ndarray:
    """Returns `argmax(axis=1)` of a matrix with no negatives, without SciPy's loop in Python."""
    matrix.sort_indices()
    sizes = np.diff(matrix.indptr)
    order = np.lexsort((-matrix.data, np.repeat(np.arange(len(sizes)), sizes)))
    return np.where(sizes > 0, np.append(matrix.indices[order], 0)[matrix.indptr[:-1]], 0)


def can_keep_classes(labels: sparse.csr_array, tagged: bool) -> bool:
    """Whether every class can keep a training row, which fails if many rows have a lone tag.

    If all those rows trained, the others would have only common tags, and score far too high.
    """
    is_lone = (labels.sum(axis=0) == 1).astype(np.float32)
    return not (tagged and np.mean(labels @ is_lone > 0) > _MOST_PINNED)


def unsplit_classes(units: np.ndarray, labels: sparse.csr_array) -> np.ndarray:
    """Returns the classes that lie within one unit."""
    by_unit = _indicator(np.unique(units, return_inverse=True)[1]).T @ labels
    return np.flatnonzero((by_unit > 0).sum(axis=0) == 1)


def explain_none(seen: np.ndarray) -> str:
    """Says why no row could be held out, and what to do."""
    if seen.any():
        return (
            f"The model that this one starts from may have learnt the labels of "
            f"{seen.sum():,} of these {len(seen):,} texts, and too few others are left to hold "
            f"out. Add at least {FEWEST_UNSEEN} new labelled texts, or start from a source that "
            f"has not seen these."
        )
    return (
        "Each class has only one distinct text or group, so none can be held out. Add other "
        "texts, or give a finer group."
    )


def _indicator(numbers: np.ndarray) -> sparse.csr_array:
    ones = np.ones(len(numbers), np.float32)
    return sparse.csr_array((ones, numbers, np.arange(len(numbers) + 1)))
