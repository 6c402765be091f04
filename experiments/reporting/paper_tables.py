"""Sets our runs beside the tables of the paper on document vectors."""

from collections.abc import Iterable
from pathlib import Path
from statistics import mean
from typing import Any

from dvcos_jax import DocVectorizer
from dvcos_jax.runtime.run_record import read_results
from experiments.reporting import published
from experiments.reporting.cells import NOT_RUN, Rows, Run, finished, runs_of, score, titled
from experiments.shared.options import OBJECTIVES
from experiments.shared.paper_runs import has_ended
from experiments.shared.results import by_size, finished_runs

NAMES = {"dot": "Dot", "l2r": "L2R", "cosine": "Cosine"}
SOLVERS = ("alternating", "sgd")
_ORDERS = {1: "1", 2: "1 and 2", 3: "1 to 3"}
CORPORA = {
    "polarity": "Polarity",
    "athr": "AthR",
    "xgraph": "XGraph",
    "bbcrypt": "BbCrypt",
    "sst5": "SST-5",
}


def _lead(path: Path, variant: str, key: str = "accuracy") -> float | None:
    """Finds the cosine's score less the dot product's, in points, if both have run.

    `variant` is the name of the runs, with `{}` in the objective's place.
    """
    dot = finished(runs_of(path, variant.format("dot")), key)
    cosine = finished(runs_of(path, variant.format("cosine")), key)
    return 100 * (mean(cosine) - mean(dot)) if dot and cosine else None


def _signed(lead: float | None) -> str:
    return "" if lead is None else f"{lead:+.2f}"


def _scores_and_lead(path: Path, variant: str, key: str) -> list[str]:
    """Writes each objective's score, and then the cosine's lead over the dot product."""
    scores = [score(runs_of(path, variant.format(objective)), key) for objective in OBJECTIVES]
    return [*scores, _signed(_lead(path, variant, key))]


def _files(folder: Path, name: str) -> dict[str, Path]:
    """Finds each sample's file. With none, it names the full size, which shows as not run."""
    return by_size(folder, name) or {"all of IMDB": folder / f"{name}.json"}


def _two_decimals(values: Iterable[float]) -> list[str]:
    return [f"{value:.2f}" for value in values]


def _ranked(path: Path, objective: str) -> list[list[Run]]:
    """Lists the runs of each variant of one objective, from the best variant to the worst."""
    rows = [row for row in finished_runs(path).rows if row["variant"].split()[0] == objective]
    rows.sort(key=lambda row: -(row["mean"] or 0))
    return [runs_of(path, row["variant"]) for row in rows]


def _started(folder: Path, name: str, order: int) -> list[Run]:
    """Finds the runs on all of IMDB of an objective, or of a variant that `dot_rate` names."""
    file = "table1-paper" if name in OBJECTIVES else "dot_rate"
    return runs_of(folder / f"{file}.json", f"{name} {order}")


def paper_run(folder: Path, name: str, order: int) -> list[Run]:
    """Finds those of the runs at Table 2's settings that finished or diverged."""
    return [run for run in _started(folder, name, order) if has_ended(run)]


def as_far_as_it_ran(folder: Path, name: str, order: int) -> str:
    """Writes a run's last accuracy, and says so if the run has not ended."""
    started = _started(folder, name, order)
    if paper_run(folder, name, order) or not started:
        return score(paper_run(folder, name, order), "trained_accuracy")
    epoch, scores = list(started[0]["curve"].items())[-1]
    epochs = started[0]["settings"]["epochs"]
    return f"{score([scores], 'trained_accuracy')} after {epoch} of {epochs} epochs"


def table1(folder: Path) -> Rows:
    """Compares the objectives at each order of n-grams, for the paper and for each solver."""
    yield ["Vectors", "N-grams", *NAMES.values(), "Cosine less dot"]
    rows = [
        [_ORDERS[order], *_two_decimals((dot, l2r, cosine)), _signed(cosine - dot)]
        for order, (dot, l2r, cosine) in published.TABLE_1.items()
    ]
    yield from titled("The paper", rows)
    rows = [
        [words, *(as_far_as_it_ran(folder, objective, order) for objective in OBJECTIVES), ""]
        for order, words in _ORDERS.items()
    ]
    yield from titled("`sgd` at Table 2's settings, all of IMDB, as trained", rows)
    lines = [(order, words, "accuracy") for order, words in _ORDERS.items()]
    lines.append((3, "1 to 3, as trained", "trained_accuracy"))
    for solver in SOLVERS:
        title = f"`{solver}`"
        files = by_size(folder, f"table1-{solver}")
        if not files:
            yield [title, "", NOT_RUN, NOT_RUN, NOT_RUN, ""]
        for size, path in files.items():
            rows = [
                [words, *_scores_and_lead(path, "{} " + str(order), key)]
                for order, words, key in lines
                if any(runs_of(path, f"{objective} {order}") for objective in OBJECTIVES)
            ]
            yield from titled(f"{title}, {size}", rows)


def dot_rate(folder: Path) -> Rows:
    """Shows what the dot product does at the printed rate, and at a tenth of it."""
    yield ["The dot product", "N-grams", "Accuracy", "Mean length", "Highest loss", "The paper"]
    for name, title in (
        ("dot", "At 0.25, as printed"),
        ("whole-documents", "At 0.25, in the authors' order"),
        ("lower-rate", "At 0.025"),
    ):
        for order in _ORDERS:
            if runs := paper_run(folder, name, order):
                curve = runs if "error" in runs[0] else runs[0]["curve"].values()
                worst = max(curve, key=lambda scores: scores.get("loss", 0))
                cells = score(runs, "trained_accuracy"), score(runs, "norm", 1)
                theirs = f"{published.TABLE_1[order][0]:.2f}"
                yield [title, _ORDERS[order], *cells, score([worst], "loss", 1), theirs]


def tuning(folder: Path) -> Rows:
    """Shows the best and the worst candidate of each objective."""
    yield ["Solver", "The best candidate", "Validation accuracy", "Candidates", "The worst"]
    for solver in SOLVERS:
        for size, path in by_size(folder, f"tuning-{solver}").items():
            for objective in OBJECTIVES:
                if ranked := _ranked(path, objective):
                    best, worst = ranked[0], ranked[-1]
                    cells = score(best), str(len(ranked)), score(worst)
                    yield [f"`{solver}`, {size}", f"`{best[0]['variant']}`", *cells]


def table2(folder: Path) -> Rows:
    """Sets the winners of our grid search beside the paper's."""
    yield ["Search", "Objective", "Epochs", "Rate", "Annealing", "Alpha or lambda", "Accuracy"]
    presets = [DocVectorizer.from_preset("paper", objective=objective) for objective in OBJECTIVES]
    yield from titled("The paper", [[*_searched(model.get_params()), ""] for model in presets])
    files = by_size(folder, "table2")
    if not files:
        yield ["Ours", "", "", "", "", "", NOT_RUN]
    for size, path in files.items():
        winners = [ranked[0] for objective in OBJECTIVES if (ranked := _ranked(path, objective))]
        rows = [[*_searched(runs[0]["settings"]), score(runs)] for runs in winners]
        yield from titled(f"Ours, {size}", rows)


def _searched(settings: dict[str, Any]) -> list[str]:
    """Writes the settings that Table 2 searches."""
    objective = settings["objective"]
    own_setting = {"dot": "", "l2r": f"{settings['l2']:g}", "cosine": f"{settings['alpha']:g}"}
    return [
        NAMES[objective],
        str(settings["epochs"]),
        f"{settings['learning_rate']:g}",
        "yes" if settings["annealing"] else "no",
        own_setting[objective],
    ]


def control(folder: Path) -> Rows:
    """Shows how the cosine scores at the dot product's settings."""
    yield ["At the dot product's settings", "Dot", "Cosine, alpha 1", "Cosine, alpha 6"]
    yield ["The paper", f"{published.TABLE_1[3][0]:.2f}", "about 50", "about 50"]
    for size, path in _files(folder, "control").items():
        variants = (runs_of(path, name) for name in ("dot", "cosine 1", "cosine 6"))
        yield [f"Ours, {size}, as trained", *(score(runs, "trained_accuracy") for runs in variants)]


def table3(folder: Path) -> Rows:
    """Sets the geometry of our vectors beside the paper's."""
    titles = {
        "same": "Mean cosine within a class",
        "different": "Mean cosine across classes",
        "norm": "Mean length",
    }
    yield ["", "", *NAMES.values()]
    for key, title in titles.items():
        yield [title, "The paper", *_two_decimals(published.TABLE_3[key])]
        yield ["", "Ours", *(score(paper_run(folder, name, 3), key, 1) for name in OBJECTIVES)]
        lower = score(paper_run(folder, "lower-rate", 3), key, 1)
        yield ["", "Ours, at a rate of 0.025", lower, "", ""]


def table4(folder: Path) -> Rows:
    """Scores the vectors joined with the bag: rightly, and with the paper's leak."""
    titles = {
        "bag": "The bag alone",
        "vectors": "The vectors alone",
        "joined": "**Both, each review with its own vector**",
        "leak_shuffled_within_class": "A LEAK, not a result: vectors shuffled within each class",
        "shuffled_across_classes": "Vectors shuffled across the classes",
    }
    yield ["Features", *NAMES.values(), "Cosine, by Zhang and Arefyev"]
    for key, title in titles.items():
        theirs = published.REVISITED.get(key)
        ours = (score(runs_of(folder / "table4.json", objective), key) for objective in OBJECTIVES)
        yield [title, *ours, f"{theirs:.2f}" if theirs else ""]
    yield ["The paper's Table 4, which has the leak", *_two_decimals(published.TABLE_4), ""]


def future_work(folder: Path) -> Rows:
    """Compares the objectives and the solvers on the smaller corpora and on STS."""

    def rows(path: Path, title: str, key: str, baselines: list[str]) -> Rows:
        yield [title, "`alternating`", *_scores_and_lead(path, "alternating {}", key), *baselines]
        yield ["", "`sgd`", *_scores_and_lead(path, "sgd {}", key), "", ""]

    yield ["Corpus", "Solver", *NAMES.values(), "Cosine less dot", "TF-IDF", "NB-SVM"]
    small = folder / "small_corpora.json"
    for corpus, title in CORPORA.items():
        baselines = [score(runs_of(small, f"{corpus}/{name}")) for name in ("tfidf", "nbsvm")]
        yield from rows(folder / f"future-{corpus}.json", title, "accuracy", baselines)
    sts = folder / "future-sts.json"
    yield from rows(sts, "STS, Pearson", "pearson", [score(runs_of(sts, "tfidf"), "pearson"), ""])


def few_labels(folder: Path) -> Rows:
    """Gives the accuracy at each number of labels, over all draws of the labels."""
    yield ["Labels", "Vectors", "TF-IDF", "The paper's vectors, by Zhang and Arefyev"]
    runs = runs_of(folder / "few_labels.json", "cosine")
    if not runs:
        return
    for place, size in enumerate(runs[0]["labels"]):
        cells = []
        for features in ("vectors", "tfidf"):
            draws = [{"accuracy": accuracy} for run in runs for accuracy in run[features][place]]
            cells.append(score(draws))
        yield [f"{size:,}", *cells, str(published.FEW_LABELS.get(size, ""))]


def speed(folder: Path) -> Rows:
    """Gives the pairs that `sgd` trains on in a second, to the nearest thousand."""

    def rate(path: Path, name: str) -> str:
        rates = finished(runs_of(path, name), "pairs_a_second")
        return f"{round(mean(rates), -3):,.0f}" if rates else NOT_RUN

    yield ["Pairs a second", "N-grams", *NAMES.values(), "gensim's PV-DBOW"]
    for size, path in by_size(folder, "sgd_speed").items():
        ngrams = next(iter(read_results(path).values()))["ngrams"]
        yield [size, f"{ngrams:,}", *(rate(path, name) for name in (*OBJECTIVES, "gensim"))]


TABLES = (
    table1,
    dot_rate,
    tuning,
    table2,
    control,
    table3,
    table4,
    future_work,
    few_labels,
    speed,
)
