"""Shares a pretrained encoder and its vectors among a classifier's fits, and runs it on texts.

JAX and the BERT half are imported only when a model has an encoder.
"""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dvcos_jax.classifier import vector_cache
from dvcos_jax.common.errors import DvcosWarning
from dvcos_jax.common.progress import duration, say
from dvcos_jax.runtime.process import is_distributed

if TYPE_CHECKING:
    from dvcos_jax.bert.encoder import TextEncoder

_SECONDS_TO_MENTION, _SECONDS_TO_WARN = 5, 600
_WORTH_CACHING = 200  # texts
_USUAL_LENGTH = 256  # tokens, for a checkpoint whose recipe states no limit


class _Shared(NamedTuple):
    encoder: "TextEncoder"
    vectors: dict[str, np.ndarray]  # by text


_SHARED: ContextVar[dict[tuple[str, str], _Shared] | None] = ContextVar("encoders", default=None)


@contextmanager
def sharing_encoders() -> Iterator[None]:
    """Lets the fits within open each encoder once, and embed each text once."""
    outer = _SHARED.get()
    token = _SHARED.set({} if outer is None else outer)
    try:
        yield
    finally:
        _SHARED.reset(token)


def shared_encoder(name: str | os.PathLike[str], dtype: str = "auto") -> "TextEncoder":
    """Returns an encoder as a classifier reads it. Within `sharing_encoders`, it opens once."""
    from dvcos_jax.bert.pretrained import open_encoder

    shared, key = _SHARED.get(), (str(name), dtype)
    if shared and key in shared:
        return shared[key].encoder
    encoder = open_encoder(name, dtype=dtype)
    length = encoder.recipe.max_length or min(_USUAL_LENGTH, encoder.bert.config.longest_sequence)
    encoder = encoder.configure(max_length=length)
    if shared is not None:
        shared[key] = _Shared(encoder, {})
    return encoder


def encode(
    encoder: "TextEncoder", texts: Sequence[str], verbose: bool, cache: bool = False
) -> np.ndarray:
    """Returns the texts' vectors at length 1, and zeros for an empty text.

    With `cache`, those of many texts are kept on disk, and are read from there the next time.
    """
    from dvcos_jax.bert.inference import seconds_to_read

    known = next((s.vectors for s in (_SHARED.get() or {}).values() if s.encoder is encoder), {})
    new = sorted(set(texts) - known.keys())  # Sorted texts fall into the same batches in any order.
    if cache := cache and len(new) >= _WORTH_CACHING and not is_distributed():
        name = f"{encoder.digest()}-{encoder.bert.dtype.name}"
        known.update(vector_cache.read(name, new))
        new = [text for text in new if text not in known]
    sequences = encoder.sequences(new)
    if len(new) > 1:
        seconds = seconds_to_read(encoder.bert.config, sequences.lengths)
        announce(
            f"Embedding {len(new):,} texts", seconds, verbose and seconds > _SECONDS_TO_MENTION
        )
    vectors = encoder.vectors(sequences, verbose=verbose)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    vectors[[not text.strip() for text in new]] = 0
    if cache and new:
        vector_cache.write(name, new, vectors)
    known.update(zip(new, vectors, strict=True))
    return np.array([known[text] for text in texts], np.float32).reshape(-1, vectors.shape[1])


def announce(work: str, seconds: float, verbose: bool) -> None:
    """Says how long some work will take. Even a quiet fit warns of a very long one."""
    message = f"{work} will take {duration(seconds)}"
    if seconds > _SECONDS_TO_WARN and not verbose:
        warnings.warn(f"{message}. Set `verbose` to see progress.", DvcosWarning, stacklevel=2)
    say(message, verbose)
