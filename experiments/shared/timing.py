"""Measures the time of a function, of a whole command, and of an epoch of `sgd`."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import chain
from multiprocessing import get_context
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dvcos_jax.data.streams import write_file
from dvcos_jax.data.tables import Corpus, Labelled
from experiments.shared import corpora, options

if TYPE_CHECKING:
    from dvcos_jax import DocVectorizer

# A measured command may name a file of these corpora, as in imdb.csv, imdb-test.csv or
# imdb-unlabeled.csv. They are written before the clock starts.
_CORPORA: dict[str, Callable[[], Corpus]] = {
    **corpora.LARGE,
    "reviews": lambda: Corpus(corpora.reviews()),
    "films-20": lambda: corpora.film_excerpts(20),
    "films-2000": lambda: corpora.film_excerpts(2000),
}
_FILE = re.compile(rf"({'|'.join(_CORPORA)})(-test|-unlabeled)?(\.csv|\.jsonl)")
# The first words of the lines of progress that begin the stages of `dvcos train`.
_STAGES = {
    "Reading": "reading",
    "Counting": "counting",
    "Weighting": "label weights",
    "Vectors:": "vectors",
    "Fitting": "regressions",
    "Saved": "scoring",
}


def repeats() -> int:
    """Returns how often to time a piece of work."""
    return 1 if options.is_quick() else 5


def cold_environment(scratch: str) -> dict[str, str]:
    """Returns the environment of a process that compiles its kernels anew, but for `--quick`."""
    cold = {"NUMBA_CACHE_DIR": scratch, "JAX_ENABLE_COMPILATION_CACHE": "false"}
    return os.environ | ({} if options.is_quick() else cold)


def compile_anew() -> None:
    """Keeps this process from reading compiled programs from disk, but for `--quick`."""
    import jax

    if not options.is_quick():
        jax.config.update("jax_enable_compilation_cache", False)


def seconds(work: Callable[[], Any]) -> float:
    """Times one call of `work`."""
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def median_seconds(work: Callable[[], Any]) -> float:
    """Times several calls of `work`, and returns the median."""
    return statistics.median(seconds(work) for _ in range(repeats()))


def measure_command(
    command: str, seed: int, out: str | None = None, checkout: str | None = None
) -> dict[str, Any]:
    """Runs `python -m COMMAND` in a new process, and adds its times and memory to its JSON output.

    The process has empty caches, so its time includes compiling. It saves its model in
    `out`, or else in a temporary folder, and takes the library from any `checkout`.
    """
    with tempfile.TemporaryDirectory() as model, tempfile.TemporaryDirectory() as scratch:
        words = map(_path_of, command.split())
        arguments = [sys.executable, "-m", *words, "--seed", str(seed), "--out", out or model]
        environment = cold_environment(scratch)
        started = time.perf_counter()
        with (
            tempfile.TemporaryFile() as output,
            subprocess.Popen(
                arguments, stdout=output, stderr=subprocess.PIPE, env=environment, cwd=checkout
            ) as process,
        ):
            assert process.stderr is not None
            stages = _time_stages(process.stderr, started)
            _, status, usage = os.wait4(process.pid, 0)
            elapsed = time.perf_counter() - started
            output.seek(0)
            printed = output.read()
        if status:
            raise RuntimeError(f"{command} failed with status {os.waitstatus_to_exitcode(status)}")
        result = json.loads(printed)
        size = sum(path.stat().st_size for path in Path(out or model).rglob("*"))
    result.pop("model", None)
    result.pop("classes", None)
    units_in_a_gib = 2**30 if sys.platform == "darwin" else 2**20
    measured = {
        "seconds": round(elapsed, 1),
        "stage_seconds": stages,
        "peak_gib": round(usage.ru_maxrss / units_in_a_gib, 2),
        "megabytes": round(size / 1e6, 1),
    }
    return {"command": f"python -m {command}", "seed": seed, **result, **measured}


def _time_stages(progress: Iterable[bytes], started: float) -> dict[str, float]:
    """Passes a command's progress on, and adds up the time from each stage's line to the next's."""
    totals: dict[str, float] = defaultdict(float)
    stage = "start"
    for line in chain((line.decode(errors="replace") for line in progress), [""]):
        sys.stderr.write(line)
        now = time.perf_counter()
        totals[stage] += now - started
        # A line may follow a bar that was cleared.
        stage, started = _STAGES.get(line.rpartition("\r")[2].partition(" ")[0], stage), now
    return {name: round(total, 1) for name, total in totals.items()}


def _path_of(word: str) -> str:
    """Returns the path of the corpus's file that the word names, or else the word."""
    found = _FILE.fullmatch(word)
    return str(Path(_folder_of(found[1], found[3]).name, word)) if found else word


@cache
def _folder_of(name: str, suffix: str) -> "tempfile.TemporaryDirectory[str]":
    folder = tempfile.TemporaryDirectory()
    # A child's peak memory starts from its parent's, so another process writes the files.
    with ProcessPoolExecutor(1, get_context("spawn")) as writer:
        writer.submit(_write_corpus, name, suffix, Path(folder.name)).result()
    return folder


def _write_corpus(name: str, suffix: str, folder: Path) -> None:
    corpus = _CORPORA[name]()
    write_labelled(folder / f"{name}{suffix}", corpus.train)
    if corpus.test:
        write_labelled(folder / f"{name}-test{suffix}", corpus.test)
    unlabeled = [[text] for text in corpus.unlabeled]
    write_file(folder / f"{name}-unlabeled{suffix}", [(["text"], unlabeled)])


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
