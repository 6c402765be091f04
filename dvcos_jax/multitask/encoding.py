"""Turns a task's texts into token sequences, and those into the encoder's vectors."""

from functools import partial
from typing import Any

import jax
import numpy as np

from dvcos_jax.bert import Bert, BertTokenizer, Sequences
from dvcos_jax.bert.inference import map_sequences, token_states
from dvcos_jax.bert.packing import Packed, pool_by_row
from dvcos_jax.multitask.tasks import TaskSpec
from dvcos_jax.multitask.words import WordSequences, tokenize_words


def tokenize(tokenizer: BertTokenizer, spec: TaskSpec, texts: list[Any]) -> Sequences:
    """Turns a task's texts, or pairs of texts, into token sequences.

    Each example gives `spec.parts` consecutive sequences: two for a pair whose texts the encoder
    reads apart, and otherwise one.
    """
    if spec.by_word:
        return tokenize_words(tokenizer, texts, spec.windowed)
    if spec.pairs is None:
        return tokenizer._encode(texts)
    if spec.pairs == "joint":
        return tokenizer._encode([first for first, _ in texts], [second for _, second in texts])
    return tokenizer._encode([text for pair in texts for text in pair])


def vectors_of(
    bert: Bert, pooling: str, sequences: Sequences, parts: int, verbose: bool = False
) -> np.ndarray:
    """Embeds the examples with no dropout, and returns `[examples, parts, width]`.

    `sequences` comes from `tokenize`, so each example is `parts` consecutive sequences. For a
    task that labels words, each word is an example, and one that was cut off gets NaN.
    """
    if isinstance(sequences, WordSequences):
        vectors = token_states(bert, sequences, verbose)[sequences.firsts]
        vectors[sequences.firsts < 0] = np.nan
        return vectors[:, None]
    vectors = embed_sequences(bert, pooling, sequences, verbose)
    return vectors.reshape(-1, parts, bert.config.hidden_size)


def embed_sequences(bert: Bert, pooling: str, sequences: Sequences, verbose: bool) -> np.ndarray:
    """Runs the encoder over the sequences in batches, and returns `[sequences, width]`."""
    return map_sequences(partial(_embed, pooling, bert), sequences, verbose=verbose)


@partial(jax.jit, static_argnums=0)
def _embed(pooling: str, bert: Bert, batch: Packed) -> jax.Array:
    return bert._embed_packed(batch, pooling, None, pool_by_row)
