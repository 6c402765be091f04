"""Reruns the paper's Table 3 and Figure 2: the geometry of `sgd`'s vectors on IMDB."""

from collections import deque
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from absl import flags
from sklearn.decomposition import PCA

from dvcos_jax import DocVectorizer
from dvcos_jax.data.benchmarks import imdb
from dvcos_jax.data.records import Corpus
from dvcos_jax.docvec.vectors.epochs import Epoch
from dvcos_jax.settings.vectors import VectorSettings
from experiments.shared import options
from experiments.shared.corpora import all_texts, sample
from experiments.shared.recording import describe, once

_POINTS = 1000  # the reviews that Figure 2 shows


def measure(model: DocVectorizer, corpus: Corpus, points: int) -> dict[str, Any]:
    """Trains `model`, and measures its last epoch's vectors.

    The result also has the first two principal components of `points` random reviews.
    """
    assert corpus.test is not None
    last: deque[Epoch] = deque(maxlen=1)
    model.fit(all_texts(corpus), callback=last.append)
    epoch = last.pop()
    labels = corpus.train.labels + corpus.test.labels
    shown = np.random.default_rng(0).permutation(len(labels))[:points]
    plane = PCA(2, random_state=0).fit_transform(epoch.vectors[: len(labels)].astype(float))
    return {
        "settings": model.get_params(),
        "accuracy": epoch.accuracy(labels, slice(len(corpus.train.labels), None)),
        **epoch.statistics(labels),
        "points": plane[shown].round(3).tolist(),
        "labels": [labels[row] for row in shown],
    }


def main(_: list[str]) -> None:
    path = options.results("table3")
    corpus = sample(imdb(), flags.FLAGS.documents)
    for seed, objective in product(range(flags.FLAGS.seeds), flags.FLAGS.objective):
        model = DocVectorizer.from_preset("paper", objective=objective, random_state=seed)
        model.set_params(**options.settings())
        points = _POINTS if seed == 0 else 0  # The figure shows only the first seed.
        once(
            path, objective, seed, describe(corpus, model), partial(measure, model, corpus, points)
        )


if __name__ == "__main__":
    options.define(seeds=1, documents=0)
    options.define_settings(VectorSettings)
    options.run(main, documents=100, objective=["cosine"], epochs=3)
