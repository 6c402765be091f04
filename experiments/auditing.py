"""Flips 8% of a training set's labels, and counts how many an audit puts in its first 8% of rows.

cleanlab gets the probabilities of a logistic regression on TF-IDF, from five folds.
"""

from functools import partial
from itertools import product
from typing import Any

import numpy as np
from absl import flags
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from dvcos_jax import DocClassifier
from dvcos_jax.data.tables import Labelled
from dvcos_jax.settings.estimators import ClassifierSettings
from experiments.shared import options
from experiments.shared.corpora import VARIED
from experiments.shared.results import describe, once

SHARE = 0.08
_CS = (3, 30)
_RANKINGS = ("self_confidence", "normalized_margin")


def flipped(labels: list[str], seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Numbers the labels, and moves some to any other class. It returns those rows too."""
    rng = np.random.default_rng(seed)
    classes, numbers = np.unique(labels, return_inverse=True)
    rows = rng.permutation(len(labels))[: round(SHARE * len(labels))]
    numbers[rows] = (numbers[rows] + rng.integers(1, len(classes), len(rows))) % len(classes)
    return numbers, rows


def measure(model: DocClassifier, train: Labelled, seed: int) -> dict[str, Any]:
    from cleanlab.rank import get_label_quality_scores

    labels, wrong = flipped(train.labels, seed)

    def found(ranking: Any) -> float:
        return float(np.isin(ranking[: len(wrong)], wrong).mean())

    features = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True).fit_transform(
        train.texts
    )
    folds = StratifiedKFold(5, shuffle=True, random_state=seed)
    theirs = []
    for C in _CS:
        peer = LogisticRegression(C=C, max_iter=300)
        chances = cross_val_predict(peer, features, labels, cv=folds, method="predict_proba")
        for method in _RANKINGS:
            theirs.append(
                found(np.argsort(get_label_quality_scores(labels, chances, method=method)))
            )
    ours = found([suspect.row for suspect in model.audit(train.texts, labels)])
    # cleanlab is credited with its best variant, as judged by the flips themselves.
    return {"found": ours, "cleanlab": max(theirs), "flipped": len(wrong)}


def main(_: list[str]) -> None:
    for name, seed in product(flags.FLAGS.corpus, range(flags.FLAGS.seeds)):
        corpus = options.sized(VARIED[name]())
        model = DocClassifier(random_state=seed, **options.settings())
        work = partial(measure, model, corpus.train, seed)
        once(options.results("auditing"), name, seed, describe(corpus, model), work)


if __name__ == "__main__":
    flags.DEFINE_multi_enum("corpus", list(VARIED), list(VARIED), "A corpus; repeat the flag.")
    flags.DEFINE_integer("seeds", 1, "How many seeds.", lower_bound=1)
    options.define_files()
    options.define_settings(ClassifierSettings)
    options.run(main, corpus=["newsgroups"])
