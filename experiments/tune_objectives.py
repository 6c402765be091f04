"""Gives each objective the same search, on IMDB's training reviews split by film, for Table 1."""

from absl import flags

from dvcos_jax import DocVectorizer, compare
from dvcos_jax.settings.vectors import VectorSettings
from experiments.shared import options
from experiments.shared.corpora import sample
from experiments.shared.objective_grids import DOCUMENTS, GRIDS, candidates
from experiments.shared.splits import imdb_validation


def main(_: list[str]) -> None:
    given = flags.FLAGS
    variants = {
        name: DocVectorizer(**settings | options.settings())
        for objective in given.objective
        for name, settings in candidates(given.solver, objective).items()
    }
    corpus = sample(imdb_validation(), given.documents)
    path = options.results(f"tuning-{given.solver}")
    print(compare(variants, corpus, seeds=given.seeds, transductive=True, results=path))


if __name__ == "__main__":
    options.define(seeds=1, documents=DOCUMENTS)
    flags.DEFINE_enum("solver", "alternating", list(GRIDS), "The solver.")
    options.define_settings(VectorSettings)
    options.run(main, documents=200, objective=["cosine"])
