"""Makes the tables of docs/results-service.md."""

from math import sqrt
from pathlib import Path

from dvcos_jax.cli.flags import as_flags
from experiments.reporting.cells import Rows, bold, number, runs_of, score

_CORPORA = {"newsgroups": "Six newsgroups", "sst5": "SST-5", "yelp": "Yelp", "hwu64": "HWU64"}


def abstaining(folder: Path) -> Rows:
    """Shows what a threshold from the validation set does on the test set."""
    yield ["Corpus", "Threshold", "Accuracy of all", "Of the covered", "Coverage", "The best's"]
    for name, title in (("clinc150", "CLINC150"), ("hwu64", "HWU64")):
        runs = runs_of(folder / "abstaining.json", name)
        keys = "accuracy", "covered_accuracy", "coverage", "best_coverage"
        yield [title, number(runs, "min_confidence", ".3f"), *(score(runs, key) for key in keys)]


def auditing(folder: Path) -> Rows:
    """Gives the share of the flipped labels that each method puts first."""
    yield ["Corpus", "Flipped", "`dvcos audit` finds", "cleanlab finds"]
    for name, title in _CORPORA.items():
        runs = runs_of(folder / "auditing.json", name)
        shares = (number(runs, key, ".1f", 100) for key in ("found", "cleanlab"))
        yield [title, number(runs, "flipped", ",.0f"), *shares]


def regression(folder: Path) -> Rows:
    """Sets the regressor's error beside the baselines'."""
    yield ["RMSE", "Always the mean", "Ridge", "Our classes' mean", "`DocRegressor`"]
    for name, title in (
        ("yelp", "Yelp's stars"),
        ("yelp-encoder", "The same, with a frozen MiniLM"),
        ("ratings", "The mean rating of five joined IMDB reviews"),
        ("sts", "STS, with each pair as one text"),
    ):
        runs = runs_of(folder / "regression.json", name)
        *others, ours = (number(runs, key, ".3f") for key in ("mean", "ridge", "classes", "rmse"))
        yield [title, *others, bold(ours)]


def refitting(folder: Path) -> Rows:
    """Scores and times a classifier of 100 labels on vectors that were trained before."""
    runs = runs_of(folder / "refitting.json", "imdb")
    yield ["IMDB, 100 labels", "Result"]
    yield ["Accuracy with `--vectors`", score(runs)]
    yield ["Accuracy of TF-IDF", score(runs, "tfidf")]
    for key, title in (
        ("first_seconds", "Seconds to train the vectors"),
        ("refit_seconds", "Seconds to refit, with `--no-validation`"),
        ("validated_seconds", "Seconds to refit, with five folds of validation too"),
    ):
        yield [title, number(runs, key, ".1f")]


def autotune(folder: Path) -> Rows:
    """Sets the tuned model beside its start and beside fastText's autotune."""
    header = ["Start", "Tuned", "Standard error", "fastText", "Seconds searched", "Winning flags"]
    yield ["Corpus", *header]
    for name, title in _CORPORA.items():
        if not (runs := runs_of(folder / "autotune.json", name)):
            continue
        (run,) = runs
        error = 100 * sqrt(run["accuracy"] * (1 - run["accuracy"]) / run["documents"])
        yield [
            title,
            score(runs, "start"),
            score(runs),
            f"{error:.1f}",
            number(runs, "fasttext", ".2f", 100),
            f"{run['search_seconds']:.0f} of {run['budget']}",
            f"`{as_flags(run['tuned'])}`" if run["tuned"] else "the defaults",
        ]


def shrinking(folder: Path) -> Rows:
    """Gives IMDB's accuracy at each size, for us and for fastText."""
    yield ["IMDB", "Our megabytes", "Our accuracy", "fastText's megabytes", "Its accuracy"]
    for name, title in (("whole", "Whole"), ("10", "In 10 MB"), ("1", "In 1 MB")):
        runs = runs_of(folder / "shrinking.json", name)
        ours, theirs = (number(runs, key, ".2f") for key in ("megabytes", "fasttext_megabytes"))
        yield [title, ours, score(runs), theirs, score(runs, "fasttext")]


TABLES = (abstaining, auditing, regression, refitting, autotune, shrinking)
