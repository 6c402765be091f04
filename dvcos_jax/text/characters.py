"""Texts as character n-grams, through which "cook", "cooks" and "cookng" share what is learnt.

Saved models depend on these rules: changing one needs a new format version.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np
from scipy import sparse

from dvcos_jax.text.vocabulary import FEWEST_TO_SHOW
from dvcos_jax.text.words import is_plain, ngram_keys, word_key


@dataclass(frozen=True, eq=False)
class CharacterNgrams:
    """Some texts, as their words and those words' character n-grams, each known by a 32-bit key.

    Attributes:
      words: the distinct words.
      word_amounts: `[texts, words]`, each `1 + log count`.
      keys: the sorted keys of the n-grams.
      by_word: `[words, keys]`. A word of `n` n-grams gives each `n ** -0.25`, so that a long word
        counts for only a little more than a short one.
      factors: on each n-gram's weight in a model, in training; see `drop_revealing`.
    """

    words: Sequence[str]
    word_amounts: sparse.csr_array
    keys: np.ndarray
    by_word: sparse.csr_array
    factors: np.ndarray | None = None

    @classmethod
    def of(
        cls, words: Sequence[str], counts: sparse.csr_array, salt: str | None = None
    ) -> "CharacterNgrams":
        """Splits the words of the texts whose `counts` are `[texts, words]`."""
        keys_by_word = [ngram_keys(word, salt) for word in words]
        sizes = np.array(list(map(len, keys_by_word)), int)
        all_keys = np.fromiter(chain.from_iterable(keys_by_word), np.uint32)
        keys, columns = np.unique(all_keys, return_inverse=True)
        shares = np.repeat(sizes**-0.25, sizes).astype(np.float32)
        offsets = np.append(0, np.cumsum(sizes))
        index = np.int32 if len(columns) < 2**31 else np.int64  # Products keep the wider type.
        parts = shares, columns.astype(index), offsets.astype(index)
        by_word = sparse.csr_array(parts, shape=(len(words), len(keys)))
        amounts = counts.astype(np.float32)
        amounts.data = 1 + np.log(amounts.data)
        return cls(words, amounts, keys, by_word)

    @cached_property
    def amounts(self) -> sparse.csr_array:
        """How much of each n-gram each text has, as `[texts, keys]`."""
        amounts = self.word_amounts @ self.by_word
        amounts.sort_indices()
        return amounts

    def take(self, rows: np.ndarray) -> "CharacterNgrams":
        return replace(self, word_amounts=self.word_amounts[rows])

    def drop_revealing(self, frequencies: np.ndarray, salt: str | None) -> "CharacterNgrams":
        """Drops the n-grams from which a password or a number could be pieced together.

        They are those that few texts have, and only in words that are long or have a digit. Such a
        word counts for as much more as a whole. `frequencies` counts the distinct texts that hold
        each word.
        """
        held, plain = self.by_word.sign(), np.array(list(map(is_plain, self.words)), bool)
        dropped = (plain.astype(int) @ held == 0) & (frequencies @ held < FEWEST_TO_SHOW)
        others = np.flatnonzero(~plain).tolist()
        keys = np.fromiter((word_key(self.words[word], salt) for word in others), np.uint32)
        whole = self.keys.searchsorted(keys)
        dropped[whole] = False
        factors = 1.0 - dropped
        factors[whole] = np.sqrt(1 + 2 * (held[others] @ dropped.astype(np.float32)))
        return replace(self, factors=factors)
