"""Finds runs in a results file, and writes their figures as the cells of a table.

A run is one entry of a results file. Its key is a name, or `NAME/SEED`, or `NAME/SEED/HASH`.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from dvcos_jax.runtime.run_record import read_results
from experiments.shared.results import latest_alike

Run = dict[str, Any]
Rows = Iterator[list[str]]  # The first row is the header.
Table = Callable[[Path], Rows]  # It takes the folder of the results.
NOT_RUN, DIVERGED = "not run", "diverged"


def runs_of(path: Path, name: str) -> list[Run]:
    """Finds the latest run of `name`, and those that differ from it only in their seeds."""
    return list(latest_alike(read_results(path), name).values())


def finished(runs: list[Run], key: str) -> list[float]:
    """Collects the figure `key` from the runs that did not diverge."""
    return [run[key] for run in runs if "error" not in run]


def score(runs: list[Run], key: str = "accuracy", scale: int = 100) -> str:
    """Writes a score's mean over the runs and, if there are several, its standard deviation."""
    if not runs:
        return NOT_RUN
    values = [scale * value for value in finished(runs, key)]
    if not values:
        return DIVERGED
    if mean(values) >= 1000:
        return f"{mean(values):.1e}"
    text = f"{mean(values):.2f}"
    if len(values) > 1:
        text += f" ± {stdev(values):.2f}"
    if len(values) < len(runs):
        text += " (some diverged)"
    return text


def number(
    runs: list[Run],
    key: str,
    spec: str,
    scale: float = 1,
    combine: Callable[[list[float]], float] = mean,
) -> str:
    """Writes one figure for all the runs, in the format `spec`. It is empty if none has `key`."""
    if not runs:
        return NOT_RUN
    values = [scale * run[key] for run in runs if key in run]
    return format(combine(values), spec) if values else ""


def peak_memory(runs: list[Run]) -> str:
    """Writes the most memory that any of the runs took, in GiB."""
    return number(runs, "peak_gib", ".2f", combine=max)


def bold(text: str) -> str:
    return f"**{text}**"


def titled(title: str, rows: list[list[str]]) -> Rows:
    """Adds a first column, which has `title` in the first row and is empty below it."""
    for place, row in enumerate(rows):
        yield [title if place == 0 else "", *row]
