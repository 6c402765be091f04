"""Keeps the encoder's vectors on disk, so that many runs on one frozen encoder embed once."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import jax
import numpy as np

from dvcos_jax.bert import Bert, Sequences
from dvcos_jax.common.files import replacing
from dvcos_jax.multitask import batches

# A file is kept small, so that an interruption costs minutes.
_TEXTS_IN_A_FILE = 8192
_TOKENS_IN_A_FILE = 250_000


@contextmanager
def caching(folder: Path) -> Iterator[None]:
    """Makes multitask training read its vectors from `folder`, and add those that are missing.

    The library has no cache, since a user trains once. So this replaces its `embed_sequences`, for
    the whole process, until the block ends. Copies of a text in one call are embedded once.
    """
    embed = batches.embed_sequences

    def cached(bert: Bert, pooling: str, sequences: Sequences, verbose: bool) -> np.ndarray:
        encoder = _digest(f"{bert.config} {bert.dtype.name} {pooling}", jax.tree.leaves(bert))
        firsts, places = _distinct(sequences)
        parts = []
        for rows in _in_files(firsts, sequences.lengths):
            part = sequences.take(rows)
            path = folder / f"{_digest(encoder, (part.offsets, part.ids, part.type_ids))}.npy"
            if not path.exists():
                vectors = embed(bert, pooling, part, verbose)
                with replacing(path) as staged:
                    np.save(staged, vectors)
            parts.append(np.load(path))
        return np.concatenate(parts)[places]

    with patch.object(batches, "embed_sequences", cached):
        yield


@contextmanager
def scoring_once() -> Iterator[None]:
    """Spares a run of one epoch its second pass over the dev sets, which has the same weights."""
    with TemporaryDirectory() as folder, caching(Path(folder)):
        yield


def _distinct(sequences: Sequences) -> tuple[np.ndarray, np.ndarray]:
    """Returns the first row of each distinct sequence, and each sequence's place among those."""
    seen: dict[bytes, int] = {}
    tokens = np.stack([sequences.ids, sequences.type_ids], axis=1)
    spans = pairwise(sequences.offsets)
    places = [seen.setdefault(tokens[start:end].tobytes(), len(seen)) for start, end in spans]
    return np.unique(places, return_index=True)[1].astype(int), np.array(places, int)


def _in_files(rows: np.ndarray, lengths: np.ndarray) -> Iterator[np.ndarray]:
    """Shares the rows among files. Long texts make more files, which are about equal in size."""
    for part in np.split(rows, range(_TEXTS_IN_A_FILE, len(rows), _TEXTS_IN_A_FILE)):
        yield from np.array_split(part, lengths[part].sum() // _TOKENS_IN_A_FILE + 1)


def _digest(description: str, arrays: Iterable[Any]) -> str:
    digest = sha256(description.encode())
    for array in arrays:
        digest.update(str(array.shape).encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
