"""The words of new texts, as they were typed or with their typos mended."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count

import numpy as np
from scipy import sparse

from dvcos_jax.docvec.vectors.embedding import Embedding
from dvcos_jax.supervised.inputs import Inputs
from dvcos_jax.text.letters import Letters
from dvcos_jax.text.tokenizer import BREAK, UNKNOWN, WordIds, encode
from dvcos_jax.text.typos import Speller
from dvcos_jax.text.vocabulary import Vocabulary, hidden


@dataclass(frozen=True, eq=False)
class WordsRead:
    """Some texts as `tokens`, which number their `words`. `typos` has those that were mended."""

    vocabulary: Vocabulary
    tokens: WordIds
    words: list[str]
    typos: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, texts: Sequence[str], vocabulary: Vocabulary) -> "WordsRead":
        number: dict[str, int] = defaultdict(count().__next__)
        tokens = encode(texts, number.__getitem__, vocabulary.tokenizer, vocabulary.folding)
        return cls(vocabulary, tokens, list(number))

    @cached_property
    def word_ids(self) -> np.ndarray:
        """Each word's id in the vocabulary."""
        return np.fromiter(map(self.vocabulary.word_id, self.words), np.int32)

    @cached_property
    def counted(self) -> tuple[sparse.csr_array, np.ndarray]:
        """The counts of the n-grams, and the share of each text's n-grams that they hold."""
        ids = self._renumbered(self.word_ids)
        return self.vocabulary.count_tokens(self.tokens._replace(ids=ids))

    def inputs(self, embedding: Embedding | None, with_letters: bool, backend: str) -> Inputs:
        inputs = Inputs.without_vectors(counts := self.counted[0])
        if embedding is not None:
            inputs = replace(inputs, vectors=embedding.embed(counts, backend))
        return replace(inputs, letters=self.letters()) if with_letters else inputs

    def letters(self) -> Letters:
        # In order, so that a text's sums do not depend on the other texts.
        words = sorted({self.words[word] for word in self._present(self.tokens.ids)})
        places = {word: place for place, word in enumerate(words)}
        ids = self._renumbered([places.get(word, UNKNOWN) for word in self.words])
        is_word = ids >= 0
        offsets = np.append(0, np.cumsum(is_word))[self.tokens.offsets]
        parts = np.ones(is_word.sum(), np.float32), ids[is_word], offsets
        counts = sparse.csr_array(parts, shape=(len(offsets) - 1, len(words)))
        counts.sum_duplicates()
        return Letters.of(words, counts, self.vocabulary.salt)

    def mended(self, speller: Speller, is_new: np.ndarray) -> tuple[np.ndarray, "WordsRead"]:
        """Returns the rows that are worth a second reading, and those with their typos mended.

        `is_new` says of each word whether it may be a typo.
        """
        rows = self._rows_with(is_new, speller)
        typed = (self.words[word] for word in self._present(self._take(rows).ids) if is_new[word])
        guesses = ((word, speller.mended(word, self.vocabulary)) for word in typed)
        typos = {word: guess for word, guess in guesses if guess != word}
        rows = self._rows_with(np.array([word in typos for word in self.words], bool), speller)
        meant = [typos.get(word, word) for word in self.words]
        return rows, WordsRead(self.vocabulary, self._take(rows), meant, typos)

    def guesses(self) -> str:
        """Says how the typos were mended, and gives no hidden word away."""
        shown = self.vocabulary.word_ids
        return ", ".join(
            f"{typed} (as {meant if meant in shown else 'a rare word'}?)"
            for typed, meant in self.typos.items()
        )

    def spelt(self, ngram: str) -> str:
        """Spells out the hidden words of one of these texts' n-grams."""
        return " ".join(self._hidden.get(word, word) for word in ngram.split(" "))

    @cached_property
    def _hidden(self) -> dict[str, str]:
        return {hidden(word, self.vocabulary.salt): word for word in self.words}

    def _rows_with(self, marked: np.ndarray, speller: Speller) -> np.ndarray:
        ids, offsets = self.tokens
        found = np.flatnonzero(np.append(marked, [False, False])[ids])
        counts = np.diff(np.searchsorted(found, offsets))
        words = np.diff(offsets - np.searchsorted(np.flatnonzero(ids == BREAK), offsets))
        return np.flatnonzero(speller.is_worth_it(words, counts))

    def _take(self, rows: np.ndarray) -> WordIds:
        ids, offsets = self.tokens
        parts = [ids[offsets[row] : offsets[row + 1]] for row in rows.tolist()]
        return WordIds(np.concatenate([ids[:0], *parts]), np.cumsum([0, *map(len, parts)]))

    def _present(self, ids: np.ndarray) -> list[int]:
        return np.flatnonzero(np.bincount(ids[ids >= 0])).tolist()

    def _renumbered(self, numbers: Sequence[int] | np.ndarray) -> np.ndarray:
        # The two negative ids find themselves at the table's end.
        return np.append(numbers, [BREAK, UNKNOWN]).astype(np.int32)[self.tokens.ids]
