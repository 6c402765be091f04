"""Divides a sequence that is longer than the encoder's limit into windows, and loses no token.

Each window has the special tokens and the prompt, and an equal part of the text. Of a pair, the
shorter text stands whole in every window if it takes at most half the room.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dvcos_jax.bert.inputs import Sequences
from dvcos_jax.common.errors import DvcosError


class Frame(NamedTuple):
    """Counts the tokens that stand around a text, and between the two of a pair."""

    before: int
    between: int
    after: int


def in_windows(
    sequences: Sequences, long: np.ndarray, frame: Frame, firsts: Sequence[int] | None
) -> Sequences:
    """Returns the sequences, with windows in the place of those numbered `long`.

    For pairs, `firsts` has the length that the first text of each of those would have alone.
    """
    by_text = [
        [places] for places in np.split(np.arange(len(sequences.ids)), sequences.offsets[1:-1])
    ]
    for number, row in enumerate(long.tolist()):
        first_end = None if firsts is None else firsts[number] - frame.after
        by_text[row] = _divide(by_text[row][0], frame, first_end, sequences.max_length)
    windows = [window for text in by_text for window in text]
    places = np.concatenate(windows)
    return replace(
        sequences,
        ids=sequences.ids[places],
        type_ids=sequences.type_ids[places],
        offsets=np.cumsum([0, *map(len, windows)]),
        truncated=np.zeros(len(windows), bool),
        first_windows=np.cumsum([0, *map(len, by_text)]),
    )


def _divide(
    places: np.ndarray, frame: Frame, first_end: int | None, limit: int
) -> list[np.ndarray]:
    """Shares one sequence's places among windows. A single text is a pair with an empty second."""
    end = len(places) - frame.after
    middle = (end, end) if first_end is None else (first_end, first_end + frame.between)
    before, first, between, second, after = np.split(places, [frame.before, *middle, end])
    room = limit - len(before) - len(between) - len(after)
    if room < bool(len(first)) + bool(len(second)):
        raise DvcosError(f"A window of {limit} tokens has no room for text. Raise `max_length`.")
    for_second = min(len(second), max(room // 2, room - len(first)))
    a, b = (
        np.array_split(text, max(math.ceil(len(text) / max(own, 1)), 1))
        for text, own in ((first, room - for_second), (second, for_second))
    )
    count = max(len(a), len(b))
    return [
        np.concatenate([before, a[i * len(a) // count], between, b[i * len(b) // count], after])
        for i in range(count)
    ]
