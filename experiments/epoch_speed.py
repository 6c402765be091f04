"""Times one epoch on IMDB, beside gensim's PV-DBOW and beside this machine's floor.

The floor is the least time that the machine needs for an epoch's reads and arithmetic. Use an idle
machine.
"""

import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from absl import flags
from scipy import sparse

from dvcos_jax import DocVectorizer
from dvcos_jax.data.benchmarks import imdb
from dvcos_jax.docvec.backends import cpu_kernels
from dvcos_jax.estimators.base import vector_model_of
from dvcos_jax.runtime import jit
from dvcos_jax.runtime.jit import compiled
from dvcos_jax.runtime.resources import thread_map
from dvcos_jax.settings.estimators import VectorSettings
from experiments.shared import options
from experiments.shared.corpora import all_texts, sample
from experiments.shared.peers import train_doc2vec
from experiments.shared.results import record
from experiments.shared.timing import epoch_seconds, median_seconds

_WIDTH = 128  # the length of a vector
_JOBS = 64  # the pieces of work that the threads share
_AHEAD = 16  # how many rows ahead a row is prefetched
_DENSE_PRODUCTS = 3  # of a row with a square matrix: the moments, the noise term and the whitener


def gensims_epoch(texts: list[str]) -> float:
    """Times an epoch of gensim, with its five negatives and its subsampling.

    The texts are cut into words before the clock starts.
    """
    from gensim.models.callbacks import CallbackAny2Vec

    ends: list[float] = []
    clock = CallbackAny2Vec()
    clock.on_epoch_end = lambda _: ends.append(time.perf_counter())
    train_doc2vec(texts, 0, vector_size=_WIDTH, epochs=4, callbacks=[clock])
    return float(np.median(np.diff(ends)))


@compiled
def _add_rows(table: np.ndarray, rows: np.ndarray, result: np.ndarray) -> None:
    """Adds up the given rows of the table, into the one row of `result`."""
    total = jit.zeros(_WIDTH)
    for i in range(len(rows)):
        jit.prefetch(table, rows[min(i + _AHEAD, len(rows) - 1)], _WIDTH)
        total = total + jit.load_bfloat16(table, rows[i], _WIDTH)
    jit.store(result, 0, total)


def _on_threads(work: Callable[[Any], Any], jobs: list[Any]) -> float:
    """Times `work` on all the jobs, spread over the threads."""
    return median_seconds(lambda: thread_map(work, jobs))


def reading_seconds(table: np.ndarray, rows: np.ndarray) -> float:
    """Times fetching these rows of the table, with no more work than adding them up."""
    add = partial(_add_rows, table, result=np.empty((1, _WIDTH), np.float32))
    return _on_threads(add, np.array_split(rows.astype(np.int32), _JOBS))


def kernel_seconds(table: np.ndarray, counts: sparse.csr_array) -> float:
    """Times the CPU kernel on every non-zero of `counts`."""
    cuts = np.searchsorted(counts.indptr, np.linspace(0, counts.nnz, _JOBS + 1))
    spans = [slice(*ends) for ends in pairwise(np.unique([*cuts, counts.shape[0]]))]
    rows = np.full((counts.shape[0], _WIDTH), 0.1, np.float32)
    jobs = list(zip(cpu_kernels.split(counts, spans), (rows[span] for span in spans), strict=True))
    return _on_threads(lambda job: cpu_kernels.attraction(job[0], job[1], table, 4.0), jobs)


def matrix_rate() -> float:
    """Measures the machine's operations a second, in a large float32 matrix product."""
    square = np.ones((2048, 2048), np.float32)
    return 2 * len(square) ** 3 / median_seconds(lambda: square @ square)


def floor(counts: sparse.csr_array) -> dict[str, Any]:
    """Estimates the least time of an epoch on these counts, and measures its parts.

    Each non-zero costs one row read, one dot product and one scaled sum. It costs them twice: once
    for the n-grams' step, and once for the documents'.
    """
    reading = in_kernel = 0.0
    for side in (counts.T.tocsr(), counts):
        table = jit.aligned((side.shape[1], _WIDTH), np.uint16)
        table[:] = 0x3C00  # the bits of a small bfloat16 number
        reading += reading_seconds(table, side.indices)
        in_kernel += kernel_seconds(table, side)
    at_random = np.random.default_rng(0).integers(len(table), size=counts.nnz)
    rate = matrix_rate()
    arithmetic = 2 * counts.nnz * 4 * _WIDTH / rate
    dense = _DENSE_PRODUCTS * sum(counts.shape) * 2 * _WIDTH**2 / rate
    return {
        "ngrams": counts.shape[1],
        "nonzeros": counts.nnz,
        "random_gb_a_second": counts.nnz * 2 * _WIDTH / reading_seconds(table, at_random) / 1e9,
        "gflops": rate / 1e9,
        "reading_seconds": reading,
        "arithmetic_seconds": arithmetic,
        "kernel_seconds": in_kernel,
        "epoch_floor_seconds": max(reading, arithmetic) + dense,
    }


def main(_: list[str]) -> None:
    corpus = sample(imdb(), flags.FLAGS.documents)
    path = options.results("epoch_speed")
    texts = sorted(set(all_texts(corpus)))
    for order in (1, 3):
        model = DocVectorizer(max_ngram=order, dimensions=_WIDTH, backend="cpu").set_params(
            **options.settings()
        )
        seconds = epoch_seconds(model, texts)
        encoder = vector_model_of(model)
        assert encoder.embedding is not None
        counts = encoder.vocabulary.count(texts)[:, encoder.embedding.columns]
        record(path, f"order {order}", {"epoch_seconds": seconds, **floor(counts)})
    record(path, "gensim", {"epoch_seconds": gensims_epoch(texts)})


if __name__ == "__main__":
    options.define_files(documents=0)
    options.define_settings(VectorSettings, but=["max_ngram", "dimensions"])
    options.run(main, documents=400)
