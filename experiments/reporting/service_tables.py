"""Makes the tables on a student: what it keeps of its teacher, and what it costs to run."""

from pathlib import Path

from experiments.reporting.cells import Rows, number, runs_of, score, titled
from experiments.reporting.few_label_tables import INTENTS

_FILE = "shipping-test.json"
_MODELS = {"teacher": "The teacher", "student": "**Its student**", "untaught": "Untaught"}
_SYSTEMS = {
    "student": "**The student**",
    "teacher": "Its teacher",
    "fasttext": "fastText",
    "model2vec": "model2vec",
}
_COSTS = {
    "megabytes": ("Model, MB", ".1f"),
    "installed_megabytes": ("Installed, MB", ",.0f"),
    "start_seconds": ("Start, s", ".2f"),
    "milliseconds": ("One text, ms", ".2f"),
    "memory_megabytes": ("Memory, MB", ".0f"),
}


def students(folder: Path) -> Rows:
    yield ["Corpus", "Model", "Seeds", "Accuracy, %", "Calibration error", "AUROC"]
    for name, corpus in INTENTS.items():
        rows, runs = [], runs_of(folder / _FILE, f"teach {name}")
        for key, title in _MODELS.items() if runs else ():
            own = [run[key] for run in runs]
            figures = (number(own, figure, ".3f") for figure in ("calibration_error", "auroc"))
            rows.append([title, str(len(own)), score(own), *figures])
        yield from titled(corpus, rows)


def shipped(folder: Path) -> Rows:
    yield ["Corpus", "Model", "Accuracy, %", *(title for title, _ in _COSTS.values())]
    for name, corpus in INTENTS.items():
        rows = []
        for system, title in _SYSTEMS.items():
            if runs := runs_of(folder / _FILE, f"costs {name} {system}"):
                costs = (number(runs, key, spec) for key, (_, spec) in _COSTS.items())
                rows.append([title, number(runs, "accuracy", ".1f", 100), *costs])
        yield from titled(corpus, rows)


def served(folder: Path) -> Rows:
    waits, memory = "Median and 99% wait, ms", "MB after a tenth, and all"
    yield ["Corpus", "Requests", "Lost", "A second", "Bare, a second", waits, memory]
    for name, corpus in INTENTS.items():
        for run in runs_of(folder / _FILE, f"serve {name}"):
            counts = (
                f"{run[x]:,.0f}" for x in ("requests", "lost", "per_second", "bare_per_second")
            )
            first, *_, last = run["memory_megabytes"]
            pairs = run["milliseconds"], (first, last)
            yield [corpus, *counts, *(f"{a:.0f} and {b:.0f}" for a, b in pairs)]


TABLES = students, shipped, served
