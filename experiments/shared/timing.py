"""Measures the time of a function, of a whole command, and of an epoch of `sgd`."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dvcos_jax.data.streams import write_file
from dvcos_jax.data.tables import Labelled
from experiments.shared import corpora, options

if TYPE_CHECKING:
    from dvcos_jax import DocVectorizer

# A measured command may name these files, which are written for it before the clock starts.
_FILES: dict[str, Callable[[], Labelled | None]] = {
    "cooking.jsonl": lambda: corpora.cooking().train,
    "cooking-test.jsonl": lambda: corpora.cooking().test,
    "short.jsonl": lambda: corpora.short_texts().train,
    "short-test.jsonl": lambda: corpora.short_texts().test,
    "reviews.jsonl": corpora.reviews,
    "films-20.jsonl": lambda: corpora.film_excerpts(20).train,
    "films-20-test.jsonl": lambda: corpora.film_excerpts(20).test,
    "films-2000.jsonl": lambda: corpora.film_excerpts(2000).train,
    "films-2000-test.jsonl": lambda: corpora.film_excerpts(2000).test,
}


def repeats() -> int:
    """Returns how often to time a piece of work."""
    return 1 if options.is_quick() else 5


def cold_environment(scratch: str) -> dict[str, str]:
    """Returns the environment of a process that compiles its kernels anew, but for `--quick`."""
    return dict(os.environ) if options.is_quick() else os.environ | {"NUMBA_CACHE_DIR": scratch}


def seconds(work: Callable[[], Any]) -> float:
    """Times one call of `work`."""
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def median_seconds(work: Callable[[], Any]) -> float:
    """Times several calls of `work`, and returns the median."""
    return statistics.median(seconds(work) for _ in range(repeats()))


def matrix_rate() -> float:
    """Returns the multiplications a second of NumPy's best large float32 product."""
    matrix = np.ones((2048, 2048), np.float32)
    return len(matrix) ** 3 / min(seconds(lambda: matrix @ matrix) for _ in range(repeats()))


def measure_command(command: str, seed: int, out: str | None = None) -> dict[str, Any]:
    """Runs `python -m COMMAND` in a new process, and adds its time and memory to its JSON output.

    The process has an empty numba cache, so its time includes compiling. It saves its model in
    `out`, or else in a temporary folder.
    """
    with tempfile.TemporaryDirectory() as model, tempfile.TemporaryDirectory() as scratch:
        # A child's peak memory starts from its parent's, so another process writes the files.
        with ProcessPoolExecutor(1, get_context("spawn")) as writer:
            words = [
                writer.submit(_write_file, word, scratch).result() if word in _FILES else word
                for word in command.split()
            ]
        arguments = [sys.executable, "-m", *words, "--seed", str(seed), "--out", out or model]
        environment = cold_environment(scratch)
        started = time.perf_counter()
        with subprocess.Popen(arguments, stdout=subprocess.PIPE, env=environment) as process:
            output = process.stdout.read() if process.stdout else b""
            _, status, usage = os.wait4(process.pid, 0)
        elapsed = time.perf_counter() - started
    if status:
        raise RuntimeError(f"{command} failed with status {os.waitstatus_to_exitcode(status)}")
    result = json.loads(output)
    result.pop("model", None)
    result.pop("classes", None)
    units_in_a_gib = 2**30 if sys.platform == "darwin" else 2**20
    peak = usage.ru_maxrss / units_in_a_gib
    measured = {"seconds": round(elapsed, 1), "peak_gib": round(peak, 2)}
    return {"command": f"python -m {command}", "seed": seed, **result, **measured}


def _write_file(name: str, folder: str) -> str:
    """Writes one of `_FILES`, and returns its path."""
    rows = _FILES[name]()
    assert rows is not None
    path = Path(folder, name)
    write_labelled(path, rows)
    return str(path)


def write_labelled(path: Path, rows: Labelled) -> None:
    """Writes texts and their labels as a file that `dvcos train` reads."""
    cells = [list(pair) for pair in zip(rows.texts, rows.labels, strict=True)]
    write_file(path, [(["text", "label"], cells)])


def sgd_speed(model: "DocVectorizer", texts: list[str]) -> dict[str, Any]:
    """Fits `model`, and finds how many (document, n-gram) pairs it trains on in a second.

    Whole epochs are timed, with their shuffling and their negatives. The first epoch is left out,
    because it compiles.
    """
    # Imported here, so that the parent of a measured command stays small.
    from dvcos_jax.text.vocabulary import build_vocabulary

    texts = sorted(set(texts))
    _, counts = build_vocabulary(texts, model.max_ngram, int(model.min_documents))
    pairs = int(counts.data.sum(dtype=np.float64))
    ngrams = counts.shape[1]
    del counts
    return {
        "settings": model.get_params(),
        "ngrams": ngrams,
        "pairs": pairs,
        "pairs_a_second": round(pairs / epoch_seconds(model, texts)),
    }


def epoch_seconds(model: "DocVectorizer", texts: list[str]) -> float:
    """Fits `model`, and returns the median time of its epochs after the first."""
    ends: list[float] = []
    model.fit(texts, callback=lambda _: ends.append(time.perf_counter()))
    return float(np.median(np.diff(ends)))
