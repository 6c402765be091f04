"""Compares the default classifier with tuned TF-IDF and NB-SVM, on nine smaller corpora."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from dvcos_jax import DocClassifier, DvcosWarning
from dvcos_jax.data.tables import Corpus, Labelled
from dvcos_jax.evaluation import protocols
from dvcos_jax.settings.estimators import ClassifierSettings
from experiments.shared import baselines, options
from experiments.shared.corpora import SMALL
from experiments.shared.results import record


def ours(corpus: Corpus, seed: int) -> dict[str, Any]:
    """Scores the default classifier on the corpus's test set, or else on its folds."""
    model = DocClassifier(random_state=seed, **options.settings())
    if corpus.test is None:
        return protocols.cross_validate(model, corpus, transductive=False)
    return protocols.score(protocols.fit_corpus(model, corpus, transductive=False), corpus.test)


def baseline(name: str, corpus: Corpus) -> dict[str, Any]:
    """Tunes and scores one baseline.

    On a corpus with folds it is tuned once, on the first fold's training texts.
    """
    splits = _splits(corpus)
    first_train, _ = splits[0]
    settings = baselines.tune(name, first_train)
    by_split = [
        baselines.predict(name, settings, train, test.texts) == np.array(test.labels)
        for train, test in splits
    ]
    right = np.concatenate(by_split)
    return {"accuracy": right.mean(), "documents": len(right), "settings": settings}


def _splits(corpus: Corpus) -> list[tuple[Labelled, Labelled]]:
    """Lists the corpus's pairs of training and test texts: its own split, or one for each fold."""
    if corpus.test is not None:
        return [(corpus.train, corpus.test)]
    folds, take = np.array(corpus.folds), corpus.train.take
    return [
        (take(np.flatnonzero(folds != fold)), take(np.flatnonzero(folds == fold)))
        for fold in np.unique(folds)
    ]


def main(_: list[str]) -> None:
    given = flags.FLAGS
    path = Path(given.results)
    warnings.simplefilter("ignore", DvcosWarning)
    for name in given.corpus:
        corpus = SMALL[name]()
        for method in given.method:
            if method == "ours":
                for seed in given.seed:
                    record(path, f"{name}/ours/{seed}", ours(corpus, seed))
            else:
                record(path, f"{name}/{method}/0", baseline(method, corpus))


if __name__ == "__main__":
    methods = ["ours", *baselines.BASELINES]
    flags.DEFINE_multi_enum("corpus", list(SMALL), list(SMALL), "A corpus; repeat the flag.")
    flags.DEFINE_multi_enum("method", methods, methods, "A method; repeat the flag.")
    flags.DEFINE_multi_integer("seed", [0], "A seed of ours; repeat the flag.")
    options.define_files(file="small_corpora.json")
    options.define_settings(ClassifierSettings)
    options.run(main, corpus=["athr"], method=["ours"])
