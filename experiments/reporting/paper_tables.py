"""Rows of the report's tables, from a folder of results. The first row is the header."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from dvcos_jax import DocVectorizer
from experiments.reporting import published
from experiments.shared.options import OBJECTIVES
from experiments.shared.recording import by_size, finished_runs, recorded

Rows = Iterator[list[str]]
NAMES = {"dot": "Dot", "l2r": "L2R", "cosine": "Cosine"}
_SOLVERS = {"alternating": "`alternating`", "sgd": "`sgd`", "paper": "`sgd` at Table 2's settings"}
_ORDERS = {1: "1", 2: "1 and 2", 3: "1 to 3"}
_CORPORA = {"polarity": "Polarity", "athr": "AthR", "xgraph": "XGraph", "bbcrypt": "BbCrypt"}
_NOT_RUN = "not run"


def cell(runs: list[dict[str, Any]], key: str = "accuracy", scale: int = 100) -> str:
    """The mean over seeds and, with several, their standard deviation."""
    values = [scale * run[key] for run in runs if "error" not in run]
    if not values:
        return "diverged" if runs else _NOT_RUN
    if mean(values) >= 1000:
        return f"{mean(values):.1e}"
    spread = f" ± {stdev(values):.2f}" if len(values) > 1 else ""
    return f"{mean(values):.2f}{spread}" + " (some diverged)" * (len(values) < len(runs))


def named(path: Path, name: str) -> list[dict[str, Any]]:
    """Every seed's latest run of one variant."""
    runs = {
        key.split("/")[1]: run for key, run in recorded(path).items() if key.split("/")[0] == name
    }
    return list(runs.values())


def _lead(dot: list[dict[str, Any]], cosine: list[dict[str, Any]], key: str = "accuracy") -> str:
    a, b = ([run[key] for run in runs if "error" not in run] for runs in (dot, cosine))
    return f"{100 * (mean(b) - mean(a)):+.2f}" if a and b else ""


def _files(folder: Path, name: str) -> dict[str, Path]:
    """With no file, the full size stands in, so that the table says what is missing."""
    return by_size(folder, name) or {"all of IMDB": folder / f"{name}.json"}


def _figures(values: Any) -> list[str]:
    return [f"{value:.2f}" for value in values]


def table1(folder: Path) -> Rows:
    yield ["Vectors", "N-grams", *NAMES.values(), "Cosine less dot"]
    for order, scores in published.TABLE_1.items():
        yield [
            "The paper" * (order == 1),
            _ORDERS[order],
            *_figures(scores),
            f"{scores[2] - scores[0]:+.2f}",
        ]
    lines = [(order, words, "accuracy") for order, words in _ORDERS.items()]
    lines += [(3, "1 to 3, as trained", "trained_accuracy")]
    for solver, title in _SOLVERS.items():
        for size, path in _files(folder, f"table1-{solver}").items():
            if not path.exists():
                yield [title, "", *[_NOT_RUN] * 3, ""]
                continue
            for order, words, key in lines:
                runs = [named(path, f"{objective} {order}") for objective in OBJECTIVES]
                cells = [cell(each, key) for each in runs]
                yield [
                    f"{title}, {size}" * (order == 1),
                    words,
                    *cells,
                    _lead(runs[0], runs[2], key),
                ]


def tuning(folder: Path) -> Rows:
    yield ["Solver", "Best of six", "Validation accuracy", "The worst of the six"]
    for solver in ("alternating", "sgd"):
        for size, path in by_size(folder, f"tuning-{solver}").items():
            for objective in OBJECTIVES:
                if rows := _ranked(path, objective):
                    best, worst = (cell(named(path, rows[i]["variant"])) for i in (0, -1))
                    yield [f"`{solver}`, {size}", f"`{rows[0]['variant']}`", best, worst]


def _ranked(path: Path, objective: str) -> list[dict[str, Any]]:
    rows = (row for row in finished_runs(path).rows if row["variant"].split()[0] == objective)
    return sorted(rows, key=lambda row: -(row["mean"] or 0))


def table2(folder: Path) -> Rows:
    yield ["Search", "Objective", "Epochs", "Rate", "Annealing", "Alpha or lambda", "Accuracy"]

    def choice(settings: dict[str, Any]) -> list[str]:
        objective, annealing = settings["objective"], "yes" if settings["annealing"] else "no"
        own = {"dot": "", "l2r": f"{settings['l2']:g}", "cosine": f"{settings['alpha']:g}"}
        rate = f"{settings['learning_rate']:g}"
        return [NAMES[objective], str(settings["epochs"]), rate, annealing, own[objective]]

    for objective in OBJECTIVES:
        preset = DocVectorizer.from_preset("paper", objective=objective)
        yield ["The paper" * (objective == "dot"), *choice(preset.get_params()), ""]
    if not (files := by_size(folder, "table2")):
        yield ["Ours", *[""] * 5, _NOT_RUN]
    for size, path in files.items():
        for objective in OBJECTIVES:
            if rows := _ranked(path, objective):
                runs = named(path, rows[0]["variant"])
                yield [
                    f"Ours, {size}" * (objective == "dot"),
                    *choice(runs[0]["settings"]),
                    cell(runs),
                ]


def control(folder: Path) -> Rows:
    yield ["At the dot product's settings", "Dot", "Cosine, alpha 1", "Cosine, alpha 6"]
    yield ["The paper", f"{published.TABLE_1[3][0]:.2f}", "about 50", "about 50"]
    for size, path in _files(folder, "control").items():
        runs = (named(path, name) for name in ("dot", "cosine 1", "cosine 6"))
        yield [f"Ours, {size}, as trained", *(cell(each, "trained_accuracy") for each in runs)]


def table3(folder: Path) -> Rows:
    titles = {
        "same": "Mean cosine within a class",
        "different": "Mean cosine across classes",
        "norm": "Mean length",
        "accuracy": "Accuracy, at `C` = 1",
    }
    yield ["", "", *NAMES.values()]
    for key, title in titles.items():
        yield [title, "The paper", *_figures(published.TABLE_3.get(key, published.TABLE_1[3]))]
        for size, path in _files(folder, "table3").items():
            scale = 100 if key == "accuracy" else 1
            yield ["", f"Ours, {size}", *(cell(named(path, o), key, scale) for o in OBJECTIVES)]


def table4(folder: Path) -> Rows:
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
        ours = (cell(named(folder / "table4.json", objective), key) for objective in OBJECTIVES)
        yield [title, *ours, f"{theirs:.2f}" if theirs else ""]
    yield ["The paper's Table 4, which has the leak", *_figures(published.TABLE_4), ""]


def future_work(folder: Path) -> Rows:
    yield ["Corpus", "Solver", *NAMES.values(), "Cosine less dot", "TF-IDF", "NB-SVM"]
    small = recorded(folder / "small_corpora.json")
    for corpus, title in (_CORPORA | {"sst5": "SST-5", "sts": "STS, Pearson"}).items():
        path, key = folder / f"future-{corpus}.json", "pearson" if corpus == "sts" else "accuracy"
        if corpus == "sts":
            baselines = [cell(named(path, "tfidf"), key), ""]
        else:
            found = (
                [run for k, run in small.items() if k == f"{corpus}/{b}/0"]
                for b in ("tfidf", "nbsvm")
            )
            baselines = list(map(cell, found))
        for solver in ("alternating", "sgd"):
            runs, first = [named(path, f"{solver} {o}") for o in OBJECTIVES], solver != "sgd"
            cells = [*(cell(each, key) for each in runs), _lead(runs[0], runs[2], key)]
            yield [title * first, f"`{solver}`", *cells, *(text * first for text in baselines)]


def few_labels(folder: Path) -> Rows:
    yield ["Labels", "Vectors", "TF-IDF", "The paper's vectors, by Zhang and Arefyev"]
    runs = named(folder / "few_labels.json", "cosine")
    for place, size in enumerate(runs[0]["labels"] if runs else []):
        draws = ([{"accuracy": x} for r in runs for x in r[k][place]] for k in ("vectors", "tfidf"))
        yield [f"{size:,}", *map(cell, draws), str(published.FEW_LABELS.get(size, ""))]


def speed(folder: Path) -> Rows:
    yield ["Pairs a second", "N-grams", *NAMES.values()]
    for size, path in by_size(folder, "sgd_speed").items():
        runs = [named(path, objective) for objective in OBJECTIVES]
        rates = ([run["pairs_a_second"] for run in each] for each in runs)
        ngrams = next(run["ngrams"] for each in runs for run in each)
        yield [
            size,
            f"{ngrams:,}",
            *(f"{round(mean(r), -3):,.0f}" if r else _NOT_RUN for r in rates),
        ]


TABLES: Mapping[str, Callable[[Path], Rows]] = {
    table.__name__: table
    for table in (table1, tuning, table2, control, table3, table4, future_work, few_labels, speed)
}
