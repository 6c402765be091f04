"""Checks both halves on JAX's devices against the CPU, and times them. It needs no network.

Each part runs in a process of its own, which is ended at `--limit`.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from absl import flags
from sklearn.preprocessing import normalize

from dvcos_jax import DocClassifier, DocVectorizer
from dvcos_jax.data.benchmarks import BENCHMARKS
from dvcos_jax.data.tables import Corpus
from dvcos_jax.estimators.base import vector_model_of
from dvcos_jax.evaluation.protocols import fit_corpus, score
from dvcos_jax.runtime.devices import describe
from dvcos_jax.settings.estimators import ClassifierSettings
from experiments.shared import options
from experiments.shared.bert_steps import SHAPES, compare_steps, host_milliseconds
from experiments.shared.corpora import all_texts
from experiments.shared.results import record
from experiments.shared.timing import compile_anew, median_seconds, sgd_speed

_LEAST_COSINE, _LARGEST_ERROR = 0.99, 1e-4
_LARGEST_IN_16_BITS = 0.05  # of the gradient's length
_SLOWEST_SCATTER = 30  # times the time with distinct rows
_PARTS = ["scatter", "host", "bert", "vectors", "sgd"]


def timed_fit(model: DocClassifier, corpus: Corpus) -> dict[str, Any]:
    """Fits and scores `model`, and times its epochs, its compiling and the whole fit.

    The first epoch compiles, so it is counted as the mean of the others.
    """
    assert corpus.test is not None
    compiling: list[float] = []
    ends: list[float] = []
    compiled_by_end: list[float] = []

    def listen(event: str, duration_secs: float, **_: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            compiling.append(duration_secs)

    def after_epoch(_: Any) -> None:
        ends.append(time.perf_counter())
        compiled_by_end.append(sum(compiling))

    jax.monitoring.register_event_duration_secs_listener(listen)
    started = time.perf_counter()
    fit_corpus(model, corpus, transductive=False, callback=after_epoch)
    epoch = (ends[-1] - ends[0]) / (len(ends) - 1)
    return {
        "epoch_seconds": epoch,
        "training_seconds": epoch * len(ends),
        "compiling_seconds": compiled_by_end[-1],
        "fit_seconds": time.perf_counter() - started,
        "accuracy": score(model, corpus.test)["accuracy"],
    }


def compare_back_ends(corpus: Corpus, epochs: int) -> dict[str, Any]:
    """Trains the default classifier on each back end, and compares their times and vectors."""
    assert corpus.test is not None
    result: dict[str, Any] = {"epochs": epochs}
    vectors = []
    for backend in ("cpu", "xla"):
        model = DocClassifier(backend=backend, epochs=epochs, **options.settings())
        result[backend] = timed_fit(model, corpus)
        vectors.append(normalize(vector_model_of(model).documents.vectors.astype(float)))
    by_kernel, by_xla = vectors
    has_vector = by_kernel.any(axis=1)
    cosines = np.sum(by_kernel * by_xla, axis=1)[has_vector]
    return result | {"mean_cosine": float(cosines.mean())}


def time_scatters() -> dict[str, float]:
    """Times adding rows to a table, with each row named once, and with a few named very often."""
    table, rows = jnp.zeros((30_000, 768)), jnp.ones((8192, 768))
    add = jax.jit(lambda table, places, rows: table.at[places].add(rows))

    def seconds(places: np.ndarray) -> float:
        add(table, places, rows).block_until_ready()
        return median_seconds(lambda: add(table, places, rows).block_until_ready())

    as_words = np.random.default_rng(0).zipf(1.2, len(rows)) % len(table)
    return {"distinct": seconds(np.arange(len(rows))), "repeated": seconds(as_words)}


def run_part(part: str) -> list[str]:
    """Runs and records one part, and returns its faults."""
    given = flags.FLAGS
    checks: dict[str, bool] = {}
    result: dict[str, Any]
    if part == "scatter":
        name, result = part, time_scatters()
        is_fast = result["repeated"] <= _SLOWEST_SCATTER * result["distinct"]
        checks["Adding up repeated rows is slow. Install another jaxlib."] = is_fast
    elif part == "host":
        kinds = {"one task": (1, "sum"), "two tasks, with PCGrad": (2, "pcgrad")}
        name = "host's milliseconds"
        result = {kind: host_milliseconds(*own, 6 * given.steps) for kind, own in kinds.items()}
    elif part == "bert":
        name, result = f"BERT-{given.bert}", compare_steps(SHAPES[given.bert], given.steps)
        limits = {"gradient_error": _LARGEST_ERROR, "rounded_gradient_error": _LARGEST_IN_16_BITS}
        checks = {f"BERT's {key} is over {x}.": result[key] <= x for key, x in limits.items()}
    elif part == "vectors":
        name, result = given.source, compare_back_ends(BENCHMARKS[given.source](), given.epochs)
        fault = f"The back ends disagree: their mean cosine is under {_LEAST_COSINE}."
        checks[fault] = result["mean_cosine"] >= _LEAST_COSINE
    else:
        changes = {"epochs": 2, "dimensions": given.dimensions, "batch_size": given.batch_size}
        chosen = {name: value for name, value in changes.items() if value}  # 0 keeps the default
        model = DocVectorizer.from_preset("paper", **options.settings() | chosen)
        name = f"sgd, {given.source}"
        result = sgd_speed(model, all_texts(BENCHMARKS[given.source]()))
    record(Path(given.results), f"{name} on {describe(jax.devices())}", result)
    return [fault for fault, holds in checks.items() if not holds]


def run_part_within(part: str, seconds: float) -> list[str]:
    """Runs a part in a new process. This one never starts JAX, since a TPU serves only one."""
    own = ("part", "limit", "publish", "results", "flagfile")
    others = (flags.FLAGS[name] for name in flags.FLAGS if name not in own)
    stated = {flag.serialize() for flag in others if flag.present}
    command = [sys.executable, "-m", "experiments.accelerator", *sorted(stated - {""})]
    command += [f"--part={part}", "--limit=0", f"--results={flags.FLAGS.results}"]
    try:
        failed = subprocess.run(command, timeout=seconds, check=False).returncode
    except subprocess.TimeoutExpired:
        return [f"The part {part} was ended after {seconds:g} s. Raise --limit."]
    return [f"The part {part} failed."] if failed else []


def main(_: list[str]) -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs room too
    compile_anew()
    limit, faults = flags.FLAGS.limit, []
    for part in flags.FLAGS.part:
        faults += run_part_within(part, limit) if limit else run_part(part)
    if faults:
        raise SystemExit(" ".join(faults))


if __name__ == "__main__":
    flags.DEFINE_multi_enum("part", _PARTS, _PARTS, "What to run; repeat the flag.")
    flags.DEFINE_enum("source", "imdb", ["imdb", "demo"], "The corpus.")
    flags.DEFINE_integer("epochs", 10, "Passes of the alternating solver.", lower_bound=2)
    flags.DEFINE_integer("dimensions", 500, "The length of sgd's vectors.")
    flags.DEFINE_integer("batch_size", 0, "Pairs in a step of sgd; 0 is the default.")
    flags.DEFINE_enum("bert", "base", list(SHAPES), "The shape of the BERT, of random weights.")
    flags.DEFINE_integer("steps", 50, "Timed multitask steps.")
    flags.DEFINE_float("limit", 180, "The most seconds for a part; 0 is no limit.", lower_bound=0)
    options.define_files(file="accelerator.json")
    options.define_settings(ClassifierSettings, but=["backend"])
    options.run(main, source="demo", epochs=4, bert="tiny", steps=2, dimensions=8, limit=0)
