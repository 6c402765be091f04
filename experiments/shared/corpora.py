"""The corpora of the experiments, each with a test set or folds. Files come from `DVCOS_DATA`."""

import os
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from dvcos_jax.data.benchmarks import NEWSGROUP_PAIRS, imdb, newsgroups, polarity
from dvcos_jax.data.docstrings import demo
from dvcos_jax.data.layout import Layout
from dvcos_jax.data.records import Corpus, Labelled
from dvcos_jax.data.sources import read_test


def hold_out(rows: Labelled, every: int) -> Corpus:
    numbers = range(len(rows.texts))
    return Corpus(rows.take(i for i in numbers if i % every), rows.take(numbers[::every]))


def sample(corpus: Corpus, documents: int) -> Corpus:
    """So many texts, half to train and half to test, and none unlabelled. 0 keeps them all."""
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
    with warnings.catch_warnings(action="ignore"):
        return read_test(str(Path(os.environ["DVCOS_DATA"], name)), Layout(**layout))  # type: ignore[arg-type]


def _pair(name: str) -> Corpus:
    whole = newsgroups()
    assert whole.test is not None
    train, test = (
        rows.take(i for i, label in enumerate(rows.labels) if label in NEWSGROUP_PAIRS[name])
        for rows in (whole.train, whole.test)
    )
    return Corpus(train, test)


def _course(name: str) -> Corpus:
    """The test labels are not public, so the development file stands in."""
    train, dev = (_read(f"cs224n/ids-{name}-{split}.csv.xz") for split in ("train", "dev"))
    return Corpus(train, dev)


def yelp() -> Corpus:
    """The sample has no split, so every fifth review is the test set."""
    return hold_out(_read("yelp.jsonl.xz", label="stars"), every=5)


def cooking() -> Corpus:
    return Corpus(_read("cooking.train.xz"), _read("cooking.valid.xz"))


def short_texts(size: int = 200_000, classes: int = 40) -> Corpus:
    """Runs of 8 to 24 words from IMDB's reviews, in classes whose sizes fall off as 1 / rank.

    A class is a range of unlabelled reviews' file numbers, and so a set of films. The test set,
    a tenth as large, is cut from other reviews.
    """
    rng, sources = np.random.default_rng(0), imdb().unlabeled
    shares, numbers = np.cumsum(1 / np.arange(1, classes + 1)), np.arange(len(sources))
    label_of = np.searchsorted(shares / shares[-1], numbers / len(sources)) + 1

    def cut(rows: np.ndarray) -> Labelled:
        texts = []
        for words in (sources[row].split() for row in rows):
            start = rng.integers(max(len(words) - 24, 1))
            texts.append(" ".join(words[start : start + rng.integers(8, 25)]))
        return Labelled(
            texts, [f"films{label}" for label in label_of[rows]], groups=[*map(str, rows)]
        )

    train, test = numbers[numbers % 10 > 0], numbers[::10]
    return Corpus(cut(rng.choice(train, size)), cut(rng.choice(test, size // 10)))


def reviews(size: int = 2000) -> Labelled:
    """Pairs of a good and a bad review, evenly spread over IMDB's training set."""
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


def all_texts(corpus: Corpus) -> list[str]:
    """The training, the test and the unlabelled texts."""
    return [*corpus.train.texts, *(corpus.test.texts if corpus.test else ()), *corpus.unlabeled]
