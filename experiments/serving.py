"""Measures a saved IMDB model's speed, beside gensim's, and how exactly its vectors repeat.

dvcos train imdb --out model && python -m experiments.serving --model model
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from dvcos_jax import load
from dvcos_jax.data.benchmarks import imdb
from dvcos_jax.estimators.base import vector_model_of
from dvcos_jax.runtime.resources import thread_map
from experiments.shared import options
from experiments.shared.peers import best_settings, spaced, train_doc2vec
from experiments.shared.results import record
from experiments.shared.timing import cold_environment, median_seconds, seconds

_QUICK_TEXTS = 200
_SCRIPT = "import sys, dvcos_jax; dvcos_jax.load(sys.argv[1]).predict([input()])"


def one_prediction(folder: str, text: str) -> dict[str, Any]:
    """Times one prediction, from the start of a new process to its end.

    The first process has empty caches.
    """
    with tempfile.TemporaryDirectory() as cache:

        def process(*arguments: str) -> Callable[[], Any]:
            return partial(
                subprocess.run,
                [sys.executable, *arguments, folder],
                input=text.encode(),
                env=cold_environment(cache),
                capture_output=True,
                check=True,
            )

        command = process("-m", "dvcos_jax", "predict")
        script = process("-c", _SCRIPT)
        return {
            "first_command_seconds": seconds(command),
            "command_seconds": median_seconds(command),
            "script_seconds": median_seconds(script),
        }


def our_rate(folder: str, texts: list[str]) -> dict[str, Any]:
    """Measures how many texts a second the saved model embeds, and how many it labels."""
    model = load(folder)
    return {
        "texts": len(texts),
        "a_second": len(texts) / median_seconds(lambda: model.transform(texts)),
        "predictions_a_second": len(texts) / median_seconds(lambda: model.predict(texts)),
    }


def gensims_rate(training: list[str], texts: list[str]) -> dict[str, Any]:
    """Measures how many raw texts a second gensim embeds, at five passes each.

    That speed does not depend on how long the model trained, so it trains for one epoch.
    """
    settings = best_settings("doc2vec") | {"epochs": 1}
    model = train_doc2vec(training, 0, **settings)

    def infer(text: str) -> np.ndarray:
        return model.infer_vector(spaced(text).split(), epochs=5)

    return {
        "settings": settings,
        "texts": len(texts),
        "a_second_on_one_thread": len(texts) / median_seconds(lambda: list(map(infer, texts))),
        "a_second": len(texts) / median_seconds(lambda: thread_map(infer, texts)),
    }


def repeatability(folder: str, training: list[str], texts: list[str]) -> dict[str, Any]:
    """Measures how far a text's vector changes alone, in another order, and after loading.

    The model's stored vectors were made before it was saved, in another process and in one large
    batch.
    """
    model = load(folder)
    stored = vector_model_of(model).documents.vectors
    together = model.transform(texts)
    again = model.transform(training)
    alone = np.vstack([model.transform([text]) for text in texts[:200]])
    nearest = np.concatenate([(p @ stored.T).argmax(axis=1) for p in np.array_split(again, 50)])
    # A copy of a text has the same vector, and counts as the text itself.
    own = np.abs(stored[nearest] - stored[: len(training)]).max(axis=1) < 1e-5
    differences = {
        "alone": alone - together[:200],
        "reversed": model.transform(texts[::-1])[::-1] - together,
        "after_loading": again - stored[: len(training)],
    }
    largest = {name: float(np.abs(values).max()) for name, values in differences.items()}
    return {"largest_difference": largest, "nearest_is_own": float(own.mean())}


def main(_: list[str]) -> None:
    folder, results = flags.FLAGS.model, Path(flags.FLAGS.results)
    corpus = imdb()
    assert corpus.test is not None
    # A trial takes the first texts, since a sample would not line up with the stored vectors.
    most = _QUICK_TEXTS if options.is_quick() else None
    training, unlabeled = list(corpus.train.texts[:most]), corpus.unlabeled[:most]
    texts = list(corpus.test.texts[: most or 10_000])
    record(results, "one prediction", one_prediction(folder, texts[0]))
    record(results, "embedding", our_rate(folder, texts))
    record(results, "gensim", gensims_rate([*training, *unlabeled], texts[:2000]))
    record(results, "repeatability", repeatability(folder, training, texts))


if __name__ == "__main__":
    flags.DEFINE_string("model", None, "The folder of `dvcos train imdb`.", required=True)
    options.define_files(file="serving.json")
    options.run(main)
