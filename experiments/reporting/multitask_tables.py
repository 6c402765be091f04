"""Makes the tables of docs/results-bert.md, and the README's table for multitask BERT."""

from collections.abc import Mapping
from pathlib import Path
from statistics import mean
from typing import Any

from scipy import stats

from experiments.reporting import published
from experiments.reporting.cells import Rows, Run, number, peak_memory, runs_of, score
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
_WHOLE_RUNS = {
    "cpu": "`cpu`, the default preset, which fine-tunes MiniLM",
    "base": "`base`: BERT-base by `--preset best`, for two epochs of 6,000 examples a task",
}
_SCORE_TITLES = ("SST-5 accuracy", "Quora accuracy", "STS Pearson")
_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
# The title, the surgery, and the PyTorch step that ours is set beside.
_STEPS = (
    ("Summed loss", "sum", "torch"),
    ("PCGrad, beside TorchJD's `backward`", "pcgrad", "torch"),
    ("PCGrad, beside `autograd.grad` and only TorchJD's aggregator", "pcgrad", "torch_by_hand"),
)


def _dev_scores(runs: list[Run]) -> list[str]:
    """Writes the scores on SST-5, Quora and STS of runs of `dvcos multitask cs224n`."""
    cells = []
    for task in _TASKS:
        key = "pearson" if task == "sts" else "accuracy"
        cells.append(number([run["tasks"][task] for run in runs], key, ".1f", 100))
    return cells


def multitask_headlines(folder: Path) -> Rows:
    """Repeats the scores of `whole_runs`, for the README."""
    yield ["`dvcos multitask cs224n`", *_SCORE_TITLES, "Minutes"]
    for name, title in (
        ("cpu", "MiniLM, the default"),
        ("base", "BERT-base, for two short epochs"),
    ):
        runs = runs_of(folder / "multitask.json", name)
        yield [title, *_dev_scores(runs), number(runs, "seconds", ".0f", 1 / 60)]


def whole_runs(folder: Path) -> Rows:
    """Sets whole runs of the command beside the report's final model."""
    yield ["`NAME`", *_SCORE_TITLES, "Tokens", "Minutes", "Peak GiB"]
    for name, title in _WHOLE_RUNS.items():
        runs = runs_of(folder / "multitask.json", name)
        minutes = number(runs, "seconds", ".0f", 1 / 60)
        yield [
            title,
            *_dev_scores(runs),
            number(runs, "tokens", ",.0f"),
            minutes,
            peak_memory(runs),
        ]
    title = "The report's final model, BERT-base, on its test sets; not run here"
    yield [title, *map(str, published.REPORT_FINAL), "", "", ""]


def report_start(folder: Path) -> Rows:
    """Shows how the losses fall in the first minutes of the preset `report`."""
    runs = runs_of(folder / "multitask.json", "report-start")
    yield ["Mean loss", *_TASKS.values()]
    for key, title in (("first_loss", "The first ten steps"), ("last_loss", "The last ten steps")):
        yield [
            title,
            *(number([run["tasks"][task] for run in runs], key, ".2f") for task in _TASKS),
        ]


def frozen(folder: Path) -> Rows:
    """Sets the ablations on a frozen BERT-base beside the report's Tables 1 to 4."""
    yield ["System", *_TASKS.values(), "The report"]
    for name, theirs in published.REPORT.items():
        runs = runs_of(folder / "ablations-frozen.json", name)
        yield [
            _SYSTEMS[name],
            *(score(runs, task) for task in _TASKS),
            " / ".join(map(str, theirs)),
        ]


def single(folder: Path) -> Rows:
    """Gives the frozen BERT-base's accuracy on single tasks."""
    yield ["One task alone", "Accuracy"]
    for name, title in (("sst", "SST-5"), ("cfimdb", "CFIMDB")):
        yield [title, score(runs_of(folder / "ablations-frozen.json", name), name)]


def fine_tuned(folder: Path) -> Rows:
    """Gives the same ablations on a fine-tuned MiniLM."""
    yield ["System", *_TASKS.values(), "Mean", "Tokens"]
    for name, title in _SYSTEMS.items():
        runs = runs_of(folder / "ablations-minilm.json", name)
        tokens = f"{round(mean(run['tokens'] for run in runs), -3):,.0f}" if runs else ""
        yield [title, *(score(runs, key) for key in (*_TASKS, "mean")), tokens]


def surgery(folder: Path) -> Rows:
    """Compares each surgery method with the plain sum."""
    yield ["Method", "Seeds", *_TASKS.values(), "Mean", "Less the sum", "95% interval"]
    path = folder / "surgery.json"
    for name, title in METHODS.items():
        runs = runs_of(path, name)
        scores = [score(runs, key) for key in (*_TASKS, "mean")]
        over_the_sum = ["", ""] if name == "sum" else gain(recorded(path), name)
        yield [title, str(len(runs)), *scores, *over_the_sum]


def gain(runs: Mapping[str, Any], name: str) -> list[str]:
    """Writes a method's mean gain over the sum with the same seed, and Student's interval."""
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


def training_step(folder: Path) -> Rows:
    """Sets our step's tokens a second beside PyTorch's."""
    results = recorded(folder / "training_step.json")
    yield ["Tokens a second", "Ours", "PyTorch with transformers", "Ratio", "Our compiling, s"]
    for title, method, peer in _STEPS:
        if run := results.get(f"{_MINILM} {method}"):
            ours, theirs = run["tokens_a_second"]["ours"], run["tokens_a_second"][peer]
            compiling = f"{run['compiling_seconds']:.0f}"
            yield [title, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.1f}", compiling]


def encoding(folder: Path) -> Rows:
    """Sets `SentenceEncoder` beside sentence-transformers, and gives PCGrad's memory."""
    path = folder / "encoding.json"
    timing, memory = runs_of(path, _MINILM), runs_of(path, "pcgrad")
    yield ["Measure", "Result"]
    for title, runs, key, spec in (
        ("Sentences of STS", timing, "sentences", ",.0f"),
        ("Encoding them all, s", timing, "seconds", ".1f"),
        ("The first call, which compiles, s", timing, "first_seconds", ".1f"),
        ("sentence-transformers, at its best batch size, s", timing, "peer_seconds", ".1f"),
        ("Largest difference between the two", timing, "largest_difference", ".1e"),
        ("Three tasks' stacked gradients, MiB", memory, "gradients_mib", ".0f"),
        ("PCGrad's scratch memory for them, by XLA's analysis, MiB", memory, "scratch_mib", ".3f"),
    ):
        yield [title, number(runs, key, spec)]


TABLES = (
    multitask_headlines,
    whole_runs,
    report_start,
    frozen,
    single,
    fine_tuned,
    surgery,
    training_step,
    encoding,
)
