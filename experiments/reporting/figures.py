"""Draws the docs' figures from a folder of results.

Each function returns `None` if its runs are not in the folder.
"""

from collections.abc import Callable, Mapping
from itertools import product
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from experiments.reporting import published
from experiments.reporting.cells import runs_of
from experiments.reporting.few_label_tables import INTENTS, labelling_curves
from experiments.reporting.paper_tables import NAMES, paper_run

# The benchmark's runs, with their names in the figure.
_OURS = {"imdb-fast": "fast", "imdb": "default", "imdb-accurate": "accurate"}
_TRANSDUCTIVE = {"imdb-transductive": "default", "imdb-accurate-transductive": "accurate"}
_PEERS = {"imdb-nbsvm": "NB-SVM", "imdb-fasttext": "fastText", "imdb-doc2vec": "Doc2Vec"}
_WAYS_TO_LABEL = (
    ("select", "accuracy", "Ours, picked by select"),
    ("random", "accuracy", "Ours, picked at random"),
    ("random", "plain", "A plain regression, at random"),
)


def principal_components(folder: Path) -> Figure | None:
    """Draws the paper's Figure 2, for each objective whose run on trigrams has finished."""
    drawn = {
        title: run
        for name, title in NAMES.items()
        for run in paper_run(folder, name, 3)
        if "points" in run  # Only seed 0 has them, and only if it did not diverge.
    }
    if not drawn:
        return None
    figure = Figure((3.5 * len(drawn), 3.7), dpi=100, layout="constrained")
    for place, (title, run) in enumerate(drawn.items(), 1):
        axes = figure.add_subplot(1, len(drawn), place)
        axes.set(title=title, xlabel="Component 1", ylabel="Component 2")
        names, classes = np.unique(run["labels"], return_inverse=True)
        colours = [f"C{number}" for number in classes]
        across, up = np.transpose(run["points"])
        axes.scatter(across, up, c=colours, s=9, alpha=0.7, linewidths=0)
        marks = [axes.scatter([], [], color=f"C{number}") for number in range(len(names))]
        axes.legend(marks, names, fontsize="small")
    return figure


def few_labels(folder: Path) -> Figure | None:
    """Draws IMDB's accuracy against the number of labels."""
    if not (runs := runs_of(folder / "few_labels.json", "cosine")):
        return None
    sizes = runs[0]["labels"]
    figure = Figure((6.5, 4), dpi=100, layout="constrained")
    axes = figure.subplots()
    for key, title in (("vectors", "Our vectors"), ("tfidf", "TF-IDF")):
        draws = [100 * np.hstack([run[key][place] for run in runs]) for place in range(len(sizes))]
        axes.plot(sizes, list(map(np.mean, draws)), marker="o", label=title)
        axes.fill_between(sizes, list(map(min, draws)), list(map(max, draws)), alpha=0.2)
    theirs = published.FEW_LABELS
    axes.plot([*theirs], [*theirs.values()], "kx", label="The paper's vectors (Zhang and Arefyev)")
    axes.set(xscale="log", xlabel="Labelled reviews", ylabel="IMDB test accuracy, %")
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.legend(title="Bands run from the worst draw to the best", title_fontsize="small")
    return figure


def labelling(folder: Path) -> Figure | None:
    """Draws accuracy against the number of labels, for each corpus and shape of pool."""
    if not labelling_curves(folder, "hwu64", "balanced", "select"):
        return None
    figure = Figure((8, 6.2), dpi=100, layout="constrained")
    grid = figure.subplots(2, 2, sharex=True, sharey="row")
    panels = product(INTENTS.items(), ("balanced", "skewed"))
    for axes, ((name, corpus), shape) in zip(grid.flat, panels, strict=True):
        for picks, key, title in _WAYS_TO_LABEL:
            points = [x for x in labelling_curves(folder, name, shape, picks) if key in x[0]]
            sizes = [seeds[0]["labels"] for seeds in points]
            scores = [[100 * run[key] for run in seeds] for seeds in points]
            axes.plot(sizes, list(map(np.mean, scores)), marker="o", markersize=4, label=title)
            axes.fill_between(sizes, list(map(min, scores)), list(map(max, scores)), alpha=0.2)
        axes.set(title=f"{corpus}, {shape} pool", xlabel="Labels", ylabel="Test accuracy, %")
        axes.label_outer()
        axes.grid(alpha=0.3)
    note = {"title": "Bands run from the worst seed to the best", "title_fontsize": "small"}
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, **note)
    return figure


def accuracy_against_time(folder: Path) -> Figure | None:
    """Draws each method's accuracy on IMDB against its time, as means over its seeds."""
    path = folder / "benchmark.json"
    if not runs_of(path, "imdb"):
        return None
    figure = Figure((6.5, 4), dpi=100, layout="constrained")
    axes = figure.subplots()
    for group, names, colour, fill in (
        ("Our presets", _OURS, "C0", "C0"),
        ("Our presets, transductive", _TRANSDUCTIVE, "C0", "white"),
        ("Peers", _PEERS, "C1", "C1"),
    ):
        points = {
            title: np.mean([(run["seconds"], 100 * run["accuracy"]) for run in runs], axis=0)
            for name, title in names.items()
            if (runs := runs_of(path, name))
        }
        if points:
            axes.plot(*np.transpose([*points.values()]), "o", c=colour, mfc=fill, label=group)
        for title, (x, y) in points.items():
            axes.annotate(title, (x, y), (6, 0), textcoords="offset points", va="center")
    axes.set(xscale="log", xlabel="Seconds on two cores", ylabel="IMDB test accuracy, %")
    axes.xaxis.set(major_formatter=StrMethodFormatter("{x:,.0f}"), minor_formatter=NullFormatter())
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 4, 6, 8)))
    axes.margins(0.18, 0.1)
    axes.grid(alpha=0.3)
    axes.legend(loc="center right")
    return figure


FIGURES: Mapping[str, Callable[[Path], Figure | None]] = {
    "pca": principal_components,
    "few-labels": few_labels,
    "labelling": labelling,
    "accuracy-against-time": accuracy_against_time,
}
