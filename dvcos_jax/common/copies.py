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

from dvcos_jax.common.fingerprints import fingerprints
from dvcos_jax.common.strings import Strings

Example = Any  # a text, or a pair of texts

SLOTS = 32  # of a signature
_FEWEST_SHARED_SLOTS, _LEAST_SHARE = 6, 0.55
_FEWEST_OF_A_TEMPLATE = 10
_TEXTS_AT_ONCE = 2048
_UNSEEN_MARKS = regex.compile(r"[\p{Cf}\p{Pi}\p{Pf}\N{IDEOGRAPHIC FULL STOP}]")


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
        from dvcos_jax.common.minhash import hash_texts  # This imports numba.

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
            hash_texts(plain.data, plain.offsets, own_keys, own_signatures)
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

        order = np.argsort(self.prints)  # So the same copy stands for a text in any order of rows.
        keys, firsts = np.unique(self.keys[order], return_index=True)
        firsts, text = order[firsts], np.searchsorted(keys, self.keys)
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
