"""Runs the corpora that the paper leaves to future work, with its protocol and our defaults.

Their baselines come from `experiments.small_corpora`, except that of STS.
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from sklearn.base import TransformerMixin
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics.pairwise import paired_cosine_distances

from dvcos_jax import DocVectorizer, compare
from dvcos_jax.multitask import benchmarks
from dvcos_jax.runtime.run_record import digest
from dvcos_jax.settings.estimators import VectorSettings
from experiments.shared import options
from experiments.shared.corpora import SMALL
from experiments.shared.results import once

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
    train, dev, _ = benchmarks.sts()
    assert dev is not None
    data = digest([train, dev])

    def score(model: Any, settings: Any) -> dict[str, Any]:
        pearson = relatedness(model, train.texts, dev.texts, dev.labels)
        return {"settings": settings, "pearson": pearson, "documents": len(dev.texts)}

    tfidf = TfidfVectorizer(sublinear_tf=True)
    once(path, "tfidf", 0, data, partial(score, tfidf, repr(tfidf)))
    for seed in range(seeds):
        for name, model in variants.items():
            seeded = DocVectorizer(**model.get_params() | {"random_state": seed})
            once(
                path,
                name,
                seed,
                [data, model.get_params()],
                partial(score, seeded, seeded.get_params()),
            )


def main(_: list[str]) -> None:
    given = flags.FLAGS
    variants = {
        f"{solver} {objective}": DocVectorizer(
            solver=solver, objective=objective, **options.settings()
        )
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
    options.define_settings(VectorSettings)
    options.run(main, corpus=["athr"], solver=["alternating"], seeds=1, objective=["cosine"])
