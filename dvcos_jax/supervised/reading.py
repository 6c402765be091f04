"""What a classifier has made of some new texts."""

from typing import NamedTuple

import numpy as np

from dvcos_jax.supervised.inputs import Inputs
from dvcos_jax.supervised.views.protocol import Rows
from dvcos_jax.supervised.words_read import WordsRead


class Reading(NamedTuple):
    words: WordsRead
    inputs: Inputs
    rows: list[Rows]  # for each view
    blank: np.ndarray  # whether no view sees anything in each text
    from_sequence: np.ndarray  # the sequence network's part of the scores
    scores: np.ndarray  # `[texts, scored classes]`

    def known_shares(self) -> np.ndarray:
        return self.words.known_shares() * ~self.blank

    def strangers(self) -> np.ndarray:
        """Counts the texts that get the prior, and those that are judged by letters alone."""
        has_no_ngram = np.diff(self.inputs.counts.indptr) == 0
        by_letters = has_no_ngram & ~self.blank & (self.inputs.encoded is None)
        return np.array([self.blank.sum(), by_letters.sum()])
