"""What a classifier has made of some new texts, as they were typed and with typos mended."""

from typing import NamedTuple

import numpy as np
from scipy import special

from dvcos_jax.supervised.inputs import Inputs
from dvcos_jax.supervised.targets import Targets
from dvcos_jax.supervised.views.protocol import Rows
from dvcos_jax.supervised.words_read import WordsRead
from dvcos_jax.text.typos import USUAL_WEIGHT

_WEIGHTS = np.arange(1, 15) / 20
_TEXTS_FOR_MOST_WEIGHT = 20


class Reading(NamedTuple):
    """One way of reading the texts."""

    words: WordsRead
    inputs: Inputs
    rows: list[Rows]  # for each view
    blank: np.ndarray  # whether no view sees anything in each text
    from_sequence: np.ndarray  # the sequence network's part of the scores
    scores: np.ndarray  # `[texts, scored classes]`


class Readings(NamedTuple):
    """All the texts as `typed`, those at some `places` as `mended`, and the final `scores`."""

    typed: Reading
    mended: Reading | None
    places: np.ndarray
    scores: np.ndarray

    def known_shares(self) -> np.ndarray:
        return self.typed.words.counted[1] * ~self.typed.blank

    def strangers(self) -> np.ndarray:
        """Counts the texts that get the prior, and those that are judged by letters alone."""
        is_blank, has_ngram = self.typed.blank.copy(), np.diff(self.typed.inputs.counts.indptr) > 0
        if self.mended is not None:
            is_blank[self.places] &= self.mended.blank
            has_ngram[self.places] = True
        by_letters = ~has_ngram & ~is_blank & (self.typed.inputs.encoded is None)
        return np.array([is_blank.sum(), by_letters.sum()])


def mixed(typed: np.ndarray, mended: np.ndarray, weight: float, softmax: bool) -> np.ndarray:
    """Returns the scores whose probabilities are a mixture of those of the two readings."""
    if weight == 1:
        return mended

    def mix(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.logaddexp(np.log1p(-weight) + first, np.log(weight) + second)

    if softmax:
        logs = mix(special.log_softmax(typed, axis=1), special.log_softmax(mended, axis=1))
        return (logs - logs.mean(axis=1, keepdims=True)).astype(typed.dtype)
    for_it, against = (mix(*special.log_expit([s * typed, s * mended])) for s in (1, -1))
    return (for_it - against).astype(typed.dtype)


def mending_weight(typed: np.ndarray, mended: np.ndarray, targets: Targets) -> float:
    """Returns the greatest weight at which mending does some held-out texts no clear harm.

    Their mended words are mostly not typos, and real typos can only add to the gain. A few such
    texts could not show any harm, so they allow little more than the usual weight.
    """
    truth = targets.members.toarray()

    def likelihoods(scores: np.ndarray) -> np.ndarray:
        if targets.softmax:
            logs = truth * special.log_softmax(scores, axis=1)
        else:
            logs = truth * special.log_expit(scores) + (1 - truth) * special.log_expit(-scores)
        return targets.text_weights() * logs.sum(axis=1)

    most = np.interp(len(truth), [0, _TEXTS_FOR_MOST_WEIGHT], [USUAL_WEIGHT, _WEIGHTS[-1]])
    for weight in _WEIGHTS[most >= _WEIGHTS][::-1].tolist():
        gains = likelihoods(mixed(typed, mended, weight, targets.softmax)) - likelihoods(typed)
        if gains.sum() >= -2 * np.linalg.norm(gains):  # two standard errors
            break
    return weight
