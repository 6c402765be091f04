"""From training texts to the counts that a solver takes. None of this needs JAX."""

import warnings
import zlib
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from itertools import starmap
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.common.progress import say
from dvcos_jax.data.copies import Order
from dvcos_jax.docvec.model import weigh
from dvcos_jax.runtime.process import return_freed_memory
from dvcos_jax.runtime.resources import require_memory, thread_stream
from dvcos_jax.settings.estimators import VectorSettings
from dvcos_jax.text.counts import document_frequencies, plan_taking, stack_rows
from dvcos_jax.text.tokenizer import Folding
from dvcos_jax.text.vocabulary import Vocabulary, build_vocabulary

_BYTES_PER_CHARACTER = 3  # for each order of n-grams, while they are counted
_MANY_PAIRS, _FIXED_POINT = 1 << 27, 1 << 10


class TrainingSet(NamedTuple):
    """The matrix that a solver trains on: each distinct text, by the n-grams that get a vector.

    Many copies of a text would draw the n-grams to it, so each text has one row.
    """

    counts: sparse.csr_array  # weighted, and perhaps in fixed point
    columns: np.ndarray  # of the vocabulary
    weights: np.ndarray  # of those columns
    places: np.ndarray  # each text's row
    # A resumed run must match these three. They are exact, where the weights depend on the CPU.
    folding: Folding
    counts_checksum: int  # before the weights
    labels_checksum: int | None = None  # of what the weights were worked out from
    selection: Mapping[str, str] = {}  # see `_select`


class Weighting(NamedTuple):
    """A weight for each n-gram of the vocabulary, and how `most` of them are selected by it."""

    weights: np.ndarray
    labels_checksum: int
    most: int | None = None
    earlier_selections: Mapping[str, str] = {}  # those of the unfinished runs


def count_corpus(
    texts: Sequence[str],
    settings: VectorSettings,
    for_words: int,
    for_longer: int,
    folding: Folding,
) -> tuple[Vocabulary, sparse.csr_array]:
    """Builds the vocabulary, and returns it with the counts `[texts, n-grams]`.

    A word is kept if `for_words` texts hold it, and a longer n-gram if `for_longer` do.
    """
    if not any(map(str.strip, texts)):
        raise DvcosError(
            "The corpus is empty: every text is blank. Check that these are the texts."
        )
    plain = filter(None, (" ".join(text.casefold().split()) for text in texts))
    first = next(plain)
    if len(texts) > 1 and all(text == first for text in plain):
        raise DvcosError(
            f"All the texts are the same, {first[:40]!r}, so there is nothing to learn from them. "
            f"Check that these are the texts, and add different ones."
        )
    purpose = f"Counting the n-grams of {len(texts):,} texts"
    size = _BYTES_PER_CHARACTER * settings.max_ngram * sum(map(len, texts))
    require_memory(size, purpose, "Lower `max_ngram`, or use fewer texts.")
    say(purpose, settings.verbose)
    vocabulary, counts = build_vocabulary(
        texts,
        order=int(settings.max_ngram),
        min_documents=for_longer,
        for_words=for_words,
        tokenizer=settings.tokenizer,
        most=settings.max_vocabulary,
        folding=folding,
    )
    return_freed_memory()
    if vocabulary.raised_threshold:
        message = (
            f"There are more n-grams than `max_vocabulary`. The model takes the "
            f"{len(vocabulary):,} that are in {vocabulary.raised_threshold:,} texts or more."
        )
        if not len(vocabulary):
            raise DvcosError(f"{message} Raise it.")
        warnings.warn(message, DvcosWarning, stacklevel=3)
    if not len(vocabulary):
        raise _nothing_above(for_words, len(texts))
    return vocabulary, counts


def build_training_set(
    counts: sparse.csr_array,
    order: Order,
    folding: Folding,
    settings: VectorSettings,
    weighting: Weighting | None = None,
) -> TrainingSet:
    """Keeps the n-grams that get a vector, the commonest first, each with its weight."""
    texts = counts.shape[0]
    threshold = vector_threshold(texts, settings)
    frequencies = document_frequencies(counts)
    columns = np.flatnonzero(frequencies >= threshold)
    if not len(columns):
        raise _nothing_above(threshold, texts)
    weights = np.ones(len(frequencies), np.float32)
    selection: dict[str, str] = {}
    if weighting is not None:
        weights = weighting.weights
        columns, selection = _select(columns, frequencies, weighting)
    columns = columns[np.argsort(-frequencies[columns], kind="stable")].astype(np.int32)
    kept_weights = weights[columns]

    take, blocks, room = plan_taking(counts, columns, order.firsts)
    # A cosine with moments ignores the counts' scale, so very many can be stored in 16 bits.
    is_compact = weighting is not None and weighting.most and settings.noise != "sampled"
    dtype = np.uint16 if is_compact and room > _MANY_PAIRS else np.float32
    sums = [0, 0, 0]

    def take_weighted(rows: np.ndarray) -> tuple[np.ndarray, sparse.csr_array]:
        part = take(rows)
        raw, part = part.data.copy(), weigh(part, kept_weights, settings.solver)
        if dtype is np.uint16:
            part.data = np.rint(_FIXED_POINT * part.data).clip(1, np.iinfo(dtype).max)
        return raw, part

    def add_to_sums(raw: np.ndarray, part: sparse.csr_array) -> sparse.csr_array:
        arrays = raw, np.asarray(part.indices, np.int32), np.asarray(np.diff(part.indptr), np.int32)
        sums[:] = [zlib.crc32(a.data, total) for a, total in zip(arrays, sums, strict=True)]
        return part

    parts = starmap(add_to_sums, thread_stream(take_weighted, blocks))
    return_freed_memory()
    matrix = stack_rows(parts, len(columns), room, dtype)
    checksum = zlib.crc32(repr(sums).encode())
    of_labels = None if weighting is None else weighting.labels_checksum
    return TrainingSet(
        matrix, columns, kept_weights, order.places, folding, checksum, of_labels, selection
    )


def _select(
    columns: np.ndarray, frequencies: np.ndarray, weighting: Weighting
) -> tuple[np.ndarray, dict[str, str]]:
    """Keeps the `most` columns whose squared weights, over all the texts, are largest.

    The weights round differently on another kind of CPU, so a run records its selection: a bit for
    each column, under a name for all that it follows from. A resumed run takes that one again.
    """
    weights, labels_checksum, most, earlier = weighting
    if most is None or len(columns) <= most:
        return columns, {}
    name = f"{most} of {len(columns)}, {zlib.crc32(frequencies.data, labels_checksum):08x}"
    if (bits := earlier.get(name)) is None:
        totals = frequencies[columns] * weights[columns] ** 2
        least = np.partition(totals, -most)[-most]
        is_kept = totals > least
        is_kept[np.flatnonzero(totals == least)[: most - is_kept.sum()]] = True
        bits = b64encode(np.packbits(is_kept).data).decode()
    marks = np.unpackbits(np.frombuffer(b64decode(bits), np.uint8), count=len(columns))
    return columns[marks > 0], {name: bits}


def vector_threshold(texts: int, settings: VectorSettings) -> int:
    """Returns how many of so many texts an n-gram must occur in to get a vector."""
    if settings.min_documents != "auto":
        return int(settings.min_documents)
    if texts < 5000:
        return 2
    return 3 if texts < 20_000 else 5


def _nothing_above(threshold: int, texts: int) -> DvcosError:
    return DvcosError(
        f"No n-gram occurs in at least {threshold:,} of the {texts:,} texts. "
        f"Lower `min_documents`, or add texts."
    )
