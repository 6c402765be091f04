"""Tokenises many texts at once, and numbers their words."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, count
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from dvcos_jax.common.arrays import Strings
from dvcos_jax.data.tables import COLUMN_BREAK
from dvcos_jax.runtime.resources import thread_map
from dvcos_jax.text.tokenizer import BREAK, Folding, Tokenizer, custom_tokens, fold, split_words

_BATCH = 4096  # texts that one thread cuts at a time
_GROUP_CHARACTERS = 1 << 27  # that are in memory together


class WordIds(NamedTuple):
    """Word ids of many texts, end to end. Text `i` is `ids[offsets[i]:offsets[i + 1]]`."""

    ids: np.ndarray
    offsets: np.ndarray


def encode(
    texts: Sequence[str],
    word_id: Callable[[str], int],
    tokenizer: Tokenizer | None = None,
    folding: Folding = Folding.PLAIN_FORMS,
) -> WordIds:
    """Applies `word_id` to each text's tokens. A `BREAK` stands between a text's columns."""
    groups = (_encode_group(group, word_id, tokenizer, folding) for group in _memory_groups(texts))
    ids, offsets = zip(*groups, strict=True)
    lengths = np.concatenate(list(map(np.diff, offsets)))
    return WordIds(np.concatenate(ids), np.append(0, np.cumsum(lengths, dtype=np.int64)))


def _memory_groups(texts: Iterable[str]) -> Iterator[list[str]]:
    """Yields the texts in groups that fit in memory. Even no texts make one group."""
    group: list[str] = []
    size = 0
    for text in texts:
        if size > _GROUP_CHARACTERS:
            yield group
            group, size = [], 0
        group.append(text)
        size += len(text) + 1
    yield group


class _Spans(NamedTuple):
    """Texts as numbered spans, which are the pieces between white space. Some may be empty.

    Text `i` is the spans `numbers[offsets[i]:offsets[i + 1]]` of `distinct`, where `None` stands
    between two columns.
    """

    distinct: Sequence[str | None]
    numbers: np.ndarray
    offsets: np.ndarray


def _encode_group(
    texts: Sequence[str],
    word_id: Callable[[str], int],
    tokenizer: Tokenizer | None,
    folding: Folding,
) -> WordIds:
    # The spans are numbered first, so that Python's own code runs only on the distinct ones.
    spans = _split_spans(texts, folding) if tokenizer is None else _custom_spans(texts, tokenizer)
    ids = array("i")
    ends = array("q", [0])
    for span in spans.distinct:
        if span is None:
            ids.append(BREAK)
        elif tokenizer is not None or (span.isascii() and span.isalnum()):
            ids.append(word_id(span))
        else:
            ids.extend(map(word_id, split_words(span)))
        ends.append(len(ids))
    # A sparse matrix serves as a ragged array here, from which SciPy gathers each span's ids.
    ragged = sparse.csr_array((ids, np.zeros(len(ids), np.int32), ends), shape=(len(ends) - 1, 1))
    found = ragged[spans.numbers]
    return WordIds(found.data, found.indptr[spans.offsets].astype(np.int64))


def _split_spans(texts: Sequence[str], folding: Folding) -> _Spans:
    """Cuts the folded texts at ASCII white space and numbers the pieces, in Arrow."""

    # Arrow's own conversions import pandas and refuse lone surrogates, so its buffers are shared.
    def cut(batch: Strings) -> tuple[pa.Array, np.ndarray]:
        buffers = [None, pa.py_buffer(batch.offsets), pa.py_buffer(batch.data)]
        array = pa.Array.from_buffers(pa.large_string(), len(batch.offsets) - 1, buffers)
        spans = pc.ascii_split_whitespace(array)
        return spans.values.dictionary_encode(), np.diff(np.from_dlpack(spans.offsets))

    batches = (
        Strings.of(
            fold(text, folding).replace(COLUMN_BREAK, f" {COLUMN_BREAK} ")
            for text in texts[start : start + _BATCH]
        )
        for start in range(0, max(len(texts), 1), _BATCH)
    )
    numbered, lengths = zip(*thread_map(cut, batches), strict=True)
    chunks = pa.chunked_array(numbered).unify_dictionaries().chunks
    encoded = chunks[0].dictionary.view(pa.large_binary()).to_pylist()
    distinct = (span.decode(errors="surrogatepass") for span in encoded)
    return _Spans(
        [None if span == COLUMN_BREAK else span for span in distinct],
        np.concatenate([np.from_dlpack(chunk.indices) for chunk in chunks]),
        np.append(0, np.cumsum(np.concatenate(lengths), dtype=np.int64)),
    )


def _custom_spans(texts: Sequence[str], tokenizer: Tokenizer) -> _Spans:
    """Makes a span of each of the user's tokens, and one of `None` between two columns."""

    def tokens_of(text: str) -> Iterable[str | None]:
        first, *others = (custom_tokens(tokenizer, part) for part in text.split(COLUMN_BREAK))
        return chain(first, *(chain([None], tokens) for tokens in others))

    number: dict[str | None, int] = defaultdict(count().__next__)
    rows = [np.fromiter(map(number.__getitem__, tokens_of(text)), np.int32) for text in texts]
    numbers = np.concatenate([np.empty(0, np.int32), *rows])
    return _Spans(list(number), numbers, np.cumsum([0, *map(len, rows)]))
