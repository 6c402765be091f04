"""Makes the tables of scale and cost: large corpora, devices, and how long the scripts take."""

from pathlib import Path

from dvcos_jax.runtime.run_record import read_results
from experiments.reporting.cells import Rows, number, peak_memory, runs_of

_LAYOUTS = {
    "one device": "One device, the reference",
    "four devices": "Four CPU devices",
    "two processes": "Two processes of two devices",
    "the kernel": "The CPU kernel",
}
# The title, the devices that the run saw, and the back end.
_BACK_ENDS = (
    ("The CPU kernel", "cpu", "cpu"),
    ("XLA on the CPU", "cpu", "xla"),
    ("XLA on the CPU as two devices, with `JAX_NUM_CPU_DEVICES=2`", "2 x cpu", "xla"),
)


def large_corpus(folder: Path) -> Rows:
    """Gives the accuracy, time and memory of the run on a million reviews."""
    yield ["`dvcos train`", "Accuracy, %", "Seconds", "Peak GiB"]
    runs = runs_of(folder / "large_corpus.json", "1000000 reviews")
    accuracy = number(runs, "accuracy", ".2f", 100)
    yield ["A million reviews", accuracy, number(runs, "seconds", ".0f"), peak_memory(runs)]


def back_ends(folder: Path) -> Rows:
    """Compares the back ends' speed and vectors on IMDB."""
    results = read_results(folder / "accelerator.json")
    yield [
        "Back end",
        "Seconds an epoch",
        "Seconds of compiling",
        "Accuracy, %",
        "Mean cosine with the kernel's vectors",
    ]
    for title, devices, backend in _BACK_ENDS:
        if run := results.get(f"imdb on {devices}"):
            fit = run[backend]
            yield [
                title,
                f"{fit['epoch_seconds']:.1f}",
                f"{fit['compiling_seconds']:.1f}",
                f"{100 * fit['accuracy']:.2f}",
                f"{run['mean_cosine']:.6f}" if backend == "xla" else "",
            ]


def host_time(folder: Path) -> Rows:
    """Gives the host's time for a step of BERT's training."""
    yield ["A step of", "The host's milliseconds"]
    for run in runs_of(folder / "accelerator.json", "host's milliseconds on cpu"):
        for kind in ("one task", "two tasks, with PCGrad"):
            yield [kind[0].upper() + kind[1:], f"{run[kind]:.1f}"]


def layouts(folder: Path) -> Rows:
    """Shows how far each layout of devices and processes differs from one device."""
    yield [
        "Layout",
        "Error of a half-epoch",
        "Error of BERT's gradients",
        "A device's share of the rows",
        "Mean cosine of a whole run's vectors",
        "Accuracy, %",
    ]
    for layout, title in _LAYOUTS.items():
        runs = runs_of(folder / "devices.json", f"newsgroups, {layout}")
        yield [
            title,
            number(runs, "half_epoch_error", ".1g"),
            number(runs, "bert_error", ".1g"),
            number(runs, "largest_share_of_rows", ".2f"),
            number(runs, "mean_cosine", ".5f"),
            number(runs, "accuracy", ".2f", 100),
        ]


# The commands whose results hold each run's whole time, and the files of those results.
_TIMED_FILES = {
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
    for command, patterns in _TIMED_FILES.items():
        paths = [path for pattern in patterns for path in folder.glob(pattern)]
        runs = [run for path in paths for run in read_results(path).values() if "seconds" in run]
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


TABLES = (large_corpus, back_ends, host_time, layouts, durations)
