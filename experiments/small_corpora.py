"""The default classifier beside tuned TF-IDF and NB-SVM, on nine smaller corpora."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

from dvcos_jax import DocClassifier, DvcosWarning
from dvcos_jax.data.records import Corpus, Labelled
from dvcos_jax.evaluation import protocols
from experiments.shared import baselines
from experiments.shared.corpora import SMALL
from experiments.shared.recording import RESULTS, record


def ours(corpus: Corpus, seed: int) -> dict[str, Any]:
    model = DocClassifier(random_state=seed)
    if corpus.test is None:
        return protocols.cross_validate(model, corpus, transductive=False)
    return protocols.score(protocols.fit_corpus(model, corpus, transductive=False), corpus.test)


def baseline(name: str, corpus: Corpus) -> dict[str, Any]:
    """With folds, it is tuned once, on the first fold's training texts."""
    splits = _splits(corpus)
    settings = baselines.tune(name, splits[0][0])
    right = np.concatenate(
        [baselines.predict(name, settings, a, b.texts) == np.array(b.labels) for a, b in splits]
    )
    return {"accuracy": right.mean(), "documents": len(right), "settings": settings}


def _splits(corpus: Corpus) -> list[tuple[Labelled, Labelled]]:
    if corpus.test is not None:
        return [(corpus.train, corpus.test)]
    folds, take = np.array(corpus.folds), corpus.train.take
    return [
        (take(np.flatnonzero(folds != fold)), take(np.flatnonzero(folds == fold)))
        for fold in np.unique(folds)
    ]


def main(_: list[str]) -> None:
    options = flags.FLAGS
    warnings.simplefilter("ignore", DvcosWarning)
    for name in options.corpus:
        corpus = SMALL[name]()
        for method in options.method:
            for seed in options.seed if method == "ours" else [0]:
                result = ours(corpus, seed) if method == "ours" else baseline(method, corpus)
                record(Path(options.results), f"{name}/{method}/{seed}", result)


if __name__ == "__main__":
    methods = ["ours", *baselines.BASELINES]
    flags.DEFINE_multi_enum("corpus", list(SMALL), list(SMALL), "A corpus; repeat the flag.")
    flags.DEFINE_multi_enum("method", methods, methods, "A method; repeat the flag.")
    flags.DEFINE_multi_integer("seed", [0], "A seed of ours; repeat the flag.")
    flags.DEFINE_string("results", str(RESULTS / "small_corpora.json"), "The file for the results.")
    app.run(main)
