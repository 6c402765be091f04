"""Reruns the paper's Table 4, which joins the vectors with the bag, and the leak behind 97.42%.

THE LEAKED FIGURES ARE NOT RESULTS. The paper's two files listed the reviews in different orders,
both sorted by class. Each joined row then held two reviews with one label, so the join itself used
the test labels. Shuffling the vectors within each class does the same (Zhang and Arefyev 2022).
"""

from functools import partial
from itertools import product
from typing import Any

import numpy as np
from absl import flags
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from dvcos_jax import DocVectorizer
from dvcos_jax.data.benchmarks import imdb
from dvcos_jax.data.tables import Corpus
from dvcos_jax.settings.estimators import VectorSettings
from experiments.shared import options
from experiments.shared.baselines import nb_weighted_bags
from experiments.shared.corpora import all_texts, sample
from experiments.shared.paper_runs import best_settings
from experiments.shared.results import describe, once

_C = 0.1  # the regression's inverse penalty
_LENGTH = 10  # the mean length of a centred vector


def shuffled(groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns an order of the rows that shuffles each group within itself."""
    order = np.arange(len(groups))
    for group in np.unique(groups):
        order[groups == group] = rng.permutation(order[groups == group])
    return order


def measure(model: DocVectorizer, corpus: Corpus) -> dict[str, Any]:
    """Scores the bag, the vectors, their right join, and two joins with shuffled vectors."""
    assert corpus.test is not None
    train, test = corpus.train, corpus.test
    rng = np.random.default_rng(model.random_state)
    labels = np.array(train.labels + test.labels)
    cut = len(train.labels)  # The training rows come first.
    vectors = model.fit_transform(all_texts(corpus))[: len(labels)]
    vectors -= vectors[:cut].mean(axis=0)
    vectors *= _LENGTH / np.linalg.norm(vectors[:cut], axis=1).mean()
    bag = sparse.vstack(nb_weighted_bags(train, test.texts), format="csr")

    def accuracy(*parts: Any) -> float:
        rows = sparse.hstack(list(map(sparse.csr_array, parts)), format="csr")
        regression = LogisticRegression(C=_C, max_iter=1000).fit(rows[:cut], labels[:cut])
        return float(regression.score(rows[cut:], labels[cut:]))

    in_test = np.arange(len(labels)) >= cut
    class_and_split = 2 * np.unique(labels, return_inverse=True)[1] + in_test
    return {
        "settings": model.get_params(),
        "bag": accuracy(bag),
        "vectors": accuracy(vectors),
        "joined": accuracy(bag, vectors),
        "leak_shuffled_within_class": accuracy(bag, vectors[shuffled(class_and_split, rng)]),
        "shuffled_across_classes": accuracy(bag, vectors[shuffled(in_test, rng)]),
    }


def main(_: list[str]) -> None:
    path = options.results("table4")
    corpus = sample(imdb(), flags.FLAGS.documents)
    for seed, objective in product(range(flags.FLAGS.seeds), flags.FLAGS.objective):
        model = DocVectorizer(**best_settings("alternating", objective), random_state=seed)
        model.set_params(**options.settings())
        once(path, objective, seed, describe(corpus, model), partial(measure, model, corpus))


if __name__ == "__main__":
    options.define(seeds=1, documents=0)
    options.define_settings(VectorSettings)
    options.run(main, documents=400, objective=["cosine"])
