"""Reruns the paper's Table 1: three objectives by three orders of n-grams, on IMDB.

The vectors train on no labels.
"""

from itertools import product
from pathlib import Path

from absl import flags

from dvcos_jax import DocVectorizer, compare
from dvcos_jax.data.benchmarks import imdb
from dvcos_jax.settings.estimators import VectorSettings
from experiments.shared import options, paper_runs
from experiments.shared.corpora import sample
from experiments.shared.paper_runs import best_settings


def model(solver: str, objective: str, order: int) -> DocVectorizer:
    """Makes the model of one cell, at the paper's settings or at those that tuning chose."""
    if solver == "paper":
        return DocVectorizer.from_preset("paper", objective=objective, max_ngram=order)
    return DocVectorizer(**best_settings(solver, objective), max_ngram=order)


def main(_: list[str]) -> None:
    given = flags.FLAGS
    variants = {
        f"{objective} {order}": model(given.solver, objective, order).set_params(
            **options.settings()
        )
        for order in given.order
        for objective in given.objective
    }
    corpus = sample(imdb(), given.documents)
    path = options.results(f"table1-{given.solver}")
    if given.solver != "paper":
        print(compare(variants, corpus, seeds=given.seeds, transductive=True, results=path))
        return
    for seed, variant in product(range(given.seeds), variants.values()):
        seeded = variant.set_params(random_state=seed)
        paper_runs.run(path, seeded, corpus, Path(given.checkpoints))


if __name__ == "__main__":
    options.define(seeds=1, documents=0)
    solvers = ["alternating", "sgd", "paper"]
    flags.DEFINE_enum("solver", solvers[0], solvers, "paper is sgd at Table 2's settings.")
    flags.DEFINE_multi_integer("order", [3, 2, 1], "The most words in an n-gram; repeat the flag.")
    options.define_checkpoints()
    options.define_settings(VectorSettings, but=["max_ngram"])
    options.run(main, documents=300, order=[1], objective=["cosine"])
