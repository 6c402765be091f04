"""`dvcos train` and its peers on the test sets: accuracy, time and peak memory.

Each run is a new process, timed from its start, through reading its input, training and saving,
to the last test score. Ours compile their kernel anew each time. Run it on an idle machine.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from absl import app, flags

from dvcos_jax.data.records import Labelled
from dvcos_jax.data.writers import write_file
from experiments.shared import corpora
from experiments.shared.recording import RESULTS, record

BENCHMARK = RESULTS / "benchmark.json"
_OURS, _PEER = "dvcos_jax train --json", "experiments.run_peer --peer"
RUNS = {
    "imdb": f"{_OURS} imdb",
    "imdb-transductive": f"{_OURS} imdb --transductive",
    "imdb-fast": f"{_OURS} imdb --preset fast",
    "imdb-accurate": f"{_OURS} imdb --preset accurate",
    "imdb-accurate-transductive": f"{_OURS} imdb --preset accurate --transductive",
    "imdb-vectors": f"{_OURS} imdb --features vectors",
    "imdb-bag": f"{_OURS} imdb --features bag",
    "imdb-xla": f"{_OURS} imdb --backend xla",
    "imdb-nbsvm": f"{_PEER} nbsvm",
    "imdb-fasttext": f"{_PEER} fasttext",
    "imdb-doc2vec": f"{_PEER} doc2vec",
    "polarity-transductive": f"{_OURS} polarity --transductive",
    "polarity-sgd": f"{_OURS} polarity --features vectors --solver sgd",
    "newsgroups": f"{_OURS} newsgroups",
    "demo": f"{_OURS} demo",
    "cooking": f"{_OURS} cooking.jsonl --test cooking-test.jsonl",
    "cooking-fasttext": f"{_PEER} cooking-fasttext",
    "short": f"{_OURS} short.jsonl --test short-test.jsonl",
    "short-validated": f"{_OURS} short.jsonl",
    "short-fasttext": f"{_PEER} short-fasttext",
    "reviews": f"{_OURS} reviews.jsonl",
}
_FILES: dict[str, Callable[[], Labelled | None]] = {
    "cooking.jsonl": lambda: corpora.cooking().train,
    "cooking-test.jsonl": lambda: corpora.cooking().test,
    "short.jsonl": lambda: corpora.short_texts().train,
    "short-test.jsonl": lambda: corpora.short_texts().test,
    "reviews.jsonl": corpora.reviews,
}


def _written(argument: str, folder: str) -> str:
    """Writes the file that an argument names, if it names one."""
    if argument not in _FILES or (rows := _FILES[argument]()) is None:
        return argument
    cells = [list(pair) for pair in zip(rows.texts, rows.labels, strict=True)]
    write_file(Path(folder, argument), [(["text", "label"], cells)])
    return str(Path(folder, argument))


def measure(command: str, seed: int, out: str | None = None) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as model, tempfile.TemporaryDirectory() as scratch:
        # In a process of their own: a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1, get_context("spawn")) as writer:
            words = list(writer.map(_written, command.split(), repeat(scratch)))
        arguments = [sys.executable, "-m", *words, "--seed", str(seed), "--out", out or model]
        environment = {**os.environ, "NUMBA_CACHE_DIR": scratch}
        started = time.perf_counter()
        with subprocess.Popen(arguments, stdout=subprocess.PIPE, env=environment) as process:
            output = process.stdout.read() if process.stdout else b""
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
    if status:
        raise RuntimeError(f"{command} failed with status {os.waitstatus_to_exitcode(status)}")
    result = json.loads(output)
    result.pop("model", None)
    result.pop("classes", None)
    peak = usage.ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)
    measured = {"seconds": round(seconds, 1), "peak_gib": round(peak, 2)}
    return {"command": f"python -m {command}", "seed": seed, **result, **measured}


def main(_: list[str]) -> None:
    options = flags.FLAGS
    for seed in options.seed:
        for name in options.run:
            record(Path(options.results), f"{name}/{seed}", measure(RUNS[name], seed))


if __name__ == "__main__":
    flags.DEFINE_multi_enum("run", list(RUNS), list(RUNS), "What to run; repeat the flag.")
    flags.DEFINE_multi_integer("seed", [0], "A seed; repeat the flag.")
    flags.DEFINE_string("results", str(BENCHMARK), "The file that takes the results.")
    app.run(main)
