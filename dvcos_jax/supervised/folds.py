"""Deals labelled texts into folds, with copies of a text and the rows of a group kept together."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from dvcos_jax.common.errors import DvcosWarning, listed
from dvcos_jax.data.records import is_missing

NEVER_HELD_OUT = -1
_FOLDS, _HELD_OUT_SCORES = 5, 1_500_000


def stack_folds(
    prints: np.ndarray,
    members: sparse.csr_array,
    groups: list[Any],
    classes: np.ndarray,
    wanted: int | None,
    seed: int,
    keeps_classes: bool = True,
) -> list[np.ndarray]:
    """Returns the rows of enough folds to hold out about `wanted` texts: in a small corpus, all.

    With no number, it holds out all the texts of any corpus. `keeps_classes` is as for
    `assign_folds`.
    """
    texts = len(prints)
    wanted = texts if wanted is None else min(wanted, _HELD_OUT_SCORES // len(classes) + 1)
    count = max(_FOLDS, math.ceil(texts / (2 * wanted)))
    fold_of, unsplit = assign_folds(prints, members, groups, count, seed, keeps_classes)
    if len(unsplit) and keeps_classes:
        message = (
            f"These labels have only one distinct text or group, so their probabilities are rough: "
            f"{listed(classes[unsplit].tolist())}. Add more texts for them."
        )
        warnings.warn(message, DvcosWarning, stacklevel=3)
    needed = min(count, math.ceil(wanted * count / texts))
    folds = [np.flatnonzero(fold_of == fold) for fold in range(needed)]
    return [rows for rows in folds if 0 < len(rows) < texts]


def assign_folds(
    prints: np.ndarray,
    members: sparse.csr_array,
    groups: Sequence[Any] | None,
    folds: int,
    seed: int,
    keeps_classes: bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """Gives each text a fold by its fingerprint, so that the rows' order makes no difference.

    Rows that must stay together make a unit, and whole units are dealt, the largest first. Each
    class is spread evenly, and a unit of several classes counts for its rarest. A class that lies
    within one unit cannot be split, so it stays in training if `keeps_classes`. Such classes are
    returned too.
    """
    unit = _units(prints, groups)
    by_unit = _indicator(unit).T @ members
    sizes = np.bincount(unit)
    rarity = 1 / np.maximum(members.sum(axis=0), 1)
    stratum = sparse.csr_array(by_unit * rarity[None, :]).argmax(axis=1)
    unsplit = np.flatnonzero((by_unit > 0).sum(axis=0) == 1)
    pinned = (by_unit[:, unsplit].sum(axis=1) > 0) & keeps_classes

    first_print = np.full(len(sizes), np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(first_print, unit, prints)
    draw = np.empty(len(sizes), int)
    draw[np.argsort(first_print)] = np.random.default_rng(seed).permutation(len(sizes))

    fold_of = np.full(len(sizes), NEVER_HELD_OUT)
    in_class = [[0] * folds for _ in rarity]
    in_all = [0] * folds
    for dealt in np.lexsort((draw, -sizes)).tolist():
        if pinned[dealt]:
            continue
        in_own_class = in_class[stratum[dealt]]
        # Ties go to the last fold, so that the first gets none of the largest units.
        _, _, minus_fold = min(zip(in_own_class, in_all, range(0, -folds, -1), strict=True))
        fold_of[dealt] = fold = -minus_fold
        in_own_class[fold] += int(sizes[dealt])
        in_all[fold] += int(sizes[dealt])
    return fold_of[unit], unsplit


def _units(prints: np.ndarray, groups: Sequence[Any] | None) -> np.ndarray:
    """Numbers the sets of rows that a shared text or a shared group links."""
    distinct, text = np.unique(prints, return_inverse=True)
    node: dict[Any, int] = {}
    links = [
        (text[row], node.setdefault(group, len(distinct) + len(node)))
        for row, group in enumerate([] if groups is None else groups)
        if not is_missing(group)
    ]
    ends = np.array(links, int).reshape(-1, 2).T
    size = len(distinct) + len(node)
    graph = sparse.csr_matrix((np.ones(len(links)), tuple(ends)), shape=(size, size))
    return connected_components(graph, directed=False)[1][text]


def _indicator(numbers: np.ndarray) -> sparse.csr_array:
    ones = np.ones(len(numbers), np.float32)
    return sparse.csr_array((ones, numbers, np.arange(len(numbers) + 1)))
