"""Checks both halves on JAX's default device against the CPU, and times them."""

import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import app, flags

from dvcos_jax import DocClassifier
from dvcos_jax.bert import BertConfig
from dvcos_jax.data.benchmarks import BENCHMARKS
from dvcos_jax.docvec.evaluation import fit_corpus, score
from experiments.random_bert import compare_steps
from experiments.recording import RESULTS, record

_LEAST_COSINE, _LARGEST_ERROR = 0.99, 1e-4
_SHAPES = {"base": BertConfig(), "tiny": BertConfig(100, 16, 1, 2, 32)}


def compare(source: str, **settings: Any) -> dict[str, Any]:
    """Times whole fits, counting included. XLA's second fit has nothing left to compile."""
    corpus = BENCHMARKS[source]()
    assert corpus.test is not None
    result: dict[str, Any] = {"device": jax.devices()[0].device_kind, "settings": settings}
    vectors = {}
    for name, backend in (("cpu", "cpu"), ("xla_first", "xla"), ("xla", "xla")):
        started = time.perf_counter()
        model = fit_corpus(DocClassifier(backend=backend, **settings), corpus, transductive=False)
        result[name] = {"fit_seconds": time.perf_counter() - started, **score(model, corpus.test)}
        vectors[backend] = model.transform(corpus.test.texts)
    known = vectors["cpu"].any(axis=1)
    result["mean_cosine"] = float(np.sum(vectors["cpu"] * vectors["xla"], axis=1)[known].mean())
    return result


def main(_: list[str]) -> None:
    options = flags.FLAGS
    result = compare(options.source, epochs=options.epochs)
    record(Path(options.results), f"{options.source} on {result['device']}", result)
    bert = compare_steps(_SHAPES[options.bert], options.steps)
    record(Path(options.results), f"BERT-{options.bert} on {result['device']}", bert)
    if bert["gradient_error"] > _LARGEST_ERROR:
        raise SystemExit(f"BERT's gradient differs from the CPU's by more than {_LARGEST_ERROR}.")
    if result["mean_cosine"] < _LEAST_COSINE:
        raise SystemExit(f"The back ends disagree: their mean cosine is under {_LEAST_COSINE}.")


if __name__ == "__main__":
    flags.DEFINE_enum("source", "imdb", ["imdb", "demo"], "The corpus.")
    flags.DEFINE_integer("epochs", 10, "Passes over the corpus.")
    flags.DEFINE_enum(
        "bert", "base", list(_SHAPES), "The shape of the BERT, whose weights are random."
    )
    flags.DEFINE_integer("steps", 20, "Timed multitask steps.")
    flags.DEFINE_string("results", str(RESULTS / "accelerator.json"), "The file for the results.")
    app.run(main)
