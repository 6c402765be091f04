"""Reruns the paper's Table 3 and Figure 2: the geometry of `sgd`'s vectors on IMDB.

These are the trigram runs of `table1 --solver paper`, so the two scripts share their results.
"""

from itertools import product
from pathlib import Path

from absl import flags

from dvcos_jax import DocVectorizer
from dvcos_jax.data.benchmarks import imdb
from dvcos_jax.settings.estimators import VectorSettings
from experiments.shared import options, paper_runs
from experiments.shared.corpora import sample


def main(_: list[str]) -> None:
    given = flags.FLAGS
    corpus = sample(imdb(), given.documents)
    for seed, objective in product(range(given.seeds), given.objective):
        model = DocVectorizer.from_preset("paper", objective=objective, random_state=seed)
        model.set_params(**options.settings())
        paper_runs.run(options.results("table1-paper"), model, corpus, Path(given.checkpoints))


if __name__ == "__main__":
    options.define(seeds=1, documents=0)
    options.define_checkpoints()
    options.define_settings(VectorSettings)
    options.run(main, documents=100, objective=["cosine"], epochs=3)
