"""Checks both halves on JAX's devices against the CPU, and times them. It needs no network."""

import os
import time
from pathlib import Path
from typing import Any

import jax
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
from experiments.shared.bert_steps import SHAPES, compare_steps
from experiments.shared.corpora import all_texts
from experiments.shared.results import record
from experiments.shared.timing import sgd_speed

_LEAST_COSINE, _LARGEST_ERROR = 0.99, 1e-4
_PARTS = ["vectors", "sgd", "bert"]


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


def main(_: list[str]) -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs room too
    given = flags.FLAGS
    faults = []

    def note(name: str, result: dict[str, Any]) -> None:
        record(Path(given.results), f"{name} on {describe(jax.devices())}", result)

    corpus = BENCHMARKS[given.source]() if given.part != ["bert"] else None
    if corpus and "vectors" in given.part:
        result = compare_back_ends(corpus, given.epochs)
        note(given.source, result)
        if not result["mean_cosine"] >= _LEAST_COSINE:
            faults.append(f"The back ends disagree: their mean cosine is under {_LEAST_COSINE}.")
    if corpus and "sgd" in given.part:
        changes = {"epochs": 2, "dimensions": given.dimensions, "batch_size": given.batch_size}
        chosen = {name: value for name, value in changes.items() if value}  # 0 keeps the default
        model = DocVectorizer.from_preset("paper", **options.settings() | chosen)
        note(f"sgd, {given.source}", sgd_speed(model, all_texts(corpus)))
    if "bert" in given.part:
        result = compare_steps(SHAPES[given.bert], given.steps)
        note(f"BERT-{given.bert}", result)
        if not result["gradient_error"] <= _LARGEST_ERROR:
            faults.append(f"BERT's gradient differs from the CPU's by more than {_LARGEST_ERROR}.")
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
    options.define_files(file="accelerator.json")
    options.define_settings(ClassifierSettings, but=["backend"])
    options.run(main, source="demo", epochs=4, bert="tiny", steps=2, dimensions=8)
