"""Gives an encoder only some rows of its table of words, so that training moves only those."""

from typing import Any

import jax

from dvcos_jax.bert.model import Bert


def words_of(bert: Any) -> jax.Array:
    """Returns the table of an encoder, or of a tree of the same shape."""
    return jax.tree.leaves(bert.embeddings.words)[0]


def with_words(bert: Bert, table: jax.Array) -> Bert:
    own = words_of(bert)
    return jax.tree.map(lambda weights: table if weights is own else weights, bert)


def reserved_ids(bert: Bert) -> int:
    """Returns how many of the first rows must keep their numbers in any smaller table.

    An encoder that counts its positions past the padding token knows that token by its number.
    """
    config = bert.config
    return (config.pad_token_id or 0) + 1 if config._architecture.positions_skip_padding else 0
