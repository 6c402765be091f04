"""The pairs that `sgd` trains on in a second, at the paper's settings. Use an idle machine."""

import time
from typing import Any

import numpy as np
from absl import app, flags

from dvcos_jax import DocVectorizer
from dvcos_jax.data.benchmarks import imdb
from dvcos_jax.text.vocabulary import build_vocabulary
from experiments.shared import options
from experiments.shared.corpora import all_texts, sample
from experiments.shared.recording import record


def measure(model: DocVectorizer, texts: list[str]) -> dict[str, Any]:
    """Whole epochs, with their shuffling and their negatives; not the first, which compiles."""
    texts, ends = sorted(set(texts)), []
    _, counts = build_vocabulary(texts, model.max_ngram, int(model.min_documents))
    pairs, ngrams = int(counts.data.sum(dtype=np.float64)), counts.shape[1]
    del counts
    model.fit(texts, callback=lambda _: ends.append(time.perf_counter()))
    rate = round(pairs / float(np.median(np.diff(ends))))
    return {
        "settings": model.get_params(),
        "ngrams": ngrams,
        "pairs": pairs,
        "pairs_a_second": rate,
    }


def main(_: list[str]) -> None:
    given = flags.FLAGS
    corpus, path = sample(imdb(), given.documents), options.results("sgd_speed")
    assert corpus.test is not None
    for seed in range(given.seeds):
        for objective in given.objective:
            settings = {"objective": objective, "epochs": given.epochs, "random_state": seed}
            model = DocVectorizer.from_preset("paper", **settings)
            texts = all_texts(corpus)
            record(path, f"{objective}/{seed}", measure(model, texts))


if __name__ == "__main__":
    options.define(seeds=1, documents=10_000)
    flags.DEFINE_integer("epochs", 2, "Epochs, of which the first is not timed.", lower_bound=2)
    app.run(main)
