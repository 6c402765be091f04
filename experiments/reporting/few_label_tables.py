"""Makes the classifier's tables on few labels, with and without an encoder."""

from collections.abc import Iterator
from itertools import islice, product
from math import sqrt
from pathlib import Path
from statistics import mean

from dvcos_jax.runtime.run_record import read_results
from experiments.reporting import published
from experiments.reporting.cells import (
    Rows,
    Run,
    bold,
    number,
    runs_of,
    score,
)
from experiments.reporting.classifier_tables import SMALL_CORPORA, mean_by_source

_SMALL, _LARGE = "all-MiniLM-L6-v2", "all-mpnet-base-v2"
_MULTILINGUAL = "paraphrase-multilingual-MiniLM-L12-v2"
INTENTS = {"hwu64": "HWU64", "clinc150": "CLINC150"}
_FROZEN_CORPORA = INTENTS | SMALL_CORPORA | {"polarity": "Polarity"}
_RECIPES = {
    f"plain {_SMALL}": "A logistic regression on frozen MiniLM",
    f"setfit {_SMALL}": "SetFit, with MiniLM, at its best trial",
    f"frozen {_SMALL}": "Ours on frozen MiniLM, with n-grams and class names",
    f"tuned {_SMALL}": "**`--preset few-shot`**",
    f"tuned {_LARGE}": "`--preset few-shot`, with MPNet",
}
_LABELLING, _ENCODERS = "labelling-test.json", {"frozen": "MiniLM", "none": "None"}
_MEASURES = {
    "clean": "Accuracy",
    "typos": "Accuracy with typos",
    "similar": "The nearest text has the label",
    "auroc": "AUROC, out of scope",
}
_FROZEN_HEADER = ["Labels", "No encoder", "Regression", "Both", "Lead", "Standard error"]


def _few_shot_runs(folder: Path, name: str) -> list[Run]:
    """Finds the runs of that name. For SetFit, those of the trial that is best on `valid`."""
    if name.startswith("setfit"):
        trials = _setfit_trials(folder, name).values()
        return max(trials, key=lambda runs: _mean(runs, "valid"), default=[])
    return runs_of(folder / "few_shot-test.json", name)


def _setfit_trials(folder: Path, name: str) -> dict[str, list[Run]]:
    path = folder / "few_shot-test.json"
    trials = (run["trial"] for key, run in read_results(path).items() if key.startswith(name))
    return {trial: runs_of(path, f"{name} {trial}") for trial in trials}


def setfit_trials(folder: Path) -> Rows:
    yield ["SetFit on", "Iterations", "Rate", "Its head's `C`", "Validation, %", "Test, %"]
    for name, corpus in INTENTS.items():
        for trial, runs in _setfit_trials(folder, f"setfit {_SMALL} {name} train_10").items():
            yield [
                corpus,
                *trial.split(","),
                f"{runs[0]['C']:g}",
                score(runs, "valid"),
                score(runs),
            ]


def few_shot_headlines(folder: Path) -> Rows:
    """Repeats the main figures of `ten_a_class`, for the README."""
    yield ["Ten texts a class", *(f"{title}, %" for title in INTENTS.values())]
    without = (_few_shot_runs(folder, f"letters {name} train_10") for name in INTENTS)
    yield ["No encoder", *(number(runs, "clean", ".1f", 100) for runs in without)]
    for recipe, title in _RECIPES.items():
        by_corpus = (_few_shot_runs(folder, f"{recipe} {name} train_10") for name in INTENTS)
        yield [title, *(number(runs, "accuracy", ".1f", 100) for runs in by_corpus)]


def ten_a_class(folder: Path) -> Rows:
    titles = "Accuracy, %", "In int8, %", "Calibration error", "AUROC", "Seconds"
    yield ["Corpus", "Method", "Seeds", *titles]
    for name, corpus in INTENTS.items():
        for recipe, title in _RECIPES.items():
            runs = _few_shot_runs(folder, f"{recipe} {name} train_10")
            figures = [("calibration_error", ".3f"), ("auroc", ".3f"), ("seconds", ".0f")]
            cells = [number(runs, key, spec) if runs else "" for key, spec in figures]
            shrunk = number(runs, "int8_accuracy", ".2f", 100) if runs else ""
            yield [corpus, title, str(len(runs)), score(runs), shrunk, *cells]
        yield [corpus, "CPFT, published; not run here", "", f"{published.CPFT[name]}", *[""] * 4]


def frozen_encoder(folder: Path) -> Rows:
    yield ["Corpus", *_FROZEN_HEADER]
    for size in ("300", "all"):
        leads = {}
        for name, corpus in _FROZEN_CORPORA.items():
            if runs := _few_shot_runs(folder, f"frozen {_SMALL} {name} {size}"):
                leads[name] = _lead(runs)
                yield [corpus, *_frozen_cells(runs)]
        if leads:
            yield [
                "Mean lead, with the newsgroups counted once",
                size,
                "",
                "",
                "",
                bold(f"{mean_by_source(leads):+.1f}"),
                "",
            ]


def thai(folder: Path) -> Rows:
    yield _FROZEN_HEADER
    for size in ("300", "all"):
        if runs := _few_shot_runs(folder, f"frozen {_MULTILINGUAL} wisesight {size}"):
            yield _frozen_cells(runs)


def letters(folder: Path) -> Rows:
    yield ["Corpus", "Texts", "Measure, %", "Ours", "Character TF-IDF"]
    for name, corpus in INTENTS.items():
        for train, texts in (("train_10", "Ten a class"), ("train", "All")):
            runs = _few_shot_runs(folder, f"letters {name} {train}")
            for key, title in _MEASURES.items():
                if runs and key in runs[0]:
                    pair = (number(runs, own, ".1f", 100) for own in (key, f"peer_{key}"))
                    yield [corpus, texts, title, *pair]


def labelling_curves(folder: Path, name: str, shape: str, picks: str) -> list[list[Run]]:
    """Returns, for each number of labels, the seeds' figures."""
    runs = runs_of(folder / _LABELLING, f"rounds {name} {shape} {picks}")
    return list(map(list, zip(*(run["curve"] for run in runs), strict=True)))


def _labelling_runs(folder: Path) -> Iterator[tuple[str, list[list[Run]]]]:
    """Yields each row's title, and its runs on each corpus. The first three are the headlines."""
    for shape, told in (("balanced", ""), ("skewed", ", in a skewed pool")):
        picked, drawn = (
            [labelling_curves(folder, name, shape, picks) or [[]] for name in INTENTS]
            for picks in ("select", "random")
        )
        yield f"The names alone{told}", [curve[0] for curve in picked]
        yield f"500 random labels{told}", [curve[-1] for curve in drawn]
        yield f"500 labels by `select`{told}", [curve[-1] for curve in picked]
    for kind, told in (("frozen", ""), ("tuned", ", by `--preset few-shot`")):
        runs = [runs_of(folder / _LABELLING, f"ten {name} {kind}") for name in INTENTS]
        yield f"Ten texts a class{told}", runs


def labelling_headlines(folder: Path) -> Rows:
    """Repeats the main figures of `labelling`, for the README."""
    yield ["Beside the unlabelled texts", *(f"{title}, %" for title in INTENTS.values())]
    for title, by_corpus in islice(_labelling_runs(folder), 3):
        yield [title, *(number(runs, "accuracy", ".1f", 100) for runs in by_corpus)]


def labelling(folder: Path) -> Rows:
    yield [
        "Given, beside the pool",
        *(f"{title}, %" for title in INTENTS.values()),
        "Calibration errors",
    ]
    for title, by_corpus in _labelling_runs(folder):
        errors = [number(runs, "calibration_error", ".2f") for runs in by_corpus]
        yield [title, *map(score, by_corpus), "" if "skewed" in title else " and ".join(errors)]


def pool_gains(folder: Path) -> Rows:
    yield ["Corpus", "Pool", "MiniLM, %", "With the pool", "No encoder, %", "With the pool"]
    for name, corpus in (INTENTS | {"sst2": "SST-2", "polarity": "Polarity"}).items():
        for shape, title in {
            "balanced": "Whole",
            "skewed": "Skewed",
            "strays": "With strays",
        }.items():
            pair = [runs_of(folder / _LABELLING, f"pool {name} {shape} {x}") for x in _ENCODERS]
            if any(pair):
                keys = product(pair, ("alone", "accuracy"))
                yield [corpus, title, *(number(runs, key, ".1f", 100) for runs, key in keys)]


def category_columns(folder: Path) -> Rows:
    yield ["Corpus", "Encoder", "No column, %", "With noise", "With a hint"]
    for (name, corpus), (kind, encoder) in product(INTENTS.items(), _ENCODERS.items()):
        if runs := runs_of(folder / _LABELLING, f"columns {name} {kind}"):
            yield [
                corpus,
                encoder,
                *(number(runs, x, ".1f", 100) for x in ("none", "noise", "hint")),
            ]


def labelling_times(folder: Path) -> Rows:
    yield ["Pool", "From the names, s", "`select`, s", "With 100 labels, s", "Most memory, GB"]
    for size in (10_000, 30_000, 100_000):
        for run in runs_of(folder / _LABELLING, f"scale clinc150 {size}"):
            steps = [run[step] for step in ("names", "select", "train")]
            memory = max(step["gigabytes"] for step in steps)
            yield [f"{size:,}", *(f"{step['seconds']:.0f}" for step in steps), f"{memory:.1f}"]


def _mean(runs: list[Run], key: str) -> float:
    return 100 * mean(run[key] for run in runs)


def _lead(runs: list[Run]) -> float:
    """Returns the lead in points over the better of the classifier alone and the regression."""
    return _mean(runs, "accuracy") - max(_mean(runs, "default"), _mean(runs, "regression"))


def _frozen_cells(runs: list[Run]) -> list[str]:
    accuracy = _mean(runs, "accuracy")
    error = sqrt(accuracy * (100 - accuracy) / runs[0]["documents"])
    scores = (f"{_mean(runs, key):.1f}" for key in ("default", "regression", "accuracy"))
    return [f"{runs[0]['labels']:,}", *scores, f"{_lead(runs):+.1f}", f"{error:.1f}"]


TABLES = (
    *(few_shot_headlines, ten_a_class, setfit_trials, frozen_encoder, thai, letters),
    *(labelling_headlines, labelling, pool_gains, category_columns, labelling_times),
)
