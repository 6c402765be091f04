"""Makes the table of experiments/README.md that says how long the scripts take."""

from pathlib import Path

from experiments.reporting.cells import Rows
from experiments.shared.recording import recorded

# The commands whose results hold each run's whole time, and the files of those results.
_FILES = {
    "benchmark": ("benchmark.json",),
    "large_corpus": ("large_corpus.json",),
    "tune_objectives": ("tuning-alternating-10000.json",),
    "tune_objectives --solver sgd": ("tuning-sgd-10000.json",),
    "table1": ("table1-alternating.json",),
    "table1 --documents 20000 --order 3": ("table1-alternating-20000.json",),
    "table1 --solver paper": ("table1-paper.json",),
    "dot_rate": ("dot_rate.json",),
    "table1 --solver sgd --documents 20000": ("table1-sgd-20000.json",),
    "table2 --flagfile experiments/flags/table2.txt": ("table2-2000.json", "control-2000.json"),
    "future_work": ("future-*.json",),
    "multitask": ("multitask.json",),
    "tune_multitask": ("tune_multitask.json",),
    "frozen_head": ("frozen_head.json",),
    "ablations --setup frozen-full": ("ablations-frozen-full.json",),
    "ablations --setup minilm": ("ablations-minilm.json",),
    "surgery": ("surgery.json",),
}


def durations(folder: Path) -> Rows:
    """Adds up the recorded seconds of each script's runs."""
    yield ["Script", "Timed runs", "Minutes in all", "Minutes of the longest run", "Cores"]
    for command, patterns in _FILES.items():
        paths = [path for pattern in patterns for path in folder.glob(pattern)]
        runs = [run for path in paths for run in recorded(path).values() if "seconds" in run]
        if not runs:
            continue
        minutes = [run["seconds"] / 60 for run in runs]
        cores = sorted({run["machine"]["cores"] for run in runs})
        yield [
            f"`{command}`",
            str(len(runs)),
            f"{sum(minutes):.0f}",
            f"{max(minutes):.0f}",
            " or ".join(map(str, cores)),
        ]


TABLES = (durations,)
