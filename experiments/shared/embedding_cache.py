"""Keeps the encoder's vectors on disk, so that many runs on one frozen encoder embed once."""

from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from unittest.mock import patch

import jax
import numpy as np

from dvcos_jax.bert import Bert, Sequences
from dvcos_jax.common.replacing import replacing
from dvcos_jax.multitask import encoding


@contextmanager
def caching(folder: Path) -> Iterator[None]:
    """Makes multitask training read its vectors from `folder`, and add those that are missing.

    The library has no cache, since a user trains once. So this replaces its `embed_sequences`, for
    the whole process, until the block ends.
    """
    embed = encoding.embed_sequences

    def cached(bert: Bert, pooling: str, sequences: Sequences, verbose: bool) -> np.ndarray:
        path = folder / f"{_digest(bert, pooling, sequences)}.npy"
        if path.exists():
            return np.load(path)
        vectors = embed(bert, pooling, sequences, verbose)
        with replacing(path) as staged:
            np.save(staged, vectors)
        return vectors

    with patch.object(encoding, "embed_sequences", cached):
        yield


def _digest(bert: Bert, pooling: str, sequences: Sequences) -> str:
    """Hashes everything that the vectors depend on: the weights, the pooling and the tokens."""
    digest = sha256(f"{bert.config} {bert.dtype.name} {pooling} {len(sequences)}".encode())
    for array in (*jax.tree.leaves(bert), sequences.offsets, sequences.ids, sequences.type_ids):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
