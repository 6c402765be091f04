"""Chooses the tokens that masked language modelling predicts, and hides them, as BERT does."""

import zlib
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dvcos_jax.bert import BertTokenizer, Sequences
from dvcos_jax.common.errors import DvcosError

SHARE_MASKED = 0.15  # of a sequence's tokens
_HIDDEN, _RANDOM = 0.8, 0.1  # of those. The rest stay as they are.


class Masker(NamedTuple):
    mask_id: int
    special: np.ndarray  # the ids that are never chosen
    vocabulary: int

    @classmethod
    def of(cls, tokenizer: BertTokenizer, vocabulary: int) -> "Masker":
        special = tokenizer.special_ids()
        if (mask_id := special.get("[MASK]", special.get("<mask>"))) is None:
            raise DvcosError("The tokenizer has no [MASK] or <mask>. Choose another `encoder`.")
        return cls(mask_id, np.array(list(special.values())), vocabulary)

    def counts(self, sequences: Sequences) -> np.ndarray:
        """Returns how many tokens `draw` chooses in each sequence."""
        ordinary = np.append(0, np.cumsum(~np.isin(sequences.ids, self.special)))
        return _count(np.diff(ordinary[sequences.offsets]))

    def draw(self, ids: np.ndarray, seed: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Returns the chosen places in one sequence, and the ids that are shown there."""
        rng = np.random.default_rng(seed)
        ordinary = np.flatnonzero((ids[:, None] != self.special).all(axis=1))
        places = rng.permutation(ordinary)[: _count(len(ordinary))]
        fate, others = rng.random(len(places)), rng.integers(self.vocabulary, size=len(places))
        unhidden = np.where(fate < _HIDDEN + _RANDOM, others, ids[places])
        return places, np.where(fate < _HIDDEN, self.mask_id, unhidden)

    def for_scoring(self, sequences: Sequences) -> "MaskedSequences":
        """Masks each sequence by a draw that follows from its own tokens, so that scores repeat."""
        ids, chosen = sequences.ids.copy(), [np.zeros(0, int)]
        for start, own in zip(
            sequences.offsets, np.split(ids, sequences.offsets[1:-1]), strict=False
        ):
            places, own[places] = self.draw(own, (zlib.crc32(own.astype("<i4").tobytes()),))
            chosen.append(start + places)
        places = np.concatenate(chosen)
        return MaskedSequences(
            **vars(replace(sequences, ids=ids)), places=places, truth=sequences.ids[places]
        )


@dataclass(frozen=True, eq=False)
class MaskedSequences(Sequences):
    places: np.ndarray  # in `ids`, of the tokens to predict
    truth: np.ndarray  # the ids that stood there


def _count(ordinary: np.ndarray | int) -> np.ndarray:
    return np.minimum(np.maximum(np.rint(SHARE_MASKED * ordinary), 1), ordinary).astype(int)
