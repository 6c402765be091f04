"""Sorts texts, so that a model does not depend on their order, and finds the copies among them."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

_HEAD = 64  # characters


class Order(NamedTuple):
    firsts: np.ndarray  # the first row of each distinct text, sorted by text
    places: np.ndarray  # each row's place among those


def order_of(texts: Sequence[str]) -> Order:
    """Sorts the texts by their first characters, and then each group that begins alike in full.

    So a corpus that waits on disk is never all in memory.
    """
    head_of = [text[:_HEAD] for text in texts].__getitem__
    firsts: list[int] = []
    places = [0] * len(texts)
    for _, alike in groupby(sorted(range(len(texts)), key=head_of), head_of):
        copies = defaultdict(list)
        for row in alike:
            copies[texts[row]].append(row)
        for _, rows in sorted(copies.items()):
            for row in rows:
                places[row] = len(firsts)
            firsts.append(rows[0])
    return Order(np.array(firsts, int), np.array(places, int))
