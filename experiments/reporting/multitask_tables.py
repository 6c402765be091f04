"""Rows of the tables of docs/results-bert.md. The first row is the header."""

from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import mean
from typing import Any

from scipy import stats

from experiments.reporting import published
from experiments.reporting.paper_tables import Rows, cell, named
from experiments.shared.options import METHODS
from experiments.shared.recording import recorded

_TASKS = {"sst": "SST-5", "quora": "Quora", "sts": "STS"}
_SYSTEMS = {
    "table1": "Table 1: one task after another",
    "interleaved": "Interleaved, with the summed loss",
    "table2": "Table 2: interleaved, with PCGrad",
    "table3": "Table 3: and the cosine",
    "table4": "Table 4: and Yelp first",
}


def frozen(folder: Path) -> Rows:
    yield ["System", *_TASKS.values(), "The report"]
    for name, theirs in published.REPORT.items():
        runs = named(folder / "ablations-frozen.json", name)
        yield [_SYSTEMS[name], *(cell(runs, task) for task in _TASKS), " / ".join(map(str, theirs))]


def single(folder: Path) -> Rows:
    yield ["One task alone", "Accuracy"]
    for name, title in (("sst", "SST-5"), ("cfimdb", "CFIMDB")):
        yield [title, cell(named(folder / "ablations-frozen.json", name), name)]


def fine_tuned(folder: Path) -> Rows:
    yield ["System", *_TASKS.values(), "Mean", "Tokens"]
    for name, title in _SYSTEMS.items():
        runs = named(folder / "ablations-minilm.json", name)
        tokens = f"{round(mean(run['tokens'] for run in runs), -3):,.0f}" if runs else ""
        yield [title, *(cell(runs, key) for key in (*_TASKS, "mean")), tokens]


def surgery(folder: Path) -> Rows:
    yield ["Method", "Seeds", *_TASKS.values(), "Mean", "Less the sum", "95% interval"]
    runs = recorded(path := folder / "surgery.json")
    for name, title in METHODS.items():
        own = named(path, name)
        cells = [cell(own, key) for key in (*_TASKS, "mean")]
        yield [title, str(len(own)), *cells, *(["", ""] if name == "sum" else gain(runs, name))]


def gain(runs: Mapping[str, Any], name: str) -> list[str]:
    """A method's mean score less the sum's with the same seed, and Student's interval for it."""
    seeds = [key.split("/")[1] for key in runs if key.startswith(f"{name}/")]
    gains = [
        100 * (runs[f"{name}/{seed}"]["mean"] - runs[f"sum/{seed}"]["mean"])
        for seed in seeds
        if f"sum/{seed}" in runs
    ]
    if len(gains) < 2:
        return [f"{gains[0]:+.2f}" if gains else "", ""]
    low, high = stats.ttest_1samp(gains, 0).confidence_interval()
    return [f"{mean(gains):+.2f}", f"{low:+.2f} to {high:+.2f}"]


TABLES: Mapping[str, Callable[[Path], Rows]] = {
    table.__name__: table for table in (frozen, single, fine_tuned, surgery)
}
