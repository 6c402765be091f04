"""Makes the validation splits. Settings are chosen on these, and never on a test set."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dvcos_jax.data.benchmarks import demo, imdb, newsgroups
from dvcos_jax.data.tables import Corpus
from experiments.shared.corpora import cooking, hold_out, short_texts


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
