"""Finds the copies and the near copies among texts, in time that grows with their length.

Two texts are copies if they differ only in case, spacing, sentence marks, Unicode form and a few
long numbers, such as a ticket's. Two texts of some length are near copies if most of their runs of
three words are the same, which MinHash estimates (Broder 1997). In a short text one word may
decide the label, so it has no near copies. A pair of texts is a copy if both of its texts are.

Saved models depend on these hashes: changing one needs a new format version.
"""

import unicodedata
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import regex

from dvcos_jax.common.compiling import compiled
from dvcos_jax.common.fingerprints import fingerprints
from dvcos_jax.common.strings import Strings

Example = Any  # a text, or a pair of texts

SLOTS = 32  # of a signature
_FEWEST_WORDS = 20  # of a text that has a signature
_FEWEST_SHARED_SLOTS, _LEAST_SHARE = 6, 0.55
_FEWEST_OF_A_TEMPLATE = 10
_TEXTS_AT_ONCE = 2048
_UNSEEN_MARKS = regex.compile(r"[\p{Cf}\p{Pi}\p{Pf}\N{IDEOGRAPHIC FULL STOP}]")

_SPACE, _MARK, _SYMBOL, _LETTER, _DIGIT = range(5)
_KINDS = np.full(256, _LETTER, np.uint8)
_KINDS[:128] = [
    _DIGIT if c.isdigit() else _LETTER if c.isalpha() else _SYMBOL if c > " " else _SPACE
    for c in map(chr, range(128))
]
_KINDS[list(b".,;:!?'\"")] = _MARK
_PRIME = np.uint64(0x9E3779B97F4A7C15)


class Hashes(NamedTuple):
    """What is kept of some texts, to know their copies by.

    Attributes:
      keys: `[texts]`, equal for copies.
      prints: `[texts]`, their `fingerprints`, which miss a change of Unicode form or of a number.
      signatures: `[texts, SLOTS]`. Two texts share a slot as often as they share a run of words.
        A short text and a pair have only zeros.
    """

    keys: np.ndarray
    prints: np.ndarray
    signatures: np.ndarray

    @classmethod
    def of(cls, examples: Sequence[Example]) -> "Hashes":
        keys, prints = np.zeros((2, len(examples)), np.uint64)
        signatures = np.zeros((len(examples), SLOTS), np.uint16)
        remaining = iter(examples)
        for start in range(0, len(keys), _TEXTS_AT_ONCE):
            batch = [[x] if isinstance(x, str) else x for x in islice(remaining, _TEXTS_AT_ONCE)]
            rows = start + np.repeat(np.arange(len(batch)), list(map(len, batch)))
            texts = list(chain.from_iterable(batch))
            plain = Strings.of(map(_plain, texts))
            own_keys = np.empty(len(texts), np.uint64)
            own_signatures = np.zeros((len(texts), SLOTS), np.uint16)
            _hash_texts(plain.data, plain.offsets, own_keys, own_signatures)
            np.add.at(keys, rows, own_keys)
            np.add.at(prints, rows, fingerprints(texts))
            alone = np.bincount(rows - start)[rows - start] == 1
            signatures[rows[alone]] = own_signatures[alone]
        return cls(keys, prints, signatures)

    def take(self, rows: np.ndarray) -> "Hashes":
        return Hashes(*(part[rows] for part in self))

    def families(self, groups: np.ndarray | None = None) -> np.ndarray:
        """Numbers the sets of rows that copies, near copies and shared `groups` link.

        `groups` has a number for each row, which is negative for a row in no group.
        """
        from scipy import sparse
        from scipy.sparse.csgraph import connected_components

        _, firsts, text = np.unique(self.keys, return_index=True, return_inverse=True)
        long = np.flatnonzero(self.signatures[firsts].any(axis=1))
        links = [long[near_copies(self.signatures[firsts[long]])]]
        if groups is not None:
            links.append(np.stack([text, len(firsts) + groups])[:, groups >= 0])
        ends = np.hstack(links)
        size = max(len(firsts), ends.max(initial=0) + 1)
        graph = sparse.csr_matrix((np.ones(ends.shape[1]), tuple(ends)), shape=(size, size))
        return connected_components(graph, directed=False)[1][text]


def near_copies(known: np.ndarray, new: np.ndarray | None = None) -> np.ndarray:
    """Returns `[2, links]`: rows of the `known` signatures, over those of `new` that are near them.

    With no `new`, it links the known ones to each other. Each is compared only with its neighbours
    in a few sorted orders. A slot's value that very many known texts have comes from a template,
    such as a footer, and says nothing.
    """
    links = [np.empty((2, 0), int)]
    if not len(known):
        return links[0]
    counts = np.stack([np.bincount(slot, minlength=1 << 16) for slot in known.T])
    tells = counts <= max(_FEWEST_OF_A_TEMPLATE, len(known) ** 0.5)
    others = known if new is None else new
    for band, other_band in zip(_bands(known), _bands(others), strict=True):
        order = np.argsort(band, kind="stable")
        if new is None:
            pairs = np.stack([order[:-1], order[1:]])
        else:
            after = np.searchsorted(band[order], other_band)
            places = np.clip(np.append(after - 1, after), 0, len(order) - 1)
            pairs = np.stack([order[places], np.tile(np.arange(len(new)), 2)])
        pairs = pairs[:, band[pairs[0]] >> 32 == other_band[pairs[1]] >> 32]
        first, second, slots = known[pairs[0]], others[pairs[1]], np.arange(SLOTS)
        telling = tells[slots, first] | tells[slots, second]
        shared = (telling & (first == second)).sum(axis=1)
        least = np.maximum(_FEWEST_SHARED_SLOTS, _LEAST_SHARE * telling.sum(axis=1))
        links.append(pairs[:, shared >= least])
    return np.hstack(links)


def _bands(signatures: np.ndarray) -> Iterator[np.ndarray]:
    """Yields each signature's slots as 64-bit numbers, four at a time, from every second slot."""
    twos = np.ascontiguousarray(signatures).view("<u4")
    for place in range(twos.shape[1]):
        yield twos[:, place].astype(np.uint64) << 32 | twos[:, place - 1]


def _plain(text: str) -> str:
    if text.isascii():
        return text.lower()
    text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    return " ".join(_UNSEEN_MARKS.sub("", text).split())


@compiled
def _mixed(value: np.uint64) -> np.uint64:
    value = (value ^ (value >> np.uint64(31))) * _PRIME
    value = (value ^ (value >> np.uint64(29))) * _PRIME
    return value ^ (value >> np.uint64(32))


@compiled
def _hash_texts(
    data: np.ndarray, offsets: np.ndarray, keys: np.ndarray, signatures: np.ndarray
) -> None:
    factors = np.empty(SLOTS, np.uint32)
    for slot in range(SLOTS):
        factors[slot] = _mixed(np.uint64(slot + 1)) | np.uint64(1)
    least = np.empty(SLOTS, np.uint32)
    for row in range(len(offsets) - 1):
        least[:] = 0xFFFFFFFF
        keys[row], words = _hash_text(data[offsets[row] : offsets[row + 1]], factors, least)
        if words >= _FEWEST_WORDS:
            for slot in range(SLOTS):
                signatures[row, slot] = least[slot] & 0xFFFF


@compiled
def _hash_text(text: np.ndarray, factors: np.ndarray, least: np.ndarray) -> tuple[np.uint64, int]:
    """Returns one text's key and its number of words, and keeps its runs' least hashes."""
    zero = np.uint64(0)
    word = last = before_last = exact = masked = marks = zero
    digits = words = numbers = wide = 0
    for place in range(len(text) + 1):
        byte = text[place] if place < len(text) else 32
        kind = _KINDS[byte]
        if kind == _MARK:
            marks = _mixed(marks + np.uint64(byte))
            continue
        if kind >= _LETTER:
            word = (word + np.uint64(byte)) * _PRIME
            digits += kind == _DIGIT
            # Scripts without spaces take three bytes a letter. About every fourth ends a word.
            wide = 3 if byte >= 0xE0 else wide - 1
            if wide != 1 or byte % 4:
                continue
        if word:
            is_number = digits >= 5
            exact = _mixed(exact + word)
            masked = _mixed(masked + (_PRIME if is_number else word))
            numbers += is_number
            words += 1
            run = np.uint32(_mixed(word + _mixed(last + _mixed(before_last))))
            for slot in range(SLOTS):
                least[slot] = min(least[slot], np.uint32(factors[slot] * run))
            before_last, last, word = last, word, zero
        digits = 2 * (byte == 35)  # After a #, three digits make a long number.
        if kind == _SYMBOL:
            exact, masked = _mixed(exact + np.uint64(byte)), _mixed(masked + np.uint64(byte))
    if not exact:
        return marks, 0
    return masked if 3 * numbers <= words else exact, words  # Else the numbers are its content.
