"""A vocabulary of 1- to n-grams under integer keys, and sparse counts of texts against it.

An n-gram is a shorter n-gram (its prefix) and one more word, and has the key

    (1 + the prefix's column) * number of words + the word's id

where a word alone has the prefix -1. Longer n-grams have later prefixes, so one sorted array holds
the keys of every order, and a key's place in it is its column. No n-gram is ever a string.

A trained model hides each word that few texts hold, such as a name or a password. A salted hash
takes its place among the words, so the word is still known when it is met, and cannot be read.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from hashlib import blake2b
from itertools import compress, count, pairwise
from typing import NamedTuple
from zlib import crc32

import numpy as np
from scipy import sparse

from dvcos_jax.runtime import jit
from dvcos_jax.runtime.jit import compiled
from dvcos_jax.runtime.process import return_freed_memory
from dvcos_jax.runtime.resources import thread_map, thread_stream
from dvcos_jax.text.counts import count_texts, stack_rows
from dvcos_jax.text.tokenizer import BREAK, UNKNOWN, Folding, Tokenizer
from dvcos_jax.text.word_ids import WordIds, encode
from dvcos_jax.text.words import Lexicon, hash_word

FEWEST_TO_SHOW = 5  # distinct texts that hold a word
# Sorting is faster on pieces that stay in the processor's cache.
_CHUNK_TOKENS = 1 << 16
_PACKED_BITS = 63
_CHUNKS_BETWEEN_TRIMS = 100
_PRIME, _AHEAD = np.uint64(0x9E3779B97F4A7C15), 12
_STRIDE = 1024  # every so-manyth key is sampled, and every so-manyth of those starts a range


class Positions(NamedTuple):
    """N-grams in their order. Text `i` has the tokens from `offsets[i]` to `offsets[i + 1]`."""

    columns: np.ndarray  # `[tokens, orders]`: of the n-grams that start there; negative if unknown
    offsets: np.ndarray


@dataclass(frozen=True, eq=False)
class Vocabulary(Lexicon):
    """Words, and the sorted keys of n-grams of up to `order` of them."""

    words: list[str]
    keys: np.ndarray
    order: int
    tokenizer: Tokenizer | None = None
    raised_threshold: int = 0  # see `build_vocabulary`
    folding: Folding = Folding.LOWER_CASE  # A format 1 pickle has no such field, and gets this.
    salt: str | None = None  # of the hidden words, if there may be any

    def __len__(self) -> int:
        return len(self.keys)

    def count(self, texts: Sequence[str]) -> sparse.csr_array:
        """Returns counts `[texts, n-grams]`. No n-gram spans an unknown word or two columns."""
        return self.count_tokens(self._tokens(texts))

    def count_tokens(self, tokens: WordIds) -> sparse.csr_array:
        """Does `count` for texts that are already ids of our words."""
        return _count_chunks(self._look_up(tokens), len(self))

    def positions(self, texts: Sequence[str]) -> Positions:
        """Returns the n-grams that `count` counts, in the order of the text."""
        tokens = self._tokens(texts)
        chunks = self._look_up(tokens)
        return Positions(np.vstack([np.stack(c.columns, axis=1) for c in chunks]), tokens.offsets)

    def ngram(self, column: int) -> tuple[str, ...]:
        """Returns the words of a column's n-gram."""
        prefix, word = divmod(int(self.keys[column]), len(self.words))
        earlier_words = self.ngram(prefix - 1) if prefix else ()
        return (*earlier_words, self.words[word])

    def with_salt(self) -> "Vocabulary":
        """Adds a salt if there is none. It comes from all the words, so that a fit repeats."""
        words = "".join(self.words).encode(errors="surrogatepass")
        return replace(self, salt=self.salt or blake2b(words, digest_size=8).hexdigest())

    def hide_words(self, rare: np.ndarray) -> "Vocabulary":
        """Hides the words that `rare` marks."""
        salt = self.salt or self.with_salt().salt
        pairs = zip(self.words, rare.tolist(), strict=True)
        words = [hash_word(word, salt) if hides else word for word, hides in pairs]
        return replace(self, words=words, salt=salt)

    def _tokens(self, texts: Sequence[str]) -> WordIds:
        return encode(texts, self.word_id, self.tokenizer, self.folding)

    @cached_property
    def _slots(self) -> np.ndarray:
        return _hash_table(self.keys)

    def _look_up(self, tokens: WordIds) -> list["_Chunk"]:
        chunks = _chunks(tokens, len(self.words))
        for _ in range(1, self.order):
            thread_map(partial(_Chunk.extend, keys=self.keys, slots=self._slots), chunks)
        return chunks


def build_vocabulary(
    texts: Sequence[str],
    order: int,
    min_documents: int,
    for_words: int | None = None,
    tokenizer: Tokenizer | None = None,
    most: int | None = None,
    folding: Folding = Folding.PLAIN_FORMS,
) -> tuple[Vocabulary, sparse.csr_array]:
    """Keeps the n-grams found in at least `min_documents` texts, and returns their counts too.

    `for_words` is a lower threshold for single words. Where more than `most` n-grams would pass,
    both rise to the `raised_threshold` at which they fit. The vocabulary does not depend on the
    order of the texts.
    """
    threshold = for_words or min_documents
    words, frequencies, tokens = _frequent_words(texts, threshold, tokenizer, folding)
    chunks = _chunks(tokens, len(words))
    raised = 0
    keys = np.arange(len(words), dtype=np.int64)
    del tokens
    return_freed_memory()
    for length in range(1, order + 1):
        if length > 1:
            longer_keys, longer_frequencies = _frequent_keys(chunks, max(min_documents, raised))
            keys = np.concatenate([keys, longer_keys])
            frequencies = np.concatenate([frequencies, longer_frequencies])
        if most is not None and len(keys) > most:
            raised = int(np.partition(frequencies, -most - 1)[-most - 1]) + 1
            kept = frequencies >= raised
            # A kept n-gram's parts are kept too, since they are no rarer than it is.
            words, keys, new = _keep_columns(words, keys, kept)
            thread_map(partial(_Chunk.renumber, new=new.astype(np.int32), words=len(words)), chunks)
            frequencies = frequencies[kept]
        if length > 1:
            thread_map(partial(_Chunk.extend, keys=keys, slots=_hash_table(keys)), chunks)
    counts = _count_chunks(chunks, len(keys))
    return Vocabulary(words, keys, order, tokenizer, raised, folding), counts


def merge_vocabularies(first: Vocabulary, second: Vocabulary) -> tuple[Vocabulary, np.ndarray]:
    """Returns the n-grams of both under the first's rules, and the new columns of the first's.

    The first's words keep their ids. One that is hidden there is spelt out if the second has it.
    """
    words, ids = list(first.words), []
    for word in second.words:
        ids.append(len(words) if (known := first.word_id(word)) < 0 else known)
        words[ids[-1] : ids[-1] + 1] = [word]
    both = first, second
    columns = [np.empty(len(vocabulary), np.int64) for vocabulary in both]
    columns[0][: len(first.words)] = range(len(first.words))
    columns[1][: len(second.words)] = ids
    keys = np.arange(len(words), dtype=np.int64)
    for spans in zip(*map(_spans_by_order, both), strict=True):
        renumbered = [
            _renumber_keys(vocabulary.keys[span], len(vocabulary.words), own, len(words))
            for vocabulary, span, own in zip(both, spans, columns, strict=True)
        ]
        merged = np.sort(np.concatenate(renumbered), kind="stable")
        merged = merged[np.diff(merged, prepend=-1) > 0]
        for span, own, new_keys in zip(spans, columns, renumbered, strict=True):
            own[span] = len(keys) + np.searchsorted(merged, new_keys)
        keys = np.concatenate([keys, merged])
    return replace(first, words=words, keys=keys), columns[0]


def prune_vocabulary(vocabulary: Vocabulary, wanted: np.ndarray) -> tuple[Vocabulary, np.ndarray]:
    """Keeps the `wanted` columns, and the shorter n-grams within them, which lead to them.

    It also returns each old column's new one, or `UNKNOWN`.
    """
    width = len(vocabulary.words)
    prefixes, lasts = np.divmod(vocabulary.keys, width)
    prefixes -= 1
    spans = list(_spans_by_order(vocabulary))
    suffixes = lasts.copy()  # each n-gram without its first word
    for span in spans[1:]:
        keys = (1 + suffixes[prefixes[span]]) * width + lasts[span]
        suffixes[span] = np.searchsorted(vocabulary.keys, keys)
    kept = np.zeros(len(vocabulary), bool)
    kept[wanted] = True
    for span in reversed(spans):
        kept[prefixes[span][kept[span]]] = True
        kept[suffixes[span][kept[span]]] = True
    words, keys, columns = _keep_columns(vocabulary.words, vocabulary.keys, kept)
    return replace(vocabulary, words=words, keys=keys), columns


def word_frequencies(
    vocabulary: Vocabulary, counts: sparse.csr_array, texts: np.ndarray
) -> np.ndarray:
    """Counts the distinct texts that hold each word. `texts` has one number for a text's copies."""
    return count_texts(counts.indices, counts.indptr, texts, len(vocabulary.words))


def ngram_totals(tokens: WordIds, order: int) -> np.ndarray:
    """Counts each text's n-grams, known or not."""
    breaks = np.flatnonzero(tokens.ids == BREAK)
    starts = np.sort(np.append(tokens.offsets[:-1], breaks + 1))
    ends = np.sort(np.append(tokens.offsets[1:], breaks))
    by_column = np.maximum((ends - starts)[:, None] - np.arange(order), 0).sum(axis=1)
    first_columns = np.arange(len(tokens.offsets)) + np.searchsorted(breaks, tokens.offsets)
    return np.diff(np.append(0, np.cumsum(by_column))[first_columns])


def _frequent_words(
    texts: Sequence[str], min_documents: int, tokenizer: Tokenizer | None, folding: Folding
) -> tuple[list[str], np.ndarray, WordIds]:
    """Returns the words that are in enough texts, their frequencies, and the texts' ids."""
    seen: dict[str, int] = defaultdict(count().__next__)
    ids, offsets = encode(texts, seen.__getitem__, tokenizer, folding)
    frequencies = count_texts(ids, offsets, np.arange(len(offsets) - 1), len(seen))
    words = sorted(compress(seen, frequencies >= min_documents))
    if folding == Folding.PLAIN_FORMS_UNSORTED:
        words.sort(key=lambda word: crc32(word.encode(errors="surrogatepass")))
    old = [seen[word] for word in words]
    renumbered = np.full(len(seen) + 2, UNKNOWN, np.int32)  # the last two for ids below zero
    renumbered[old] = np.arange(len(words))
    return words, frequencies[old], WordIds(renumbered[ids], offsets)


def _frequent_keys(chunks: list["_Chunk"], min_documents: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the next order's keys that enough texts hold, and how many do.

    The chunks' keys are merged a range at a time, so that each sort stays small.
    """
    parts = thread_map(_Chunk.distinct_keys, chunks)
    sample = np.sort(np.concatenate([part[::_STRIDE] for part in parts]))
    bounds = np.unique([0, *sample[_STRIDE::_STRIDE], 2**63 - 1])
    cuts = [np.searchsorted(part, bounds) for part in parts]

    def merge(i: int) -> tuple[np.ndarray, np.ndarray]:
        pieces = [part[at[i] : at[i + 1]] for part, at in zip(parts, cuts, strict=True)]
        keys, frequencies = _runs(np.sort(np.concatenate(pieces)))
        often = np.flatnonzero(frequencies >= min_documents)
        return keys[often], frequencies[often]

    keys, frequencies = zip(*thread_map(merge, range(len(bounds) - 1)), strict=True)
    return np.concatenate(keys), np.concatenate(frequencies)


def _spans_by_order(vocabulary: Vocabulary) -> Iterator[slice]:
    """Yields the columns of the n-grams of two words, then of three, and so on."""
    start = width = len(vocabulary.words)
    for _ in range(1, vocabulary.order):
        stop = int(np.searchsorted(vocabulary.keys, (1 + start) * width))
        yield slice(start, stop)
        start = stop


def _keep_columns(
    words: list[str], keys: np.ndarray, kept: np.ndarray
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Returns the `kept` words and keys under new numbers, and each old column's new one."""
    # The last two are for columns below zero, such as a single word's prefix.
    columns = np.append(np.where(kept, np.cumsum(kept) - 1, UNKNOWN), [UNKNOWN] * 2)
    new_words = list(compress(words, kept))
    return new_words, _renumber_keys(keys[kept], len(words), columns, len(new_words)), columns


def _renumber_keys(keys: np.ndarray, width: int, columns: np.ndarray, new_width: int) -> np.ndarray:
    """Rewrites n-grams' keys, given the new `columns` of their prefixes and words."""
    prefixes, lasts = np.divmod(keys, width)
    return (1 + columns[prefixes - 1]) * new_width + columns[lasts]


class _Chunk:
    """Some whole texts, with the column of the n-gram of each order that starts at each token."""

    def __init__(self, ids: np.ndarray, lengths: np.ndarray, words: int) -> None:
        self.lengths = lengths
        self.words = words
        self.columns = [ids.copy()]  # so that each chunk is freed on its own

    def distinct_keys(self) -> np.ndarray:
        """Returns the sorted keys of the next order, once for each text that holds them."""
        starts, keys = self._candidates()
        owners, bits = self._owners()[starts], len(self.lengths).bit_length()
        if int(keys.max(initial=0)).bit_length() + bits > _PACKED_BITS:
            return np.unique(np.stack([keys, owners], axis=1), axis=0)[:, 0]
        packed = keys << bits | owners
        packed.sort()
        return packed[_changes(packed)] >> bits

    def extend(self, keys: np.ndarray, slots: np.ndarray) -> None:
        """Looks up the n-grams of the next order among the keys, by their `_hash_table`."""
        columns = np.full_like(self.columns[0], UNKNOWN)
        _find_keys(*self._candidates(), keys, slots, columns)
        self.columns.append(columns)

    def renumber(self, new: np.ndarray, words: int) -> None:
        self.words = words
        for columns in self.columns:
            columns[:] = new[columns]

    def counts(self, width: int) -> sparse.csr_array:
        """Counts the chunk's n-grams, by sorting numbers that each pack a text and a column."""
        bits = width.bit_length()
        is_narrow = bits + len(self.lengths).bit_length() < 32  # Those sort faster.
        owners = self._owners()
        first_cell = (owners if is_narrow else owners.astype(np.int64)) << bits
        found = np.concatenate([(first_cell + c)[c >= 0] for c in self.columns])
        cells, counts = _runs(np.sort(found))
        offsets = np.searchsorted(cells, np.arange(len(self.lengths) + 1) << bits)
        columns = cells & (1 << bits) - 1
        return sparse.csr_array(
            (counts.astype(np.float32), columns.astype(np.int32), offsets.astype(np.int32)),
            shape=(len(self.lengths), width),
        )

    def _owners(self) -> np.ndarray:
        """Returns the text that each token belongs to."""
        return np.repeat(np.arange(len(self.lengths), dtype=np.int32), self.lengths)

    def _candidates(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the starts and the keys of the next order's n-grams.

        An n-gram is no more common than its two parts, so both must be known.
        """
        longest = self.columns[-1]
        known = longest >= 0
        both_known = np.append(known[:-1] & known[1:], False)
        both_known[np.cumsum(self.lengths) - 1] = False  # Each text's last token starts none.
        starts = np.flatnonzero(both_known)
        last_words = self.columns[0][len(self.columns) :][starts]
        return starts, (longest[starts].astype(np.int64) + 1) * self.words + last_words


def _chunks(tokens: WordIds, words: int) -> list[_Chunk]:
    ids, offsets = tokens
    cuts = np.searchsorted(offsets, np.arange(_CHUNK_TOKENS, len(ids), _CHUNK_TOKENS))
    return [
        _Chunk(ids[offsets[start] : offsets[stop]], np.diff(offsets[start : stop + 1]), words)
        for start, stop in pairwise([0, *np.unique(cuts), len(offsets) - 1])
    ]


def _count_chunks(chunks: list[_Chunk], width: int) -> sparse.csr_array:
    """Joins the chunks' counts into one matrix. It empties the list as it goes, to save memory."""
    room = sum(np.count_nonzero(columns >= 0) for chunk in chunks for columns in chunk.columns)

    def emptied() -> Iterator[_Chunk]:
        while chunks:
            yield chunks.pop(0)
            if len(chunks) % _CHUNKS_BETWEEN_TRIMS == 1:
                return_freed_memory()

    taken = chunks if len(chunks) <= _CHUNKS_BETWEEN_TRIMS else emptied()
    return stack_rows(thread_stream(partial(_Chunk.counts, width=width), taken), width, int(room))


def _runs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the value and the length of each run of equal values."""
    firsts = np.flatnonzero(_changes(values))
    return values[firsts], np.diff(firsts, append=len(values))


def _changes(values: np.ndarray) -> np.ndarray:
    """Marks the first value, and each that differs from the one before."""
    changes = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=changes[1:])
    return changes


def _hash_table(keys: np.ndarray) -> np.ndarray:
    """Returns slots, at most half full, that have each key's column at or soon after its hash."""
    slots = np.full(2 << len(keys).bit_length(), UNKNOWN, np.int32)
    _fill_slots(keys, slots)
    return slots


@compiled
def _slot_of(key: int, slots: np.ndarray) -> np.int64:
    return np.int64(np.uint64(key) * _PRIME >> np.uint64(31)) & len(slots) - 1


@compiled
def _fill_slots(keys: np.ndarray, slots: np.ndarray) -> None:
    for column in range(len(keys)):
        jit.prefetch(slots, _slot_of(keys[min(column + _AHEAD, len(keys) - 1)], slots), 1)
        slot = _slot_of(keys[column], slots)
        while slots[slot] >= 0:
            slot = slot + 1 & len(slots) - 1
        slots[slot] = column


@compiled
def _find_keys(
    starts: np.ndarray, wanted: np.ndarray, keys: np.ndarray, slots: np.ndarray, columns: np.ndarray
) -> None:
    """Writes each `wanted` key's column at its start, and fetches the later ones' meanwhile."""
    last = len(wanted) - 1
    for i in range(len(wanted)):
        jit.prefetch(slots, _slot_of(wanted[min(i + 2 * _AHEAD, last)], slots), 1)
        jit.prefetch(keys, slots[_slot_of(wanted[min(i + _AHEAD, last)], slots)], 1)
        slot = _slot_of(wanted[i], slots)
        while slots[slot] >= 0 and keys[slots[slot]] != wanted[i]:
            slot = slot + 1 & len(slots) - 1
        columns[starts[i]] = slots[slot]
