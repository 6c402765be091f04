"""Cuts texts at ASCII white space and numbers the distinct pieces, in Arrow's compiled code."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dvcos_jax.common.strings import Strings
from dvcos_jax.common.threads import thread_map


class Spans(NamedTuple):
    """Texts as numbered spans, which are the pieces between white space. Some may be empty.

    Text `i` is the spans `numbers[offsets[i]:offsets[i + 1]]` of `distinct`.
    """

    distinct: Sequence[str | None]
    numbers: np.ndarray
    offsets: np.ndarray


def number_spans(batches: Iterable[Strings]) -> Spans:
    """Cuts batches of texts into spans, a batch on each thread, and numbers them all together."""

    # Arrow's own conversions import pandas and refuse lone surrogates, so its buffers are shared.
    def cut(texts: Strings) -> tuple[pa.Array, np.ndarray]:
        buffers = [None, pa.py_buffer(texts.offsets), pa.py_buffer(texts.data)]
        array = pa.Array.from_buffers(pa.large_string(), len(texts.offsets) - 1, buffers)
        spans = pc.ascii_split_whitespace(array)
        return spans.values.dictionary_encode(), np.diff(np.from_dlpack(spans.offsets))

    numbered, lengths = zip(*thread_map(cut, batches), strict=True)
    chunks = pa.chunked_array(numbered).unify_dictionaries().chunks
    distinct = chunks[0].dictionary.view(pa.large_binary()).to_pylist()
    return Spans(
        [span.decode(errors="surrogatepass") for span in distinct],
        np.concatenate([np.from_dlpack(chunk.indices) for chunk in chunks]),
        np.append(0, np.cumsum(np.concatenate(lengths), dtype=np.int64)),
    )
