"""Finds the copies and the near copies among texts, in time that grows with their length.

Two texts are copies if they differ only in case, spacing, sentence marks, Unicode form and a few
ids, such as a ticket's number or a link. Two texts of some length are near copies if most of their
runs of three words are the same, which MinHash estimates (Broder 1997). In a short text one word
may decide the label, so it has no near copies. A pair of texts is a copy if both of its texts are.

Saved models depend on these hashes: changing one needs a new format version.
"""

import operator
import re
import unicodedata
from collections.abc import Iterable, Sequence
from hashlib import sha256
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import regex

from dvcos_jax.common.arrays import Strings
from dvcos_jax.runtime.resources import thread_map

Example = Any  # a text, or a pair of texts

SLOTS = 32  # of a signature
_BANDS = range(SLOTS // 2)
_FEWEST_SHARED_SLOTS, _LEAST_SHARE = 6, 0.55
_FEWEST_OF_A_TEMPLATE = 10
_LEAST_SHARE_OF_ALL = 0.7  # of the slots, for texts whose labels agree too
_FEWEST_TO_DIFFER = 3
_TEXTS_AT_ONCE = 2048
_UNSEEN_MARKS = regex.compile(r"[\p{Cf}\p{Pi}\p{Pf}\N{IDEOGRAPHIC FULL STOP}]")
_TO_SPACES = bytes.maketrans(b"\t\n\v\f\r\x1c\x1d\x1e\x1f", b" " * 9)  # where `str.split` cuts
_ASCII, _SPACES = bytes(range(128)), re.compile(r"\s")
_HEAD = 64  # characters by which texts are sorted at first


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
    def of(
        cls,
        examples: Sequence[Example],
        labels: Sequence[Any] | None = None,
        unlabelled: int = 0,
    ) -> "Hashes":
        """Hashes the examples. Their `labels` may settle which are copies; see below.

        The last so many may be `unlabelled` texts. Only those that have a copy get a print.
        """
        from dvcos_jax.data.minhash import hash_texts  # This imports numba.

        keys, prints = np.zeros((2, len(examples)), np.uint64)
        signatures = np.zeros((len(examples), SLOTS), np.uint16)

        def fill(start: int) -> None:
            some = examples[start : start + _TEXTS_AT_ONCE]
            batch = [(x,) if isinstance(x, str) else x for x in some]
            rows = start + np.repeat(np.arange(len(batch)), list(map(len, batch)))
            texts = list(chain.from_iterable(batch))
            plain = Strings.of(map(_normalize, texts))
            own_keys, own_signatures = hash_texts(plain.data, plain.offsets, SLOTS)
            np.add.at(keys, rows, own_keys)
            printed = rows[rows < len(examples) - unlabelled]
            np.add.at(prints, printed, fingerprints(texts[: len(printed)]))
            alone = np.bincount(rows - start)[rows - start] == 1
            signatures[rows[alone]] = own_signatures[alone]

        thread_map(fill, range(0, len(examples), _TEXTS_AT_ONCE))
        if unlabelled:
            _, text, copies = np.unique(keys, return_inverse=True, return_counts=True)
            copied = len(examples) - unlabelled + np.flatnonzero(copies[text[-unlabelled:]] > 1)
            prints[copied] = fingerprints(examples[row] for row in copied.tolist())
        hashes = cls(keys, prints, signatures)
        return hashes if labels is None else hashes.refine_by_labels(labels)

    def refine_by_labels(self, labels: Sequence[Any]) -> "Hashes":
        """Lets the labels settle what the texts alone cannot. A row with `None` is left as it is.

        Texts that differ only in an id are no copies if their labels differ, as with the codes of
        errors. Very many texts that are much alike are near copies if their labels agree, and
        otherwise only share a template.
        """
        numbers: dict[Any, int] = {}
        known = np.flatnonzero([label is not None for label in labels])
        classes = np.array(
            [numbers.setdefault(labels[row], len(numbers)) for row in known.tolist()], int
        )
        keys, signatures = self.keys.copy(), self.signatures.copy()
        rows = known[
            _labels_differ(
                np.unique(keys[known], return_inverse=True)[1], classes, self.prints[known]
            )
        ]
        keys[rows] = self.prints[rows]

        order = np.argsort(self.prints[known], kind="stable")
        order = order[signatures[known[order]].any(axis=1)]
        rows = known[order]
        alike = _components(near_copies(signatures[rows], discount_templates=False), len(rows))
        firsts = rows[np.unique(alike, return_index=True)[1]]
        is_many = np.bincount(alike)[alike] > _FEWEST_OF_A_TEMPLATE
        agree = is_many & ~_labels_differ(alike, classes[order], self.prints[rows], classes)
        signatures[rows[agree]] = signatures[firsts[alike[agree]]]
        return Hashes(keys, self.prints, signatures)

    def take(self, rows: np.ndarray) -> "Hashes":
        return Hashes(*(part[rows] for part in self))

    def families(self, groups: np.ndarray | None = None) -> np.ndarray:
        """Numbers the sets of rows that copies, near copies and shared `groups` link.

        `groups` has a number for each row, which is negative for a row in no group.
        """
        order = np.argsort(self.prints)  # So the same copy stands for a text in any order of rows.
        keys, firsts = np.unique(self.keys[order], return_index=True)
        firsts, text = order[firsts], np.searchsorted(keys, self.keys)
        long = np.flatnonzero(self.signatures[firsts].any(axis=1))
        links = [long[near_copies(self.signatures[firsts[long]])]]
        if groups is not None:
            links.append(np.stack([text, len(firsts) + groups])[:, groups >= 0])
        return _components(np.hstack(links), len(firsts))[text]


def near_copies(
    known: np.ndarray, new: np.ndarray | None = None, discount_templates: bool = True
) -> np.ndarray:
    """Returns `[2, links]`: rows of the `known` signatures, over those of `new` that are near them.

    With no `new`, it links the known ones to each other. Each is compared only with its neighbours
    in a few sorted orders. A slot's value that very many known texts have comes from a template,
    such as a footer, and says nothing.
    """
    if not len(known):
        return np.empty((2, 0), int)
    sums = sum(_band(known, place) for place in _BANDS)
    distinct = known[np.unique(sums, return_index=True)[1]]
    counts = np.stack([np.bincount(slot, minlength=1 << 16) for slot in distinct.T])
    most = max(_FEWEST_OF_A_TEMPLATE, len(distinct) ** 0.5) if discount_templates else np.inf
    is_informative = counts <= most
    share = _LEAST_SHARE if discount_templates else _LEAST_SHARE_OF_ALL
    others = known if new is None else new

    def link(place: int) -> np.ndarray:
        band, other_band = _band(known, place), _band(others, place)
        order = np.argsort(band, kind="stable")
        if new is None:
            pairs = np.stack([order[:-1], order[1:]])
        else:
            after = np.searchsorted(band[order], other_band)
            places = np.clip(np.append(after - 1, after), 0, len(order) - 1)
            pairs = np.stack([order[places], np.tile(np.arange(len(new)), 2)])
        pairs = pairs[:, band[pairs[0]] >> 32 == other_band[pairs[1]] >> 32]
        first, second, slots = known[pairs[0]], others[pairs[1]], np.arange(SLOTS)
        informative = is_informative[slots, first] | is_informative[slots, second]
        shared = (informative & (first == second)).sum(axis=1)
        least = np.maximum(_FEWEST_SHARED_SLOTS, share * informative.sum(axis=1))
        return pairs[:, shared >= least]

    return np.hstack(thread_map(link, _BANDS))


def fingerprints(texts: Iterable[str]) -> np.ndarray:
    """Hashes each text to 64 bits, whatever its letter case, spacing and sentence marks."""
    return np.frombuffer(b"".join(sha256(_strip_marks(text)).digest()[:8] for text in texts), "<u8")


def _strip_marks(text: str) -> bytes:
    """Drops a text's case, spacing and marks. A text of nothing but marks keeps them.

    The marks are removed from bytes, which is far quicker than from a string.
    """
    text = text.lower()
    if not text.isascii():
        text = _with_ascii_spaces(text, _beyond_ascii(text))
    data = text.encode(errors="surrogatepass")
    bare = data.translate(_TO_SPACES, b".,;:!?'\"").strip() or data.translate(_TO_SPACES).strip()
    while len(shorter := bare.replace(b"  ", b" ")) < len(bare):  # This spares a list of words.
        bare = shorter
    return bare


class Order(NamedTuple):
    """Sorts texts, so that a model does not depend on their order, and finds exact copies."""

    firsts: np.ndarray  # the first row of each distinct text, sorted by text
    places: np.ndarray  # each row's place among those


def order_of(texts: Sequence[str]) -> Order:
    """Sorts the texts by their first characters, and then each group that begins alike in full.

    So a corpus that waits on disk is never all in memory.
    """
    heads = [text[:_HEAD] for text in texts]
    rows = sorted(range(len(texts)), key=heads.__getitem__)
    is_first = _differ([heads[row] for row in rows])
    edges = np.append(np.flatnonzero(is_first), len(rows))
    for group in np.flatnonzero(np.diff(edges) > 1).tolist():
        alike = slice(edges[group], edges[group + 1])
        pairs = sorted((texts[row], row) for row in rows[alike])
        rows[alike] = [row for _, row in pairs]
        is_first[alike] = _differ([text for text, _ in pairs])
    order, places = np.array(rows, int), np.empty(len(rows), int)
    places[order] = np.cumsum(is_first) - 1
    return Order(order[is_first], places)


def _differ(texts: list[str]) -> np.ndarray:
    """Says of each text whether it differs from the one before it."""
    return np.fromiter(map(operator.ne, texts, [None, *texts]), bool, len(texts))


def _components(links: np.ndarray, nodes: int) -> np.ndarray:
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    size = max(nodes, links.max(initial=-1) + 1)
    graph = sparse.csr_matrix((np.ones(links.shape[1]), tuple(links)), shape=(size, size))
    return connected_components(graph, directed=False)[1]


def _labels_differ(
    sets: np.ndarray, classes: np.ndarray, prints: np.ndarray, corpus: np.ndarray | None = None
) -> np.ndarray:
    """Says of each row whether its set's labels differ by more than a few slips would explain.

    That takes a quarter of the variety of the `corpus`, which is by default these `classes`.
    """
    if not len(sets):
        return np.zeros(0, bool)
    corpus = classes if corpus is None else corpus
    width = corpus.max() + 1
    distinct = np.unique(prints + classes.astype(np.uint64), return_index=True)[1]
    pairs, counts = np.unique((sets * width + classes)[distinct], return_counts=True)
    commonest, sizes = np.zeros(sets.max() + 1, int), np.bincount(sets[distinct])
    np.maximum.at(commonest, pairs // width, counts)
    variety = 1 - np.bincount(corpus).max() / len(corpus)
    return (sizes - commonest >= np.maximum(_FEWEST_TO_DIFFER, sizes * variety / 4))[sets]


def _band(signatures: np.ndarray, place: int) -> np.ndarray:
    """Returns four slots of each signature as a 64-bit number. Neighbouring bands share two."""
    twos = np.ascontiguousarray(signatures).view("<u4")
    return twos[:, place].astype(np.uint64) << 32 | twos[:, place - 1]


def _normalize(text: str) -> str:
    if text.isascii():
        return text.lower()
    text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    others = _beyond_ascii(text)
    for mark in set(_UNSEEN_MARKS.findall(others)):
        text = text.replace(mark, "")
    return _with_ascii_spaces(text, others)


def _with_ascii_spaces(text: str, beyond_ascii: str) -> str:
    for space in set(_SPACES.findall(beyond_ascii)):
        text = text.replace(space, " ")
    return text


def _beyond_ascii(text: str) -> str:
    """Returns the text's other characters. Where those are few, they are far quicker to search."""
    data = text.encode(errors="surrogatepass")
    return data.translate(None, _ASCII).decode(errors="surrogatepass")
