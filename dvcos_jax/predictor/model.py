"""`Predictor`, which scores one text at a time: as typed, and again with its typos corrected."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache, partial, reduce
from itertools import repeat
from operator import add
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from dvcos_jax.common import model_folder
from dvcos_jax.common.arrays import Strings, unpack
from dvcos_jax.data import tables
from dvcos_jax.migrations.data import has_checksum
from dvcos_jax.migrations.docvec import upgrade_vector_fields
from dvcos_jax.migrations.features import upgrade_fields
from dvcos_jax.predictor.decoders import Decoder, TextScores, decoder_from_stored, mix_scores
from dvcos_jax.predictor.features import (
    Arrays,
    BagRow,
    CategoryRow,
    CharacterRow,
    CountedText,
    Entries,
    RowMaker,
    Settle,
    VectorRow,
    WordRow,
)
from dvcos_jax.text.categories import CategoryColumns
from dvcos_jax.text.tokenizer import UNKNOWN, Folding, Tokenizer, words_by_column
from dvcos_jax.text.words import Lexicon, is_worth_correcting

# The most texts that are scored sooner one at a time, where the batches' code is still to be
# imported, and where it is at hand.
FEW_WHEN_COLD, FEW_WHEN_WARM = 1000, 8
_MOST_CHARACTERS = 1 << 20
_CACHED_TYPOS = 4096
_MANY_KEYS, _BLOCK = 1 << 19, 32
_UNKNOWN, _NO_PREFIX, _NO_WORD = map(np.array, (UNKNOWN, -2, -(1 << 62)))
_PAST_ALL_COLUMNS = np.array([1 << 62])
_KINDS = ("bag", "words", "letters", "vectors", "categories")


class _Pass(NamedTuple):
    """What the features make of one text's words."""

    text: CountedText
    rows: list[Entries | None]  # for each kind of features
    scores: np.ndarray
    is_blank: bool
    unknown_words: int


class _StoredWords(Lexicon):
    def __init__(self, words: Strings, salt: str | None) -> None:
        self.words, self.salt = words.to_list(), salt


class Predictor:
    """Scores texts by the stored form of a model that it `can_read`, in today's format.

    A process that holds the whole model gives it more: its `lexicon`, the user's `tokenizer`, and
    the kernel to `settle` a vector with.
    """

    def __init__(
        self,
        fields: Mapping[str, Any],
        arrays: Arrays,
        decoder: Decoder,
        lexicon: Lexicon | None = None,
        tokenizer: Tokenizer | None = None,
        settle: Settle | None = None,
    ) -> None:
        self.decoder = decoder
        self._fields, self._arrays, self._given_lexicon = fields, arrays, lexicon
        self._tokenizer, self._folding = tokenizer, Folding(fields["tokens"])
        self._columns = CategoryColumns.from_stored(fields)
        self._keys, self._order = arrays["keys"], fields["order"]
        self._width = np.array(len(arrays["words_offsets"]) - 1)
        names = [name for name in fields["views"] if name != "vectors" or fields["vectors"]]
        self._kinds = [_open_kind(name, fields, arrays, settle) for name in names]
        self._weights = [arrays[f"linear_{name}"] for name in names]
        self._bias, self._prior = arrays["linear_bias"], arrays["linear_prior"]
        self._typo_weight = fields["mending_weight"] if "word_frequencies" in arrays else 0
        self._has_familiarity = "familiarity_levels" in arrays

    @staticmethod
    def can_read(fields: Mapping[str, Any], arrays: Arrays) -> bool:
        """Whether the model has only built-in n-gram features, and vectors that need no JAX."""
        if vectors := fields["vectors"]:
            settings = vectors["settings"]
            if not settings["objective"]["spherical"] or settings["sampled_noise"]:
                return False
        has_network = any(name.startswith("sequence_") for name in arrays)
        return not has_network and all(name in _KINDS for name in fields["views"])

    def score(self, texts: Sequence[str], in_detail: bool = False) -> TextScores:
        """Scores the texts. `in_detail`, it measures `known` and `familiarity` too."""
        scores = np.empty((len(texts), len(self._bias)), self._bias.dtype)
        known, familiarity, blank, by_letters = [], [], 0, 0
        for place, text in enumerate(texts):
            prose, categories = self._columns.split(text)
            by_column = words_by_column(prose, self._tokenizer, self._folding)
            typed = corrected = self._forward(by_column, categories)
            if typed.unknown_words and (meant := self._correct_typos(by_column, typed)):
                corrected = self._forward(meant, categories)
                pair = typed.scores[None], corrected.scores[None]
                scores[place] = mix_scores(*pair, self._typo_weight, self.decoder.softmax)[0]
            else:
                scores[place] = typed.scores
                by_letters += not (typed.is_blank or len(typed.text.columns))
            blank += typed.is_blank and corrected.is_blank
            if in_detail:
                known.append(self._known_share(by_column, typed))
            if in_detail and self._has_familiarity:
                first = self._familiarity(typed)
                change = 0 if corrected is typed else self._familiarity(corrected) - first
                familiarity.append(first + self._typo_weight * change)
        return TextScores(scores, known, familiarity, blank, by_letters)

    def _forward(self, by_column: list[list[str]], categories: list[str]) -> _Pass:
        words, ids = [], []
        for own in by_column:  # No n-gram spans an unknown word, and so none spans two columns.
            words += own
            ids += self._lexicon.ids_of(own)
            ids.append(UNKNOWN)
        text = CountedText(words, *self._count_ngrams(ids), categories)
        rows = [kind.row(text) for kind in self._kinds]
        parts = [
            row[1].dot(weights.take(row[0], 0))
            for row, weights in zip(rows, self._weights, strict=True)
            if row
        ]
        scores = self._bias + reduce(add, parts) if parts else self._prior
        return _Pass(text, rows, scores, not parts, ids.count(UNKNOWN) - len(by_column))

    def _count_ngrams(self, word_ids: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Returns the known n-grams' columns and counts. `text.vocabulary` defines their keys."""
        keys, width = self._keys, self._width
        columns = np.fromiter(word_ids, np.int64, len(word_ids))
        # An unknown word or prefix makes a key negative, and so no n-gram's.
        unknown, last_words = columns == _UNKNOWN, columns + width
        columns[unknown], last_words[unknown] = _NO_PREFIX, _NO_WORD
        found = [columns, _PAST_ALL_COLUMNS]
        for place in range(1, self._order if len(keys) else 1):
            wanted = columns[:-1] * width + last_words[place:]
            columns = self._search(wanted)
            columns[keys.take(columns, mode="clip") != wanted] = _NO_PREFIX
            found.append(columns)
        ordered = np.concatenate(found)
        ordered.sort()
        # The first run is of unknown n-grams, and the last is past all columns.
        (ends,) = (ordered[1:] != ordered[:-1]).nonzero()
        return ordered.take(ends[1:]), (ends[1:] - ends[:-1]).astype(np.float32)

    def _search(self, wanted: np.ndarray) -> np.ndarray:
        """Returns each key's column, and any other place for a key that the vocabulary lacks."""
        if self._key_blocks is None:
            return self._keys.searchsorted(wanted)
        # Each of a binary search's last steps would wait for memory. A block is read in one go.
        skipped, firsts, blocks = self._key_blocks
        rows = firsts.searchsorted(wanted, "right")
        return skipped + _BLOCK * rows + (blocks.take(rows, 0) == wanted[:, None]).argmax(axis=1)

    def _correct_typos(self, by_column: list[list[str]], typed: _Pass) -> list[list[str]] | None:
        """Returns the words with their typos corrected, or `None` if those are too few."""
        words, weight = typed.text.words, self._typo_weight
        if not (weight and is_worth_correcting(len(words), typed.unknown_words, weight)):
            return None
        new = [word for word in words if self._lexicon.word_id(word) < 0]
        meant = {word: self._correct(word) for word in new}
        if not is_worth_correcting(len(words), sum(meant[word] != word for word in new), weight):
            return None
        return [[meant.get(word, word) for word in own] for own in by_column]

    def _known_share(self, by_column: list[list[str]], typed: _Pass) -> float:
        ngrams = sum(max(len(own) - n, 0) for own in by_column for n in range(self._order))
        return 0.0 if typed.is_blank else float(typed.text.counts.sum()) / max(ngrams, 1)

    def _familiarity(self, one: _Pass) -> float:
        """Does `Familiarity.measure`. A bag is the one kind that texts are never compared by."""
        if one.is_blank:
            return 0.0
        arrays, nearest = self._arrays, 0.0
        pairs = zip(self._kinds, one.rows, strict=True)
        if compared := next(row for kind, row in pairs if not isinstance(kind, BagRow)):
            # The classes' means are a sparse matrix, of which this gathers the features' rows.
            places, values = compared
            starts, stops = (arrays["familiarity_indptr"].take(places + end) for end in (0, 1))
            sizes = stops - starts
            cells = (stops - sizes.cumsum()).repeat(sizes) + np.arange(sizes.sum())
            products = arrays["familiarity_data"].take(cells) * values.repeat(sizes)
            nearest = np.bincount(arrays["familiarity_indices"].take(cells), products).max(
                initial=0
            )
        signals = [nearest, one.scores.max() - one.scores.mean()]
        total = arrays["familiarity_factors"].dot(signals)
        return float(np.interp(total, *arrays["familiarity_levels"]))

    @cached_property
    def _lexicon(self) -> Lexicon:
        if self._given_lexicon is not None:
            return self._given_lexicon
        return _StoredWords(Strings.from_stored(self._arrays, "words"), self._fields["salt"])

    @cached_property
    def _key_blocks(self) -> tuple[int, np.ndarray, np.ndarray] | None:
        """Many keys as rows, less a few words': how many, the later rows' first keys, the rows."""
        if len(self._keys) < _MANY_KEYS or (skipped := len(self._keys) % _BLOCK) > self._width:
            return None
        blocks = self._keys[skipped:].reshape(-1, _BLOCK)
        return skipped, blocks[1:, 0].copy(), blocks

    @cached_property
    def _correct(self) -> Callable[[str], str]:
        frequencies, alphabet = self._arrays["word_frequencies"], self._fields["alphabet"]
        correct = partial(self._lexicon.correct, frequencies=frequencies, alphabet=alphabet)
        return lru_cache(_CACHED_TYPOS)(correct)


def open_predictor(contents: model_folder.Contents) -> Predictor | None:
    """Returns a saved model's predictor, or `None` if it must be opened whole.

    A user's code needs that. So does a manifest with no checksum, whose every field is checked.
    """
    folder, fields, arrays = contents
    with model_folder.report_damage(folder):
        if not has_checksum(fields) or fields["kind"] not in ("classifier", "regressor"):
            return None
        fields = upgrade_vector_fields(upgrade_fields(fields))
        if fields["tokenizer"] or not Predictor.can_read(fields, arrays):
            return None
        if "packed" in fields:
            arrays = unpack(fields["packed"], arrays)
        return Predictor(fields, arrays, decoder_from_stored(fields, arrays))


def are_few(texts: Any, most: int) -> TypeGuard[Sequence[str]]:
    """Whether `texts` is a list of at most so many strings, which are not very long."""
    return (
        type(texts) in (list, tuple)
        and len(texts) <= most
        and all(map(isinstance, texts, repeat(str)))
        and sum(map(len, texts)) <= min(_MOST_CHARACTERS, tables.MAX_CHARACTERS)
    )


def _open_kind(
    name: str, fields: Mapping[str, Any], arrays: Arrays, settle: Settle | None
) -> RowMaker:
    if name == "vectors":
        return VectorRow(arrays, fields["vectors"]["settings"], settle)
    if name == "categories":
        return CategoryRow(arrays)
    if name == "letters":
        return CharacterRow(arrays, fields["salt"])
    return BagRow(arrays) if name == "bag" else WordRow(arrays)
