"""Panels of a figure, each on given axes. Users' labels are drawn as text, never as markup."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy import sparse

from dvcos_jax.common.errors import DvcosError, DvcosWarning, escape
from dvcos_jax.common.files import atomic_write

_COLOURS = [colormaps["tab10"](i) for i in (0, 1, 2, 3, 4, 5, 6, 8, 9)]  # grey is for the rest
_MOST_POINTS, _MOST_CELLS, _LONGEST_NAME = 5000, 20, 24
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


def panels(count: int) -> tuple[Figure, list[Axes]]:
    """Lays out panels in a row, or four in a square."""
    rows, columns = (2, 2) if count == 4 else (1, count)
    figure = Figure(figsize=(6 * columns, 5.6 * rows), dpi=120, layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def draw_vectors(axes: Axes, vectors: np.ndarray, classes: np.ndarray, names: list[str]) -> None:
    """Draws the vectors' two leading principal components, with the largest classes in colour.

    `classes` has a place in `names` for each vector, or -1 for one that has no class.
    """
    centred = vectors - vectors.mean(axis=0)
    variances, directions = np.linalg.eigh(np.asarray(centred.T @ centred, np.float64))
    shown = np.random.default_rng(0).permutation(len(vectors))[:_MOST_POINTS]
    points = centred[shown] @ directions[:, :-3:-1]
    classes = classes[shown]
    sizes = np.bincount(classes[classes >= 0], minlength=len(names))
    largest = sorted(np.argsort(-sizes, kind="stable")[: len(_COLOURS)])
    colours = dict(zip(largest, _COLOURS, strict=False))
    rest = (0.6, 0.6, 0.6, 1) if names else _COLOURS[0]
    axes.scatter(
        points[:, 0],
        points[:, 1],
        c=[colours.get(c, rest) for c in classes.tolist()],
        s=_dot_size(len(points)),
        alpha=0.7,
        linewidths=0,
    )
    keys = [(_short(names[c]), colour) for c, colour in colours.items()]
    if len(names) > len(colours):
        keys.append(("other classes", rest))
    if keys:
        marks = [axes.scatter([], [], color=colour) for _, colour in keys]
        place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.12), "ncols": 3}
        legend = axes.legend(marks, ["x"] * len(keys), fontsize="small", frameon=False, **place)
        _name_entries(legend, (name for name, _ in keys))
    first, second = variances[:-3:-1] / (variances.sum() or 1)
    sample = f", {len(points):,} of {len(vectors):,}" if len(points) < len(vectors) else ""
    axes.set_title(f"Training documents' vectors{sample}")
    axes.set(xlabel=f"Component 1 ({first:.0%} of variance)", ylabel=f"Component 2 ({second:.0%})")


def draw_losses(axes: Axes, losses: Sequence[float]) -> None:
    axes.plot(range(1, len(losses) + 1), losses, marker=".")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(title="Loss of the vectors", xlabel="Epoch", ylabel="Loss for each unit of count")


def draw_lines(axes: Axes, lines: Mapping[str, Sequence[tuple[int, float]]]) -> None:
    """Draws named lines. A colour follows from a line's place, even if others have no points."""
    drawn = {}
    for number, (name, points) in enumerate(lines.items()):
        if points:
            style: dict[str, Any] = {"marker": "o" if len(points) < 30 else None, "linewidth": 1.2}
            colour = _COLOURS[number % len(_COLOURS)]
            (drawn[name],) = axes.plot(*zip(*points, strict=True), color=colour, **style)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _name_entries(axes.legend(drawn.values(), ["x"] * len(drawn), fontsize="small"), drawn)


def draw_confusion(axes: Axes, counts: sparse.csr_array, names: list[str], title: str) -> None:
    """Draws `counts`, which is `[true, predicted]`. A cell's shade is its share of its row.

    Of too many classes, those with the lowest recall are shown, the worst first. A last column then
    holds their texts that went to any other class, so that each row still adds up.
    """
    totals = counts.sum(axis=1)
    shown = np.arange(len(names))
    if len(names) > _MOST_CELLS:
        recalls = np.where(totals > 0, counts.diagonal() / np.maximum(totals, 1), np.inf)
        shown = np.lexsort((-totals, recalls))[:_MOST_CELLS]
        title += f"\nthe {len(shown)} of {len(names):,} classes with the lowest recall"
    cells = counts[shown][:, shown].toarray()
    true_names = predicted_names = [_short(names[c]) for c in shown]
    if len(shown) < len(names):
        cells = np.column_stack([cells, totals[shown] - cells.sum(axis=1)])
        predicted_names = [*true_names, "(other)"]
    shares = cells / np.maximum(totals[shown], 1)[:, None]
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    size = min(11, 130 / len(shown))
    for row, column in np.argwhere(cells | (len(shown) <= 10)):
        colour = "white" if shares[row, column] > 0.55 else "black"
        count = f"{cells[row, column]:,}"
        axes.text(column, row, count, ha="center", va="center", color=colour, fontsize=size)
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(range(cells.shape[1]), predicted_names, fontsize="small", **slant, **_PLAIN)
    axes.set_yticks(range(len(shown)), true_names, fontsize="small", **_PLAIN)
    axes.set(title=title, xlabel="Predicted", ylabel="True")


def draw_coverage(axes: Axes, curve: np.ndarray, title: str) -> None:
    """Draws rows of a threshold, its coverage and its accuracy, and names some thresholds."""
    axes.plot(curve[:, 1], curve[:, 2])
    named = np.unique(
        [np.abs(curve[:, 1] - share).argmin() for share in (0.2, 0.4, 0.6, 0.8, 0.95)]
    )
    axes.plot(curve[named, 1], curve[named, 2], "o", color=_COLOURS[0], label="min_confidence")
    for threshold, *point in curve[named].tolist():
        offset: dict[str, Any] = {"xytext": (-4, -12), "textcoords": "offset points", "ha": "right"}
        axes.annotate(f"{threshold:.3g}", (point[0], point[1]), fontsize="small", **offset)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    axes.legend(loc="lower left", fontsize="small")
    axes.set(title=title, xlim=(0, 1.02), xlabel="Texts that get a label", ylabel="Their accuracy")


def draw_numbers(axes: Axes, pairs: np.ndarray, title: str) -> None:
    """Draws predicted against true numbers, which are the two rows of `pairs`."""
    predicted, true = pairs[:, np.random.default_rng(0).permutation(pairs.shape[1])[:_MOST_POINTS]]
    distinct, label = np.unique(true), "True"
    # The points of one rating would hide each other.
    if 1 < len(distinct) <= _MOST_CELLS < len(true):
        spread = np.random.default_rng(0).uniform(-0.2, 0.2, len(true))
        true = true + spread * np.diff(distinct).min()
        label += ", spread a little"
    axes.scatter(true, predicted, s=_dot_size(len(true)), alpha=0.4, linewidths=0)
    axes.plot(*[distinct[[0, -1]]] * 2, color="black", linewidth=0.8)
    error = np.sqrt(np.mean((pairs[0] - pairs[1]) ** 2))
    axes.set(title=f"{title}, RMSE {error:.4g}", xlabel=label, ylabel="Predicted")


def _dot_size(points: int) -> float:
    return float(np.clip(15_000 / points, 5, 40))


def save_figure(figure: Figure, path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise DvcosError(f"Cannot tell a format from {path}. End it in .png, .svg or .pdf.")
    with (
        warnings.catch_warnings(record=True, action="always") as caught,
        atomic_write(path) as staged,
    ):
        figure.savefig(staged)
    if any("Glyph" in str(warning.message) for warning in caught):
        message = (
            "matplotlib's font lacks some letters of the labels, and draws boxes for them. "
            "Set font.family in your matplotlibrc to a font that has them."
        )
        warnings.warn(message, DvcosWarning, stacklevel=2)


def _name_entries(legend: Any, names: Iterable[str]) -> None:
    """Names a legend's entries afterwards, since matplotlib would leave out a name like _x."""
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=escape(name), **_PLAIN)


def _short(name: str) -> str:
    name = escape(" ".join(name.split()))
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"
