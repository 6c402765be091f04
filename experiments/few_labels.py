"""Measures the accuracy on IMDB at each number of labels.

The vectors train once, on all the texts and no labels.
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from dvcos_jax import DocVectorizer
from dvcos_jax.data.benchmarks import imdb
from dvcos_jax.data.tables import Corpus
from dvcos_jax.docvec.callback import classify
from dvcos_jax.settings.estimators import VectorSettings
from experiments.shared import options
from experiments.shared.corpora import all_texts
from experiments.shared.results import describe, once

SIZES = (10, 20, 50, 100, 200, 500, 1000, 2500, 10_000, 25_000)


def measure(model: DocVectorizer, corpus: Corpus, sizes: list[int], draws: int) -> dict[str, Any]:
    """Scores the vectors and TF-IDF on `draws` random samples of labels at each of the `sizes`.

    A sample has equally many texts of each class. TF-IDF's weights come from all the texts, as the
    vectors do.
    """
    assert corpus.test is not None
    labels, truth = np.array(corpus.train.labels), np.array(corpus.test.labels)
    texts = all_texts(corpus)
    vectors = model.fit_transform(texts)
    words = TfidfVectorizer(ngram_range=(1, 2), min_df=5, sublinear_tf=True).fit_transform(texts)
    test = slice(len(labels), len(labels) + len(truth))
    rng = np.random.default_rng(model.random_state)
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]

    def scores(size: int) -> tuple[float, float]:
        rows = np.concatenate([rng.permutation(m)[: size // len(members)] for m in members])
        ours = classify(vectors[rows], labels[rows], vectors[test], "auto")
        baseline = LogisticRegression(C=30, max_iter=1000).fit(words[rows], labels[rows])
        return float(np.mean(ours == truth)), float(baseline.score(words[test], truth))

    runs = []
    for size in sizes:
        repeats = draws if size < len(labels) else 1  # All the labels can be drawn in only one way.
        runs.append([scores(size) for _ in range(repeats)])
    return {
        "settings": model.get_params(),
        "labels": sizes,
        "vectors": [[ours for ours, _ in run] for run in runs],
        "tfidf": [[baseline for _, baseline in run] for run in runs],
    }


def main(_: list[str]) -> None:
    given = flags.FLAGS
    path = Path(given.results, "few_labels.json")
    corpus = options.sized(imdb())
    for seed in range(given.seeds):
        model = DocVectorizer(random_state=seed, **options.settings())
        identity = [*describe(corpus, model), given.labels, given.draws]
        work = partial(measure, model, corpus, given.labels, given.draws)
        once(path, str(model.objective), seed, identity, work)


if __name__ == "__main__":
    flags.DEFINE_multi_integer("labels", SIZES, "A number of labels; repeat the flag.")
    flags.DEFINE_integer("draws", 10, "Samples of labels at each size.", lower_bound=1)
    flags.DEFINE_integer("seeds", 1, "How many seeds for the vectors.", lower_bound=1)
    options.define_files()
    options.define_settings(VectorSettings)
    options.run(main, labels=[10, 100], draws=2)
