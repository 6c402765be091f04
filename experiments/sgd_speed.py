"""Counts the pairs that `sgd` trains on in a second, at the paper's settings.

Use an idle machine.
"""

from absl import flags

from dvcos_jax import DocVectorizer
from dvcos_jax.data.benchmarks import imdb
from dvcos_jax.settings.vectors import VectorSettings
from experiments.shared import options
from experiments.shared.corpora import all_texts, sample
from experiments.shared.measuring import sgd_speed
from experiments.shared.recording import record


def main(_: list[str]) -> None:
    given = flags.FLAGS
    texts = all_texts(sample(imdb(), given.documents))
    path = options.results("sgd_speed")
    for seed in range(given.seeds):
        for objective in given.objective:
            settings = {"objective": objective, "epochs": given.epochs, "random_state": seed}
            model = DocVectorizer.from_preset("paper", **settings | options.settings())
            record(path, f"{objective}/{seed}", sgd_speed(model, texts))


if __name__ == "__main__":
    options.define(seeds=1, documents=10_000)
    flags.DEFINE_integer("epochs", 2, "Epochs, of which the first is not timed.", lower_bound=2)
    options.define_settings(VectorSettings)
    options.run(main, documents=200, objective=["cosine"])
