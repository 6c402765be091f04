"""From a task's texts to token sequences, and on to the encoder's vectors."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dvcos_jax.bert import Bert, BertTokenizer, Sequences, Tokens
from dvcos_jax.bert.inference import map_sequences
from dvcos_jax.common.replacing import replacing
from dvcos_jax.multitask.tasks import TaskSpec

_CACHE: ContextVar[Path | None] = ContextVar("cache", default=None)


def tokenize(tokenizer: BertTokenizer, spec: TaskSpec, texts: list[Any]) -> Sequences:
    """Example `i` is the `spec.parts` sequences from number `i * spec.parts`."""
    if spec.pairs is None:
        return tokenizer._encode(texts)
    if spec.pairs == "joint":
        return tokenizer._encode([first for first, _ in texts], [second for _, second in texts])
    return tokenizer._encode([text for pair in texts for text in pair])


def vectors_of(
    bert: Bert, pooling: str, sequences: Sequences, parts: int, verbose: bool = False
) -> np.ndarray:
    """`[examples, parts, width]`, with no dropout."""
    path = (folder := _CACHE.get()) and folder / f"{_digest(bert, pooling, sequences)}.npy"
    if path and path.exists():
        vectors = np.load(path)
    else:
        vectors = map_sequences(partial(_embed, pooling, bert), sequences, verbose=verbose)
        if path:
            with replacing(path) as staged:
                np.save(staged, vectors)
    return vectors.reshape(-1, parts, bert.config.hidden_size)


@contextmanager
def caching(folder: Path) -> Iterator[None]:
    """Keeps what `vectors_of` finds in `folder`, so that runs on one frozen encoder embed once."""
    token = _CACHE.set(folder)
    try:
        yield
    finally:
        _CACHE.reset(token)


def _digest(bert: Bert, pooling: str, sequences: Sequences) -> str:
    digest = sha256(f"{bert.config} {bert.dtype.name} {pooling} {len(sequences)}".encode())
    for array in (*jax.tree.leaves(bert), sequences.offsets, sequences.ids, sequences.type_ids):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


@partial(jax.jit, static_argnums=0)
def _embed(pooling: str, bert: Bert, tokens: Tokens) -> jax.Array:
    return bert.embed(*tokens, pooling=pooling)
