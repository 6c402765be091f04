"""Gives each objective the same search, on IMDB's training reviews split by film, for Table 1."""

from functools import partial

from absl import flags

from dvcos_jax import DocVectorizer, compare
from dvcos_jax.data.tables import Corpus
from dvcos_jax.settings.estimators import VectorSettings
from experiments.shared import options
from experiments.shared.corpora import imdb_validation, sample
from experiments.shared.paper_runs import DOCUMENTS, SEARCHES, Point, candidate, climb


def accuracy(corpus: Corpus, objective: str, point: Point) -> float:
    """Makes and records one candidate's runs. One that diverges scores zero."""
    given = flags.FLAGS
    name, settings = candidate(given.solver, objective, point)
    variants = {name: DocVectorizer(**settings | options.settings())}
    path = options.results(f"tuning-{given.solver}")
    found = compare(variants, corpus, seeds=given.seeds, transductive=True, results=path)
    return found.rows[0]["mean"] or 0.0


def main(_: list[str]) -> None:
    given = flags.FLAGS
    corpus = sample(imdb_validation(), given.documents)
    for objective in given.objective:
        ladders, start = SEARCHES[given.solver][objective]
        best = climb(list(ladders.values()), start, partial(accuracy, corpus, objective))
        print(f"The best is {candidate(given.solver, objective, best)[0]}")


if __name__ == "__main__":
    options.define(seeds=1, documents=DOCUMENTS)
    flags.DEFINE_enum("solver", "alternating", list(SEARCHES), "The solver.")
    options.define_settings(VectorSettings)
    options.run(main, documents=200, objective=["cosine"])
