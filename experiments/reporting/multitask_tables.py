"""Makes the tables of multitask BERT and of gradient surgery."""

from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np

from dvcos_jax.runtime.run_record import read_results
from experiments.reporting import published
from experiments.reporting.cells import Rows, Run, number, peak_memory, runs_of, score
from experiments.shared.results import error_of_lead, interval, latest_alike, mean_and_interval

_TASKS = {"sst": "SST-5", "quora": "Quora", "sts": "STS"}
_SYSTEMS = {
    "table1": "Table 1: one task after another",
    "interleaved": "Interleaved, with the summed loss",
    "table2": "Table 2: interleaved, with PCGrad",
    "table3": "Table 3: and the cosine",
    "table4": "Table 4: and Yelp first",
}
_METHODS = {
    "sum": "Sum",
    "pcgrad": "PCGrad",
    "cagrad": "CAGrad",
    "mgda": "MGDA",
    "upgrad": "UPGrad",
}
_WHOLE_RUNS = {
    "cpu": "`cpu`, the default preset, which fine-tunes MiniLM",
    "cpu-best": "`cpu-best`, which fine-tunes MPNet, for one epoch of 2,000 steps",
    "base": "`base`: BERT-base by `--preset best`, for two epochs of 6,000 examples a task",
}
_UNTRAINED = {
    "MiniLM": "all-MiniLM-L6-v2",
    "MPNet": "all-mpnet-base-v2",
    "BERT-base": "bert-base-uncased",
}
WHOLE_STEPS = 12_150  # of the preset `report`, on all the data
HEAD_STEPS = {
    2670: "ten passes over SST-5",
    WHOLE_STEPS: "the preset's ten epochs, interleaved",
    31870: "one for each batch of ten passes over Quora",
}
_SCORE_TITLES = ("SST-5 accuracy", "Quora accuracy", "STS Pearson")
_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
# The title, the surgery, and the PyTorch step that ours is set beside.
_ENCODERS = {
    "auto": "Ours, by default ({dtype})",
    "float32": "Ours, in float32",
    "peer": "sentence-transformers",
    "peer_bfloat16": "sentence-transformers, in bfloat16",
    "onnx": "ONNX Runtime",
    "onnx_int8": "ONNX Runtime, in int8",
}
_JOBS = {
    "encoding": "Encoding the distinct sentences of half of STS",
    "step": "A step of the preset `cpu`, on SST-5, Quora or STS",
    "few_shot": "`dvcos train --preset few-shot --test` on HWU64",
    "first_vector": "A new process's first vector",
}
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
        cells.append(number([run["tasks"].get(task, {}) for run in runs], key, ".1f", 100))
    return cells


def _untrained(folder: Path, encoder: str, spec: str = ".1f", quora: str = "quora") -> list[str]:
    """Writes a row's title, and the scores of an encoder with no training."""
    runs = runs_of(folder / "untrained.json", _UNTRAINED[encoder])
    return [
        f"{encoder}, untrained",
        *(number(runs, key, spec, 100) for key in ("sst", quora, "sts")),
    ]


def _untrained_with_mean(folder: Path) -> list[str]:
    """Does that for MiniLM, on the sample of Quora that the short runs score."""
    runs = runs_of(folder / "untrained.json", _UNTRAINED["MiniLM"])
    means = [{"mean": mean(run[key] for key in ("sst", "quora_sample", "sts"))} for run in runs]
    return [*_untrained(folder, "MiniLM", ".2f", "quora_sample"), score(means, "mean")]


def multitask_headlines(folder: Path) -> Rows:
    """Repeats the scores of `whole_runs`, for the README."""
    yield ["`dvcos multitask cs224n`", *_SCORE_TITLES, "Minutes"]
    for name, encoder, how in (
        ("cpu", "MiniLM", "the default"),
        ("cpu-best", "MPNet", "by `--preset cpu-best`, for one epoch"),
        ("base", "BERT-base", "for two short epochs"),
    ):
        title, runs = f"{encoder}, {how}", runs_of(folder / "multitask.json", name)
        yield [*_untrained(folder, encoder), ""]
        yield [title, *_dev_scores(runs), number(runs, "seconds", ".0f", 1 / 60)]


def whole_runs(folder: Path) -> Rows:
    """Sets whole runs of the command beside the report's final model."""
    yield ["`NAME`", *_SCORE_TITLES, "Tokens", "Minutes", "Peak GiB"]
    yield from ([*_untrained(folder, encoder), "", "", ""] for encoder in _UNTRAINED)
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


def preset_candidates(folder: Path) -> Rows:
    """Sets the candidates for `cpu-best` side by side, on examples held out of training."""
    yield ["`--run`", *_SCORE_TITLES, "Mean", "Steps", "Minutes"]
    path = folder / "tune_multitask.json"
    for name in sorted({key.partition("/")[0] for key in read_results(path)}):
        runs = runs_of(path, name)
        scores = (number(runs, key, ".1f", 100) for key in (*_TASKS, "mean"))
        costs = number(runs, "steps", ",.0f"), number(runs, "seconds", ".0f", 1 / 60)
        yield [f"`{name}`", *scores, *costs]


def _thousands_of_tokens(runs: list[Run]) -> str:
    return f"{round(mean(run['tokens'] for run in runs), -3):,.0f}" if runs else ""


def frozen_runs(folder: Path, name: str) -> list[Run]:
    """Finds the runs of one of the report's systems on a frozen BERT-base, with all the data."""
    return runs_of(folder / "ablations-frozen-full.json", name)


def head_runs(folder: Path, steps: int, dropout: str) -> list[Run]:
    """Finds the runs of the head for SST-5 alone, for one of `HEAD_STEPS`."""
    return runs_of(folder / "frozen_head.json", f"{steps} {dropout}")


def frozen(folder: Path) -> Rows:
    """Sets the ablations on a frozen BERT-base beside the report's Tables 1 to 4."""
    yield ["System", *_TASKS.values(), "The report"]
    yield [*_untrained(folder, "BERT-base", ".2f"), ""]
    for name, theirs in published.REPORT.items():
        runs = frozen_runs(folder, name)
        yield [
            _SYSTEMS[name],
            *(score(runs, task) for task in _TASKS),
            " / ".join(map(str, theirs)),
        ]


def frozen_head(folder: Path) -> Rows:
    """Gives the frozen BERT-base's accuracy on SST-5, by its head's updates and dropout."""
    yield ["Updates", "Dropout 0.3 on the vector", "No dropout"]
    for steps, title in HEAD_STEPS.items():
        runs = (head_runs(folder, steps, rate) for rate in ("0.3", "0"))
        yield [f"{steps:,}: {title}", *(score(own, "sst") for own in runs)]
    converged = score(runs_of(folder / "frozen_head.json", "regression"), "sst")
    yield ["A logistic regression, with its penalty cross-validated", "", converged]


def single(folder: Path) -> Rows:
    """Gives the frozen BERT-base's accuracy on single tasks."""
    yield ["One task alone", "Accuracy"]
    for name, title in (("sst", "SST-5"), ("cfimdb", "CFIMDB")):
        yield [title, score(frozen_runs(folder, name), name)]


def fine_tuned(folder: Path) -> Rows:
    """Gives the same ablations on a fine-tuned MiniLM."""
    yield ["System", *_TASKS.values(), "Mean", "Tokens"]
    yield [*_untrained_with_mean(folder), ""]
    for name, title in _SYSTEMS.items():
        runs = runs_of(folder / "ablations-minilm.json", name)
        yield [title, *(score(runs, key) for key in (*_TASKS, "mean")), _thousands_of_tokens(runs)]


def surgery(folder: Path) -> Rows:
    """Compares each surgery method with the plain sum."""
    yield ["Method", "Seeds", *_TASKS.values(), "Mean", "Less the sum", "95% interval"]
    title, *scores = _untrained_with_mean(folder)
    yield [title, "", *scores, "", ""]
    path = folder / "surgery.json"
    for name, title in _METHODS.items():
        runs = runs_of(path, name)
        scores = [score(runs, key) for key in (*_TASKS, "mean")]
        over_the_sum = ["", ""] if name == "sum" else gain(read_results(path), name)
        yield [title, str(len(runs)), *scores, *over_the_sum]


def gain(runs: dict[str, Any], name: str) -> list[str]:
    """Writes a method's mean gain over the sum of the same seed and set-up, and its interval."""

    def setup(run: Run) -> tuple[Any, ...]:
        return {**run.get("settings", {}), "surgery": None}, run.get("examples"), run.get("data")

    sums = latest_alike(runs, "sum")
    pairs = [
        (run, sums[seed])
        for seed, run in latest_alike(runs, name).items()
        if seed in sums and setup(run) == setup(sums[seed])
    ]
    gains = [100 * (run["mean"] - other["mean"]) for run, other in pairs]
    return mean_and_interval(gains, "+.2f", 100 * dev_error(*pairs[0], "mean") if pairs else 0)


def dev_error(first: Run, second: Run, key: str) -> float:
    """Returns the dev texts' part in the standard error of a lead on a task, or on their mean."""
    if key == "mean":
        tasks = [task for task in _TASKS if f"{task} dev" in first.get("examples", {})]
        return float(np.linalg.norm([dev_error(first, second, x) / len(tasks) for x in tasks]))
    return error_of_lead(first[key], second[key], first["examples"][f"{key} dev"], key == "sts")


def conflict(folder: Path) -> Rows:
    """Compares every method with the sum, for each share of wrong labels in the second task."""
    path = folder / "conflict.json"
    names = [key.split("/")[0].split() for key in read_results(path)]
    shares = sorted({share for _, share in names})
    yield [
        "Method",
        *(x for s in shares for x in (f"{float(s):.0%} wrong", "Less the sum", "Cosine")),
    ]

    def marks(runs: list[Run]) -> np.ndarray:
        """Returns `[seeds, test texts]`, with 100 where a text was right."""
        packed = [np.frombuffer(bytes.fromhex(run["right"]), np.uint8) for run in runs]
        return 100.0 * np.unpackbits(packed, axis=1, count=runs[0]["documents"])

    def cells(method: str, share: str) -> list[str]:
        own, sums = (runs_of(path, f"{name} {share}") for name in (method, "sum"))
        lead = ""
        if method != "sum" and len(own) == len(sums) > 1:
            gains = marks(own) - marks(sums)
            error = gains.mean(axis=0).std(ddof=1) / gains.shape[1] ** 0.5
            low, high = interval(gains.mean(axis=1).tolist(), error)
            lead = f"{gains.mean():+.2f} ± {(high - low) / 2:.2f}"
        return [number(own, "test", ".2f", 100), lead, number(own, "cosine", "+.2f")]

    for method in dict.fromkeys(method for method, _ in names):
        yield [f"`{method}`", *(cell for share in shares for cell in cells(method, share))]


def windows(folder: Path) -> Rows:
    """Sets long texts that are read in windows beside the same texts cut."""
    yield ["Accuracy on Polarity, %", "Cut", "In windows"]
    for part, title in (
        ("frozen", "A regression on frozen MiniLM"),
        ("tuned", "Fine-tuned MiniLM"),
    ):
        runs = (runs_of(folder / "windows.json", f"{part} {way}") for way in ("cut", "windows"))
        yield [title, *(number(own, "polarity", ".1f", 100) for own in runs)]


def snips(folder: Path) -> Rows:
    """Gives the scores of one model of intents and slots."""
    runs = runs_of(folder / "snips.json", "test")
    yield ["SNIPS, test set", "Result"]
    for title, key, spec, scale in (
        ("Intents right, %", "intent_accuracy", ".1f", 100),
        ("Entity F1 of the slots, %", "entity_f1", ".1f", 100),
        ("Requests with the intent and every slot right, %", "all_right", ".1f", 100),
        ("Calibration error of the words' labels", "calibration_error", ".4f", 1),
        ("The same without the dev set's temperature", "raw_calibration_error", ".4f", 1),
        ("Minutes of training", "seconds", ".1f", 1 / 60),
    ):
        yield [title, number(runs, key, spec, scale)]


def surgery_cost(folder: Path) -> Rows:
    """Gives what each method adds to PCGrad's step."""
    yield ["Method", "After the gradients, ms", "The step, beside PCGrad's"]
    for run in runs_of(folder / "surgery_cost.json", "three tasks"):
        seconds = run["seconds"]
        for name, own in seconds.items():
            ratio = (run["gradient_seconds"] + own) / (run["gradient_seconds"] + seconds["pcgrad"])
            yield [f"`{name}`", f"{1000 * own:.0f}", f"{ratio:.2f}"]


def training_step(folder: Path) -> Rows:
    """Sets our step's tokens a second beside PyTorch's."""
    titles = "Ours", "PyTorch with transformers", "Ratio"
    yield ["Tokens a second", *titles, "Our compiling, s"]
    for title, method, peer in _STEPS:
        for run in runs_of(folder / "training_step.json", f"{_MINILM} {method}"):
            ours, theirs = run["tokens_a_second"]["ours"], run["tokens_a_second"][peer]
            rates = f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}"
            yield [title, *rates, f"{run['compiling_seconds']:.0f}"]


def encoding(folder: Path) -> Rows:
    """Sets `SentenceEncoder` beside sentence-transformers and ONNX Runtime."""
    yield ["Library", "Seconds", "Its time over ours", "Least cosine with our float32 vector"]
    for run in runs_of(folder / "encoding.json", _MINILM):
        seconds = run["seconds"]
        for side, title in _ENCODERS.items():
            if side in seconds:
                times = f"{seconds[side]:.2f}", f"{seconds[side] / seconds['auto']:.2f}"
                yield [title.format(**run), *times, f"{run['least_cosine'][side]:.5f}"]


def pcgrad_memory(folder: Path) -> Rows:
    runs = runs_of(folder / "encoding.json", "pcgrad")
    yield ["Three tasks' stacked gradients, MiB", "PCGrad's scratch memory, by XLA's analysis, MiB"]
    yield [number(runs, "gradients_mib", ".0f"), number(runs, "scratch_mib", ".3f")]


def bert_speed(folder: Path) -> Rows:
    """Gives each job's seconds, and their share of the baseline's."""
    yield ["Seconds, and their share", "Version 0.2", "`auto`", "`float32`", "`auto`'s first run"]
    for job, title in _JOBS.items():
        for run in runs_of(folder / "bert_speed.json", job):
            before = run.get("baseline", {}).get("seconds")
            times = run["auto"]["seconds"], run["float32"]["seconds"], run["auto"]["first_seconds"]
            cells = [f"{x:.3g}" + (f" ({x / before:.2f})" if before else "") for x in times]
            if job in ("encoding", "step"):  # These are timed after compiling in any run.
                cells[-1] = ""
            yield [title, f"{before:.3g}" if before else "", *cells]


TABLES = (
    conflict,
    snips,
    surgery_cost,
    multitask_headlines,
    whole_runs,
    frozen,
    frozen_head,
    single,
    preset_candidates,
    windows,
    fine_tuned,
    surgery,
    training_step,
    encoding,
    pcgrad_memory,
    bert_speed,
)
