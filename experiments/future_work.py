"""Runs the corpora that the paper leaves to future work, with its protocol and our defaults.

Their baselines come from `experiments.small_corpora`, except that of STS.
"""

from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags
from sklearn.base import TransformerMixin
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics.pairwise import paired_cosine_distances

from dvcos_jax import DocVectorizer, compare
from dvcos_jax.data import course
from experiments.shared import options
from experiments.shared.corpora import SMALL
from experiments.shared.recording import record, recorded

CORPORA = ("polarity", "athr", "xgraph", "bbcrypt", "sst5", "sts")


def relatedness(model: TransformerMixin, train: list[Any], test: list[Any], scores: Any) -> float:
    """Returns Pearson's r between the cosines of the test pairs and their `scores`.

    The model is fitted to the texts of all the pairs, and to no score.
    """
    model.fit(sorted({text for pair in train + test for text in pair}))
    first, second = (model.transform(side) for side in zip(*test, strict=True))
    return float(np.corrcoef(-paired_cosine_distances(first, second), scores)[0, 1])


def run_sts(variants: dict[str, DocVectorizer], seeds: int, path: Path) -> None:
    """Scores TF-IDF and each variant on STS's dev pairs, skipping the runs that `path` holds."""
    train, dev, _ = course.sts()
    assert dev is not None
    models = {"tfidf/0": TfidfVectorizer(sublinear_tf=True)} | {
        f"{name}/{seed}": DocVectorizer(**model.get_params() | {"random_state": seed})
        for seed in range(seeds)
        for name, model in variants.items()
    }
    for name, model in models.items():
        if name not in recorded(path):
            pearson = relatedness(model, train.texts, dev.texts, dev.labels)
            settings = model.get_params() if isinstance(model, DocVectorizer) else repr(model)
            result = {"settings": settings, "pearson": pearson, "documents": len(dev.texts)}
            record(path, name, result)


def main(_: list[str]) -> None:
    given = flags.FLAGS
    variants = {
        f"{solver} {objective}": DocVectorizer(solver=solver, objective=objective)
        for solver in given.solver
        for objective in given.objective
    }
    for name in given.corpus:
        path = options.results(f"future-{name}")
        if name == "sts":
            run_sts(variants, given.seeds, path)
        else:
            corpus = SMALL[name]()
            print(compare(variants, corpus, seeds=given.seeds, transductive=True, results=path))


if __name__ == "__main__":
    options.define(seeds=3)
    flags.DEFINE_multi_enum("corpus", CORPORA, CORPORA, "A corpus; repeat the flag.")
    solvers = ["alternating", "sgd"]
    flags.DEFINE_multi_enum("solver", solvers, solvers, "A solver; repeat the flag.")
    app.run(main)
