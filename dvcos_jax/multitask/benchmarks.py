"""Loads by name the tasks of "the report": Stephensen, Seiba and Bhakta's, for CS224N."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

from dvcos_jax.common.errors import DvcosError, DvcosWarning
from dvcos_jax.data.benchmarks import Source, locate
from dvcos_jax.data.columns import Layout, PairLayout
from dvcos_jax.data.copies import fingerprints
from dvcos_jax.data.examples import Examples, read_examples
from dvcos_jax.data.labels import plain_value
from dvcos_jax.multitask.tasks import PAIRED, FileTask, Task
from dvcos_jax.settings.fields import one_of

STS_RANGE = (0.0, 5.0)
# At some other commits the files have CRLF line ends, and fail these hashes.
_COURSE = (
    "https://raw.githubusercontent.com/gpoesia/minbert-default-final-project/"
    "7ac8260577fc12a86c7aaf38918056c30054ef39/data"
)
_SHA256 = {
    "ids-cfimdb-dev": "3087f571b66860fe5d035b5a018d08202ad3fd3720e4821c04b2acf6c7ded559",
    "ids-cfimdb-train": "140fc513045a966109faed46a5c7a898767b96714d71bcb9c15f659129fadcea",
    "ids-sst-dev": "a186ce94577635fbe10beaaddd50f16cccf6c30973221cefdf90deed2a584bfe",
    "ids-sst-train": "03b2b625c090f94a6afd59f114cde5282e2053aab0b101e87ed695d8a0c5b1df",
    "quora-dev": "bfa3cc954a9ba300ae776a980141de65f622a3c1b97e3fd905d63245bc36d5ad",
    "sts-dev": "ce3cad6f16062586ac7ba462c28b010a9be10c530fd5074165860d7b7ab4e93d",
    "sts-train": "15d12efc2d656fffb1d61ac1f08ec4227f43925fd16f420c037cbd063699c21b",
}


def _copies(name: str) -> tuple[str, ...]:
    """Returns the names under which `DVCOS_DATA` may hold one of the course's files."""
    return tuple(f"{folder}{name}.csv{end}" for folder in ("cs224n/", "") for end in ("", ".xz"))


SOURCES = {
    **{
        name: Source(f"{name}.csv", f"{_COURSE}/{name}.csv", sha256, _copies(name))
        for name, sha256 in _SHA256.items()
    },
    "quora-train": Source(
        "quora-train.csv",
        f"{_COURSE}/quora-train.csv",
        None,
        (*_copies("quora-train"), "qqp-train.parquet"),  # The last is GLUE's split of the pairs.
        git_blob="a3b5546f6a0e65b60a328a5d294d1038f5bed1da",
    ),
    "yelp": Source(
        "yelp-train.parquet",
        "https://huggingface.co/datasets/Yelp/yelp_review_full/resolve/main/yelp_review_full/"
        "train-00000-of-00001.parquet",
        "da3ca3dcc52b1e2e44195b53668610d645a59010a985dd45aa12e1109cd44601",
        ("yelp.jsonl.xz",),
    ),
}


class Splits(NamedTuple):
    """Holds a task's training and dev examples, and its `columns` (see `Layout.remembered`)."""

    train: Examples
    dev: Examples | None
    columns: dict[str, Any]


def benchmark_tasks(name: str = "cs224n", *, yelp: bool = False) -> list[Task]:
    """Returns a benchmark's tasks, ready for `train`.

    Args:
      name: `"sst"`, `"quora"`, `"sts"`, `"cfimdb"` or `"yelp"`; or `"cs224n"` for the first three.
      yelp: whether SST-5 has a first stage on Yelp's reviews, as in the report.
    """
    one_of(*NAMES).check("name", name)
    names = ["sst", "quora", "sts"] if name == "cs224n" else [name]
    if yelp and "sst" not in names:
        raise DvcosError("`yelp` is a first stage for SST-5. Use it with cs224n or sst.")
    tasks = list(map(_load_task, names))
    if yelp:
        tasks[0] = replace(tasks[0], first=_load_task("yelp").train)
    return tasks


def _load_task(name: str) -> Task:
    kind, read = TASKS[name]
    train, dev, columns = read()
    scores = STS_RANGE if kind == "scored_pairs" else None
    return FileTask(
        name, kind, train, dev, range=scores, columns=columns, is_similarity=kind in PAIRED
    )


def sst() -> Splits:
    """Loads SST-5 (Socher et al. 2013)."""
    return _read_splits("ids-sst", Layout())


def cfimdb() -> Splits:
    """Loads film reviews that people edited to flip the label (Kaushik, Hovy and Lipton 2020)."""
    return _read_splits("ids-cfimdb", Layout())


def sts() -> Splits:
    """Loads the course's own split of the STS benchmark (Cer et al. 2017)."""
    return _read_splits("sts", PairLayout(), STS_RANGE)


def quora() -> Splits:
    """Loads Quora's question pairs (Iyer, Dandekar and Csernai 2017). No dev pair is in train."""
    train, dev, columns = _read_splits("quora", PairLayout())
    assert dev is not None
    scored = set(_unordered(dev))
    kept = [i for i, pair in enumerate(_unordered(train)) if pair not in scored]
    if copies := len(train.texts) - len(kept):
        message = f"{copies:,} of Quora's training pairs are in its dev set too, and are left out."
        warnings.warn(message, DvcosWarning, stacklevel=2)
    return Splits(train.take(kept), dev, columns)


def yelp() -> Splits:
    """Loads a hundredth of Yelp's reviews (Zhang, Zhao and LeCun 2015), labelled 0-4 like SST-5."""
    path = locate(SOURCES["yelp"])
    if path.name == SOURCES["yelp"].name:
        (texts, labels), columns, _ = read_examples(str(path), Layout())
        return Splits(Examples(texts[::100], labels[::100]), None, columns)
    (texts, stars), columns, _ = read_examples(str(path), Layout(label="stars"), (1, 5))
    labels = [f"{count - 1:g}" for count in stars]
    return Splits(Examples(texts, labels), None, columns | {"label": "label"})


def _read_splits(name: str, layout: Layout, scores: tuple[float, float] | None = None) -> Splits:
    """Reads the course's train and dev files for one data set."""

    def read(split: str) -> tuple[Examples, dict[str, Any]]:
        path = str(locate(SOURCES[f"{name}-{split}"]))
        (texts, labels), columns, _ = read_examples(path, layout, scores)
        return Examples(texts, labels if scores else list(map(plain_value, labels))), columns

    train, _ = read("train")
    dev, columns = read("dev")
    return Splits(train, dev, columns)


def _unordered(pairs: Examples) -> list[frozenset[int]]:
    """Returns a key for each pair of texts that is the same whichever text comes first."""
    sides = (fingerprints(side).tolist() for side in zip(*pairs.texts, strict=True))
    return list(map(frozenset, zip(*sides, strict=True)))


TASKS = {
    "sst": ("classification", sst),
    "quora": ("pair_classification", quora),
    "sts": ("scored_pairs", sts),
    "cfimdb": ("classification", cfimdb),
    "yelp": ("classification", yelp),
}
NAMES = ("cs224n", *TASKS)
