"""Corrects typos: a word that was never seen may be the commonest known word one edit away.

It may as well be another word, as "furious" is beside "curious". So a text is scored both as typed
and as corrected, and the two sets of probabilities are mixed.

Saved models depend on these rules: changing one needs a new format version.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress, count
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from dvcos_jax.classifier.familiarity import SearchIndex
from dvcos_jax.classifier.features.base import Inputs
from dvcos_jax.classifier.stack import Fold, LinearFit, held_rows
from dvcos_jax.classifier.targets import Targets
from dvcos_jax.common.model_folder import require
from dvcos_jax.data.tables import take_texts
from dvcos_jax.docvec.model import Embedding, VectorModel
from dvcos_jax.predictor.decoders import mix_scores
from dvcos_jax.settings.estimators import SupervisedSettings
from dvcos_jax.text.characters import CharacterNgrams
from dvcos_jax.text.counts import document_frequencies, take_columns
from dvcos_jax.text.tokenizer import BREAK, UNKNOWN
from dvcos_jax.text.vocabulary import Vocabulary, ngram_totals, word_frequencies
from dvcos_jax.text.word_ids import WordIds, encode
from dvcos_jax.text.words import hash_word, is_correctable, is_worth_correcting

_COMMON_WORDS = 5000  # whose letters make the alphabet
_MOST_LETTERS = 64
_DEFAULT_WEIGHT = 0.25
_WEIGHTS = np.arange(1, 15) / 20
_TEXTS_FOR_MOST_WEIGHT = 20
_MOST_WORDS_TO_SPELL = 1_500_000  # pairs of a text and a word; each becomes about twelve n-grams
_MOST_WORDS_IN_A_SHORT_TEXT = 60  # distinct ones, on average


class Speller(NamedTuple):
    """Corrects typos, by a vocabulary's words.

    Attributes:
      frequencies: for each word, the number of distinct training texts that hold it.
      alphabet: the letters that a typo may have lost.
      weight: the share of the corrected text in the mixture.
    """

    frequencies: np.ndarray
    alphabet: str
    weight: float

    @classmethod
    def fit(cls, vocabulary: Vocabulary, frequencies: np.ndarray) -> "Speller":
        common = np.argsort(-frequencies, kind="stable")[:_COMMON_WORDS]
        words = filter(is_correctable, (vocabulary.words[word] for word in common))
        letters = Counter("".join(words)).most_common(_MOST_LETTERS)
        alphabet = "".join(sorted(letter for letter, _ in letters))
        return cls(frequencies.astype(np.int32), alphabet, _DEFAULT_WEIGHT)

    def correct(self, word: str, vocabulary: Vocabulary) -> str:
        return vocabulary.correct(word, self.frequencies, self.alphabet)

    def blend(self, typed: np.ndarray, corrected: np.ndarray) -> np.ndarray:
        """Returns the weighted mean of some measure of the texts as typed and as corrected."""
        return typed + self.weight * (corrected - typed)

    def tuned(self, fit: LinearFit, folds: Sequence[Fold], targets: Targets) -> "Speller":
        """Takes the greatest weight at which correcting does the folds' texts no clear harm.

        Their corrected words are mostly not typos, and real typos can only add to the gain. A few
        such texts could not show any harm, so they allow little more than the default weight.
        """
        places = np.flatnonzero((fit.corrected_scores != fit.held_out_scores).any(axis=1))
        typed, corrected = fit.held_out_scores[places], fit.corrected_scores[places]
        targets = targets.scored().take(held_rows(folds)[places])
        as_typed = _log_likelihoods(typed, targets)
        most = np.interp(len(places), [0, _TEXTS_FOR_MOST_WEIGHT], [_DEFAULT_WEIGHT, _WEIGHTS[-1]])
        for weight in _WEIGHTS[most >= _WEIGHTS][::-1].tolist():
            speller = self._replace(weight=weight)
            mixed = mix_scores(typed, corrected, weight, targets.softmax)
            gains = _log_likelihoods(mixed, targets) - as_typed
            if gains.sum() >= -2 * np.linalg.norm(gains):  # two standard errors
                break
        return speller

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        fields = {"alphabet": self.alphabet, "mending_weight": self.weight}
        return fields, {"word_frequencies": self.frequencies}

    @classmethod
    def from_stored(cls, fields: Mapping[str, Any], arrays: Mapping[str, Any]) -> "Speller | None":
        if "word_frequencies" not in arrays:
            return None
        require(isinstance(fields["alphabet"], str), "alphabet")
        require(0 < fields["mending_weight"] <= 1, "mending_weight")
        return cls(arrays["word_frequencies"], fields["alphabet"], fields["mending_weight"])


def _log_likelihoods(scores: np.ndarray, targets: Targets) -> np.ndarray:
    truth = targets.label_matrix.toarray()
    if targets.softmax:
        logs = truth * special.log_softmax(scores, axis=1)
    else:
        logs = truth * special.log_expit(scores) + (1 - truth) * special.log_expit(-scores)
    return targets.text_weights() * logs.sum(axis=1)


@dataclass(frozen=True, eq=False)
class TokenizedTexts:
    """New `texts` as `tokens`, which number their `words`. `typos` has any that were corrected."""

    texts: Sequence[str]
    vocabulary: Vocabulary
    tokens: WordIds
    words: list[str]
    word_ids: np.ndarray  # each word's, in the vocabulary
    typos: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, texts: Sequence[str], vocabulary: Vocabulary) -> "TokenizedTexts":
        number: dict[str, int] = defaultdict(count().__next__)
        tokens = encode(texts, number.__getitem__, vocabulary.tokenizer, vocabulary.folding)
        ids = np.fromiter(map(vocabulary.word_id, number), np.int32)
        return cls(texts, vocabulary, tokens, list(number), ids)

    @cached_property
    def counts(self) -> sparse.csr_array:
        return self.vocabulary.count_tokens(self.tokens._replace(ids=self._renumber(self.word_ids)))

    @property
    def known_shares(self) -> np.ndarray:
        """The share of each text's n-grams that the vocabulary knows; 0 if it has none."""
        totals = ngram_totals(self.tokens, self.vocabulary.order)
        return self.counts.sum(axis=1) / np.maximum(totals, 1)

    def inputs(self, embedding: Embedding | None, with_characters: bool, backend: str) -> Inputs:
        inputs = replace(Inputs.without_vectors(self.counts), texts=self.texts)
        if embedding is not None:
            inputs = replace(inputs, vectors=embedding.embed(self.counts, backend))
        return replace(inputs, characters=self.characters()) if with_characters else inputs

    def characters(self) -> CharacterNgrams:
        # In order, so that a text's sums do not depend on the other texts.
        words = sorted({self.words[word] for word in _distinct(self.tokens.ids)})
        places = {word: place for place, word in enumerate(words)}
        ids = self._renumber([places.get(word, UNKNOWN) for word in self.words])
        is_word = ids >= 0
        offsets = np.append(0, np.cumsum(is_word))[self.tokens.offsets]
        parts = np.ones(is_word.sum(), np.float32), ids[is_word], offsets
        counts = sparse.csr_array(parts, shape=(len(offsets) - 1, len(words)))
        counts.sum_duplicates()
        return CharacterNgrams.of(words, counts, self.vocabulary.salt)

    def correct(
        self, speller: Speller, is_new: np.ndarray | None = None
    ) -> tuple[np.ndarray, "TokenizedTexts"]:
        """Returns the rows that are worth scoring again, and those with their typos corrected.

        `is_new` says of each word whether it may be a typo. By default, the unknown ones may.
        """
        is_new = self.word_ids < 0 if is_new is None else is_new
        rows = self._rows_with(is_new, speller)
        typed = (self.words[word] for word in _distinct(self._take(rows).ids) if is_new[word])
        guesses = ((word, speller.correct(word, self.vocabulary)) for word in typed)
        typos = {word: guess for word, guess in guesses if guess != word}
        is_typo = np.array([word in typos for word in self.words], bool)
        rows = self._rows_with(is_typo, speller)
        meant, ids = [typos.get(word, word) for word in self.words], self.word_ids.copy()
        ids[is_typo] = list(map(self.vocabulary.word_id, compress(meant, is_typo)))
        texts = take_texts(self.texts, rows.tolist())
        return rows, TokenizedTexts(texts, self.vocabulary, self._take(rows), meant, ids, typos)

    def describe_typos(self) -> str:
        """Says how the typos were corrected, and gives no hidden word away."""
        shown = self.vocabulary.word_ids
        return ", ".join(
            f"{typed} (as {meant if meant in shown else 'a rare word'}?)"
            for typed, meant in self.typos.items()
        )

    def unhide(self, ngram: str) -> str:
        """Spells out the hidden words of one of these texts' n-grams."""
        return " ".join(self._hidden.get(word, word) for word in ngram.split(" "))

    @cached_property
    def _hidden(self) -> dict[str, str]:
        return {hash_word(word, self.vocabulary.salt): word for word in self.words}

    def _rows_with(self, marked: np.ndarray, speller: Speller) -> np.ndarray:
        ids, offsets = self.tokens
        found = np.flatnonzero(np.append(marked, [False, False])[ids])
        counts = np.diff(np.searchsorted(found, offsets))
        words = np.diff(offsets - np.searchsorted(np.flatnonzero(ids == BREAK), offsets))
        return np.flatnonzero(is_worth_correcting(words, counts, speller.weight))

    def _take(self, rows: np.ndarray) -> WordIds:
        ids, offsets = self.tokens
        parts = [ids[offsets[row] : offsets[row + 1]] for row in rows.tolist()]
        return WordIds(np.concatenate([ids[:0], *parts]), np.cumsum([0, *map(len, parts)]))

    def _renumber(self, numbers: Sequence[int] | np.ndarray) -> np.ndarray:
        # The two negative ids find themselves at the table's end.
        return np.append(numbers, [BREAK, UNKNOWN]).astype(np.int32)[self.tokens.ids]


def _distinct(ids: np.ndarray) -> list[int]:
    return np.flatnonzero(np.bincount(ids[ids >= 0])).tolist()


class Spelling(NamedTuple):
    """What the words' characters add to a model. A part is `None` where the model goes without."""

    frequencies: np.ndarray  # how many distinct texts hold each word
    speller: Speller | None = None
    characters: CharacterNgrams | None = None  # of the labelled texts, and then of the pool
    search_index: SearchIndex | None = None


def fit_spelling(
    counts: sparse.csr_array,
    vocabulary: Vocabulary,
    labelled: np.ndarray,
    pool: np.ndarray,
    families: np.ndarray,
    settings: SupervisedSettings,
) -> Spelling:
    """Fits a speller, and splits the texts into character n-grams unless they are too many.

    `labelled` and `pool` are rows of `counts`, and `families` has one number for a text's copies.
    """
    words = vocabulary.words
    frequencies = word_frequencies(vocabulary, counts, families)
    if settings.features == "vectors":
        return Spelling(frequencies)
    speller = Speller.fit(vocabulary, frequencies)
    if document_frequencies(counts, labelled)[: len(words)].sum() > _MOST_WORDS_TO_SPELL:
        return Spelling(frequencies, speller)
    counts = take_columns(counts, np.arange(len(words)))
    held = np.flatnonzero(document_frequencies(counts))
    if len(held) < len(words):  # Reused vectors bring other words.
        words, counts = [words[word] for word in held.tolist()], take_columns(counts, held)

    are_short = counts.nnz <= _MOST_WORDS_IN_A_SHORT_TEXT * counts.shape[0]
    has_index = are_short and counts.nnz <= _MOST_WORDS_TO_SPELL and settings.features == "both"
    rows = np.append(labelled, pool)
    ngrams = CharacterNgrams.of(words, counts if has_index else counts[rows], vocabulary.salt)
    if not settings.keep_texts:
        ngrams = ngrams.drop_revealing(frequencies[held], vocabulary.salt)
    if not has_index:
        return Spelling(frequencies, speller, ngrams)
    return Spelling(frequencies, speller, ngrams.take(rows), SearchIndex.of_characters(ngrams))


def add_corrections(fold: Fold, speller: Speller, vector_model: VectorModel, backend: str) -> Fold:
    """Corrects the held-out texts' words that no other text has, as if they were new."""
    inputs = fold.inputs
    assert inputs.texts is not None
    texts = TokenizedTexts.of(take_texts(inputs.texts, fold.held.tolist()), vector_model.vocabulary)
    places, texts = texts.correct(speller, np.append(speller.frequencies, 0)[texts.word_ids] <= 1)
    if not len(places):
        return fold
    corrected = texts.inputs(vector_model.embedding, inputs.characters is not None, backend)
    corrected = corrected.beside(inputs, fold.held[places])
    return fold._replace(corrected_places=places, corrected=corrected)
