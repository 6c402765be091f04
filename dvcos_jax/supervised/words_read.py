"""The words of new texts as a classifier reads them, which is with their typos mended."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np
from scipy import sparse

from dvcos_jax.text.letters import Letters
from dvcos_jax.text.tokenizer import BREAK, UNKNOWN, WordIds, encode
from dvcos_jax.text.typos import Speller
from dvcos_jax.text.vocabulary import Vocabulary


@dataclass(frozen=True, eq=False)
class WordsRead:
    """Some texts as `tokens`, which number both their distinct words as `typed` and as `meant`."""

    vocabulary: Vocabulary
    tokens: WordIds
    typed: list[str]
    meant: list[str]

    @classmethod
    def of(
        cls, texts: Sequence[str], vocabulary: Vocabulary, speller: Speller | None
    ) -> "WordsRead":
        number: dict[str, int] = defaultdict(count().__next__)
        tokens = encode(texts, number.__getitem__, vocabulary.tokenizer, vocabulary.folding)
        typed = list(number)
        meant = typed if speller is None else [speller.mended(word, vocabulary) for word in typed]
        return cls(vocabulary, tokens, typed, meant)

    @property
    def counts(self) -> sparse.csr_array:
        """The counts of the n-grams that were meant."""
        return self._counted_as_meant[0]

    def known_shares(self) -> np.ndarray:
        """Returns the share of each text's n-grams that the model knows as they were typed."""
        if self.meant == self.typed:
            return self._counted_as_meant[1]
        return self._counted(self.typed)[1]

    def letters(self) -> Letters:
        words = sorted(set(self.meant))  # So a text's sums do not depend on the other texts.
        ids = self._renumbered(self.meant, {word: place for place, word in enumerate(words)})
        is_word = ids >= 0
        offsets = np.append(0, np.cumsum(is_word))[self.tokens.offsets]
        parts = np.ones(is_word.sum(), np.float32), ids[is_word], offsets
        counts = sparse.csr_array(parts, shape=(len(offsets) - 1, len(words)))
        counts.sum_duplicates()
        return Letters.of(words, counts)

    def as_typed(self, ngram: str) -> str:
        """Spells an n-gram that was meant as the texts have it."""
        return " ".join(self._typos.get(word, word) for word in ngram.split(" "))

    @cached_property
    def _typos(self) -> dict[str, str]:
        """The typo for each word that was meant and never typed."""
        typed = set(self.typed)
        return {
            new: old for old, new in zip(self.typed, self.meant, strict=True) if new not in typed
        }

    @cached_property
    def _counted_as_meant(self) -> tuple[sparse.csr_array, np.ndarray]:
        return self._counted(self.meant)

    def _counted(self, words: list[str]) -> tuple[sparse.csr_array, np.ndarray]:
        ids = self._renumbered(words, self.vocabulary.word_ids)
        return self.vocabulary.count_tokens(self.tokens._replace(ids=ids))

    def _renumbered(self, words: list[str], numbers: dict[str, int]) -> np.ndarray:
        # The two negative ids find themselves at the table's end.
        table = [*(numbers.get(word, UNKNOWN) for word in words), BREAK, UNKNOWN]
        return np.array(table, np.int32)[self.tokens.ids]
