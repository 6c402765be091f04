"""Loads the experiments' corpora, each with a test set or folds, and their validation splits.

A corpus that is not one of the library's benchmarks is read from the folder `DVCOS_DATA`. Settings
are chosen on the `SPLITS`, and never on a test set.
"""

import json
import lzma
import os
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from dvcos_jax.data.benchmarks import NEWSGROUP_PAIRS, demo, imdb, newsgroups, polarity
from dvcos_jax.data.columns import Layout
from dvcos_jax.data.corpus import read_test
from dvcos_jax.data.tables import Corpus, Labelled

INTENTS = ("hwu64", "clinc150")


def hold_out(rows: Labelled, every: int) -> Corpus:
    """Splits the rows into a corpus whose test set is one row in `every`."""
    numbers = range(len(rows.texts))
    return Corpus(rows.take(i for i in numbers if i % every), rows.take(numbers[::every]))


def sample(corpus: Corpus, documents: int) -> Corpus:
    """Samples `documents` texts: half to train on, half to test, and none unlabelled.

    With 0 it returns the whole corpus.
    """
    if not documents:
        return corpus
    assert corpus.test is not None
    rng = np.random.default_rng(0)
    train, test = (
        rows.take(np.sort(rng.permutation(len(rows.texts))[: documents // 2]))
        for rows in (corpus.train, corpus.test)
    )
    return Corpus(train, test)


def _read(name: str, **layout: str) -> Labelled:
    """Reads a labelled file from the folder `DVCOS_DATA`."""
    with warnings.catch_warnings(action="ignore"):
        return read_test(str(Path(os.environ["DVCOS_DATA"], name)), Layout(**layout))  # type: ignore[arg-type]


def _pair(name: str) -> Corpus:
    """Loads one of Wang and Manning's pairs of newsgroups."""
    whole = newsgroups()
    assert whole.test is not None
    train, test = (
        rows.take(i for i, label in enumerate(rows.labels) if label in NEWSGROUP_PAIRS[name])
        for rows in (whole.train, whole.test)
    )
    return Corpus(train, test)


def _course(name: str) -> Corpus:
    """Loads a CS224N corpus. Its test labels are not public, so the dev file is the test set."""
    train, dev = (_read(f"cs224n/ids-{name}-{split}.csv.xz") for split in ("train", "dev"))
    return Corpus(train, dev)


def yelp() -> Corpus:
    """Loads the Yelp sample. It has no split, so every fifth review is the test set."""
    return hold_out(_read("yelp.jsonl.xz", label="stars"), every=5)


def cooking() -> Corpus:
    """Loads the questions of Cooking Stack Exchange, each with its tags."""
    return Corpus(_read("cooking.train.xz"), _read("cooking.valid.xz"))


def named_split(corpus: str, split: str) -> Labelled:
    """Loads one split of HWU64, CLINC150 or Wisesight, each of whose rows names its split."""
    with lzma.open(
        Path(os.environ["DVCOS_DATA"], f"{corpus}.jsonl.xz"), "rt", encoding="utf-8"
    ) as file:
        rows = [row for row in map(json.loads, file) if row["split"] == split]
    label = "intent" if corpus in INTENTS else "label"
    return Labelled([row["text"] for row in rows], [row[label] for row in rows])


def with_named_splits(corpus: str) -> Corpus:
    return Corpus(named_split(corpus, "train"), named_split(corpus, "test"))


def short_texts(size: int = 200_000, classes: int = 40) -> Corpus:
    """Cuts runs of 8 to 24 words from IMDB's reviews, in classes whose sizes fall as 1 / rank.

    A class is a range of unlabelled reviews' file numbers, and so a set of films. The test set,
    a tenth as large, is cut from other reviews.
    """
    rng = np.random.default_rng(0)
    sources = imdb().unlabeled
    numbers = np.arange(len(sources))
    shares = np.cumsum(1 / np.arange(1, classes + 1))
    label_of = np.searchsorted(shares / shares[-1], numbers / len(sources)) + 1

    def cut(rows: np.ndarray) -> Labelled:
        texts = [_excerpt(sources[row], rng) for row in rows]
        labels = [f"films{label}" for label in label_of[rows]]
        return Labelled(texts, labels, groups=[str(row) for row in rows])

    train, test = numbers[numbers % 10 > 0], numbers[::10]
    return Corpus(cut(rng.choice(train, size)), cut(rng.choice(test, size // 10)))


def film_excerpts(classes: int, size: int = 10_000) -> Corpus:
    """Cuts runs of 8 to 24 words from IMDB's unlabelled reviews, in classes of equal size.

    A class is a range of file numbers, and so about one film where there are thousands. The texts
    are the same for any number of classes. The test set is cut from other reviews.
    """
    rng = np.random.default_rng(0)
    sources = imdb().unlabeled

    def cut(rows: range) -> Labelled:
        labels = [f"films{row * classes // (size * 6 // 5)}" for row in rows]
        return Labelled([_excerpt(sources[row], rng) for row in rows], labels)

    return hold_out(cut(range(size * 6 // 5)), every=6)


def _excerpt(text: str, rng: np.random.Generator) -> str:
    words = text.split()
    start = rng.integers(max(len(words) - 24, 1))
    return " ".join(words[start : start + rng.integers(8, 25)])


def reviews(size: int = 2000) -> Labelled:
    """Takes pairs of a good and a bad review, evenly spread over IMDB's training set."""
    rows = imdb().train
    starts = np.linspace(0, len(rows.texts) - 2, size // 2, dtype=int) // 2 * 2
    return rows.take(row for start in starts for row in (start, start + 1))


LARGE: dict[str, Callable[[], Corpus]] = {"imdb": imdb, "cooking": cooking, "short": short_texts}
SMALL: dict[str, Callable[[], Corpus]] = {
    "polarity": polarity,
    "newsgroups": newsgroups,
    **{name: partial(_pair, name) for name in NEWSGROUP_PAIRS},
    "sst5": partial(_course, "sst"),
    "cfimdb": partial(_course, "cfimdb"),
    "yelp": yelp,
    "demo": demo,
}


# Long and short texts, in few classes and in many.
VARIED: dict[str, Callable[[], Corpus]] = {
    **{name: SMALL[name] for name in ("newsgroups", "sst5", "yelp")},
    "hwu64": partial(with_named_splits, "hwu64"),
}


def all_texts(corpus: Corpus) -> list[str]:
    """Lists the training texts, then the test texts, and then the unlabelled ones."""
    return [*corpus.train.texts, *(corpus.test.texts if corpus.test else ()), *corpus.unlabeled]


def imdb_validation() -> Corpus:
    """Loads IMDB with the last fifth of its training file numbers in place of the test set.

    Neighbouring numbers review the same film and the test set has other films, so a random
    split would reward remembering titles.
    """
    corpus = imdb()
    size = len(corpus.train.texts)
    cut = size - size // 5
    rows = corpus.train
    return replace(corpus, train=rows.take(range(cut)), test=rows.take(range(cut, size)))


def small_imdb_validation() -> Corpus:
    """Keeps 2,000 training reviews of `imdb_validation`, its validation set, and no others."""
    corpus = imdb_validation()
    rows = (row for row in range(len(corpus.train.texts)) if row // 2 % 10 == 0)
    return Corpus(corpus.train.take(rows), corpus.test)


def short_validation() -> Corpus:
    """Splits the short texts, holding out those that were cut from every tenth review."""
    rows = short_texts().train
    held = np.array(rows.groups, int) % 10 == 1
    return Corpus(rows.take(np.flatnonzero(~held)), rows.take(np.flatnonzero(held)))


SPLITS: dict[str, Callable[[], Corpus]] = {
    "imdb": imdb_validation,
    "imdb-2000": small_imdb_validation,
    "demo": lambda: hold_out(demo().train, every=3),
    "newsgroups": lambda: hold_out(newsgroups().train, every=3),
    "cooking": lambda: hold_out(cooking().train, every=5),
    "short": short_validation,
}
