"""Makes the tables of docs/scale.md."""

from pathlib import Path

from experiments.reporting.cells import Rows, number, peak_memory, runs_of
from experiments.shared.recording import recorded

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
    """Sets the run on a million reviews beside the run on IMDB that came just before it."""
    yield ["`dvcos train`", "Accuracy, %", "Seconds", "Peak GiB"]
    titles = {"imdb": "IMDB, as this script's yardstick", "1000000 reviews": "A million reviews"}
    for name, title in titles.items():
        runs = runs_of(folder / "large_corpus.json", name)
        accuracy = number(runs, "accuracy", ".2f", 100)
        yield [title, accuracy, number(runs, "seconds", ".0f"), peak_memory(runs)]


def back_ends(folder: Path) -> Rows:
    """Compares the back ends' speed and vectors on IMDB."""
    results = recorded(folder / "accelerator.json")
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


TABLES = (large_corpus, back_ends, layouts)
