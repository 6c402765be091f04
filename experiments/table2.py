"""Reruns the grid search of the paper's Table 2, and the control of its section 4.2.

Both score IMDB's training reviews, split by film.
The defaults are the paper's grid of 280 runs. `--flagfile experiments/flags/table2.txt` is smaller.
"""

from itertools import product
from typing import Any

from absl import flags

from dvcos_jax import DocVectorizer, compare
from dvcos_jax.settings.estimators import VectorSettings
from experiments.shared import options
from experiments.shared.corpora import imdb_validation, sample

GRID: dict[str, list[Any]] = {
    "epochs": [10, 20, 40, 80, 120],
    "learning_rate": [0.25, 0.025, 0.0025, 0.001],
    "alpha": [4, 6, 8],
    "l2": [1, 0.1, 0.01],
}
_OWN_SETTING = {"dot": [], "l2r": ["l2"], "cosine": ["alpha"]}


def search(objective: str, grid: dict[str, list[Any]], dimensions: int) -> dict[str, DocVectorizer]:
    """Makes a model for each point of the grid that applies to `objective`, by name."""
    axes = {name: grid[name] for name in ("epochs", "learning_rate", *_OWN_SETTING[objective])}
    axes["annealing"] = [True, False]
    variants = {}
    for values in product(*axes.values()):
        settings = dict(zip(axes, values, strict=True))
        name = " ".join([objective, *(f"{name}={value:g}" for name, value in settings.items())])
        variants[name] = DocVectorizer.from_preset(
            "paper", objective=objective, dimensions=dimensions, **settings
        )
    return variants


def control() -> dict[str, DocVectorizer]:
    """Makes the paper's dot-product model, and two copies with the cosine put in its place."""

    def dot() -> DocVectorizer:
        return DocVectorizer.from_preset("paper", objective="dot")

    swapped = {f"cosine {a}": dot().set_params(objective="cosine", alpha=a) for a in (1, 6)}
    return {"dot": dot(), **swapped}


def main(_: list[str]) -> None:
    given = flags.FLAGS
    grid: dict[str, list[Any]] = {}
    for setting in GRID:
        parse = int if setting == "epochs" else float
        grid[setting] = [parse(text) for text in given[setting].value]
    variants = {
        name: model
        for objective in given.objective
        for name, model in search(objective, grid, given.dimensions).items()
        if given.annealing in (None, model.annealing)
    }
    corpus = sample(imdb_validation(), given.documents)
    for name, models in (("control", control()), ("table2", variants)):
        for model in models.values():
            model.set_params(**options.settings())
        path = options.results(name)
        print(compare(models, corpus, seeds=given.seeds, transductive=True, results=path))


if __name__ == "__main__":
    options.define(seeds=1, documents=0)
    flags.DEFINE_integer("dimensions", 500, "The length of a vector in the search.")
    for setting, values in GRID.items():
        flags.DEFINE_list(setting, list(map(str, values)), "Values to try, with commas between.")
    flags.DEFINE_bool("annealing", None, "Keeps only the runs with it, or those without.")
    options.define_settings(VectorSettings)
    options.run(
        main,
        documents=100,
        objective=["cosine"],
        dimensions=16,
        epochs=["2"],
        learning_rate=["0.001"],
        alpha=["6"],
    )
