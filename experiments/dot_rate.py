"""Asks whether the dot product can train at the rate of 0.25 that the paper's Table 2 prints.

`table1 --solver paper` has the run at that rate. These runs each change one thing in it.
"""

from itertools import product
from pathlib import Path
from unittest.mock import patch

from absl import flags

from dvcos_jax import DocVectorizer
from dvcos_jax.data.benchmarks import imdb
from dvcos_jax.docvec.backends import cpu_sgd
from dvcos_jax.settings.estimators import VectorSettings
from experiments.shared import options, paper_runs
from experiments.shared.corpora import sample

_LOWER_RATE = 0.025  # in the program of Li et al. (2016), whose score the paper's column repeats
RUNS = ("lower-rate", "whole-documents")


def main(_: list[str]) -> None:
    given = flags.FLAGS
    corpus = sample(imdb(), given.documents)
    for order, name in product(given.order, given.run):
        model = DocVectorizer.from_preset("paper", objective="dot", max_ngram=order)
        if name == "lower-rate":
            model.set_params(learning_rate=_LOWER_RATE)
        model.set_params(**options.settings())
        # With one shard, all of a document's pairs follow one another, as in the authors' program.
        shards = 1 if name == "whole-documents" else cpu_sgd.MOST_SHARDS
        with patch.object(cpu_sgd, "MOST_SHARDS", shards):
            paper_runs.run(
                options.results("dot_rate"), model, corpus, Path(given.checkpoints), name
            )


if __name__ == "__main__":
    options.define_files(documents=0)
    flags.DEFINE_multi_enum("run", RUNS, RUNS, "What to change; repeat the flag.")
    flags.DEFINE_multi_integer("order", [1, 3], "The most words in an n-gram; repeat the flag.")
    options.define_checkpoints()
    options.define_settings(VectorSettings, but=["max_ngram", "objective"])
    options.run(main, documents=100, order=[1], run=["lower-rate"], epochs=3)
