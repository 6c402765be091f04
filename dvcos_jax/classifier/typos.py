"""The words of new texts, as they were typed or with their typos mended."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from dvcos_jax.classifier.features.base import Inputs, Rows
from dvcos_jax.classifier.targets import Targets
from dvcos_jax.docvec.model import Embedding
from dvcos_jax.text.characters import USUAL_WEIGHT, Letters, Speller
from dvcos_jax.text.tokenizer import BREAK, UNKNOWN, WordIds, encode
from dvcos_jax.text.vocabulary import Vocabulary, hidden

# FROM supervised.words_read:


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


# FROM supervised.reading: What a classifier has made of some new texts, as they were typed and
# with typos mended.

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
